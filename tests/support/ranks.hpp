#pragma once

// Runs a test's ranks. They always run in child processes, so the test program itself never starts the GPU driver,
// which does not survive a fork, and a test that hangs or changes the environment harms no other.

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>
#include <weft/core.hpp>
#include <weft/team.hpp>

#include "support/labels.hpp"

namespace weft::test {

/// `Hosts` are processes that pretend to be on two hosts, the even ranks on one and the odd ranks on the other.
enum class Mode { Threads, Processes, Hosts };

struct Layout {
  DeviceType device;
  Mode mode;

  bool onGpu() const { return device == DeviceType::GPU; }
  Transport transport() const { return onGpu() ? Transport::CudaIpc : Transport::SharedMemory; }
  /// Has "Gpu" in it if it needs one, which is how the GPU tests are picked.
  std::string name() const;
};

inline constexpr Layout kCpuThreads{DeviceType::CPU, Mode::Threads};
inline constexpr Layout kCpuProcesses{DeviceType::CPU, Mode::Processes};
inline constexpr Layout kGpuThreads{DeviceType::GPU, Mode::Threads};
inline constexpr Layout kGpuProcesses{DeviceType::GPU, Mode::Processes};
inline constexpr Layout kCpuHosts{DeviceType::CPU, Mode::Hosts};
inline constexpr Layout kGpuHosts{DeviceType::GPU, Mode::Hosts};

std::ostream& operator<<(std::ostream& out, const Layout& layout);

struct Rank {
  int rank;
  int size;
  Device device;
  std::shared_ptr<TcpBootstrap> bootstrap;
  Stream stream;  ///< Null on the CPU.
  /// Each rank's pretended host. Empty if they do not pretend.
  std::vector<int> hosts = {};

  /// Waits for the stream.
  void finish() const;
  /// The same, and then for all ranks.
  void settle() const;
};

/// Fails the test unless every process ends well within the time limit, and `victim` by SIGKILL.
void runProcesses(int count, const std::function<void(int)>& body, int victim = -1);
/// Only within `runProcesses`.
void runThreads(int count, const std::function<void(int)>& body);
void runAlone(const std::function<void()>& body);
/// What `probe` returns in a process of its own.
bool succeedsAlone(const std::function<bool()>& probe);
void runRanks(Layout layout, int count, const std::function<void(Rank&)>& body, int victim = -1);
/// A process for each entry of `hosts`, which pretends to be on the host of that number.
void runOnHosts(DeviceType device, const std::vector<int>& hosts, const std::function<void(Rank&)>& body,
                int victim = -1);

UniqueId randomId();
std::shared_ptr<TcpBootstrap> meet(const UniqueId& id, int rank, int count);
/// Ends this process as a crash would.
[[noreturn]] void die();

/// Collective. Lets the ranks of a test stop and continue each other's processes.
class Freezer {
 public:
  explicit Freezer(const Rank& self);

  /// Returns once that process stands still; for its own, once it has been thawed.
  void freeze(int rank) const;
  /// For one that stops itself.
  void awaitFrozen(int rank) const;
  void thaw(int rank) const;
  /// For one that is frozen, and the run's victim.
  void kill(int rank) const;

 private:
  std::vector<pid_t> processes_;
};

/// Why GPU tests cannot run; empty if they can.
const std::string& whyNoGpu();

#define WEFT_NEEDS_GPU() \
  if (!::weft::test::whyNoGpu().empty()) GTEST_SKIP() << "skipped: " << ::weft::test::whyNoGpu()

/// A suite that runs on each of the layouts that it is given.
class LayoutTest : public testing::TestWithParam<Layout> {
 protected:
  void SetUp() override {
    if (GetParam().onGpu()) {
      WEFT_NEEDS_GPU();
    }
  }
  static void run(int count, const std::function<void(Rank&)>& body, int victim = -1) {
    runRanks(GetParam(), count, body, victim);
  }
};

#define WEFT_INSTANTIATE(Suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(__VA_ARGS__), [](const auto& each) { return each.param.name(); })
#define WEFT_ON_EVERY_LAYOUT(Suite) WEFT_INSTANTIATE(Suite, kCpuThreads, kCpuProcesses, kGpuThreads, kGpuProcesses)
#define WEFT_WITHIN_AND_ACROSS_HOSTS(Suite) WEFT_INSTANTIATE(Suite, kCpuProcesses, kCpuHosts, kGpuProcesses, kGpuHosts)
#define WEFT_ON_PROCESSES(Suite) WEFT_INSTANTIATE(Suite, kCpuProcesses, kGpuProcesses)

/// Succeeds if `action` throws one of Weft's errors, with each of `words` in its message.
testing::AssertionResult failsWith(const std::function<void()>& action, const std::vector<std::string>& words);

#define EXPECT_FAILS(statement, ...) EXPECT_TRUE(::weft::test::failsWith([&] { statement; }, {__VA_ARGS__}))

// These two hold for the rest of the process's life, so they are for one that the test has started.

/// From now on it may take 1 GiB more memory, and 20 s of processor time in all.
void capMemoryAndTime();
/// Also the hard limit.
void capDescriptors(size_t count);

/// Whether the work in a GPU rank's stream is still unfinished after a moment.
bool isHeld(const Rank& self);

/// Entries of a folder in /proc/self, such as "fd" or "task".
size_t countInProc(const char* folder);

}  // namespace weft::test
