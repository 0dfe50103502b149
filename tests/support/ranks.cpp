#include "support/ranks.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/deadline.hpp"
#include "base/key.hpp"
#include "platform/gpu.hpp"
#include "support/gpu.hpp"

namespace weft::test {

namespace {

using namespace std::chrono_literals;

void runReporting(const std::function<void(int)>& body, int index) {
  SCOPED_TRACE("rank " + std::to_string(index));
  try {
    body(index);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "exception: " << error.what();
  }
}

pid_t startChild(const std::function<int()>& work) {
  static_cast<void>(std::fflush(nullptr));
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::exit(work());  // Not _exit: the sanitizers report at exit.
}

void cap(decltype(RLIMIT_AS) resource, rlim_t value) {
  const rlimit limit{value, value};
  ASSERT_EQ(setrlimit(resource, &limit), 0);
}

void runRank(DeviceType type, const UniqueId& id, int index, int count, const std::function<void(Rank&)>& body) {
  const bool onGpu = type == DeviceType::GPU;
  const Device device = onGpu ? Device(type, index % std::max(gpu::count(), 1)) : Device(type);
  const std::shared_ptr<detail::StreamObject> stream = onGpu ? gpu::openStream(device.id) : nullptr;
  Rank rank{index, count, device, meet(id, index, count), stream.get()};
  body(rank);
}

}  // namespace

std::string Layout::name() const {
  constexpr std::array kModes{"Threads", "Processes", "Hosts"};
  return std::string(onGpu() ? "Gpu" : "Cpu") + kModes[static_cast<size_t>(mode)];
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) { return out << layout.name(); }

void Rank::finish() const {
  if (stream != nullptr) gpu::synchronize(stream);
}

void Rank::settle() const {
  finish();
  bootstrap->barrier();
}

void runProcesses(int count, const std::function<void(int)>& body, int victim) {
  std::vector<pid_t> children(count);
  for (int index = 0; index < count; ++index) {
    children[index] = startChild([&] { return runReporting(body, index), testing::Test::HasFailure() ? 1 : 0; });
  }
  detail::Deadline deadline(240s);
  for (int left = count; left > 0; std::this_thread::sleep_for(2ms)) {
    for (int index = 0; index < count; ++index) {
      int state = 0;
      if (children[index] == 0) continue;
      if (deadline.passed()) kill(children[index], SIGKILL);
      if (waitpid(children[index], &state, WNOHANG) == 0) continue;
      children[index] = 0;
      --left;
      if (state == (index == victim ? SIGKILL : 0)) continue;
      ADD_FAILURE() << "process " << index << " ended with wait status " << state;
      if (deadline.left() > 5s) deadline = detail::Deadline(5s);  // The others may be waiting for it.
    }
  }
  EXPECT_FALSE(deadline.passed()) << "some processes had to be killed";
}

void runThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(runReporting, std::cref(body), index);
}

void runAlone(const std::function<void()>& body) {
  runProcesses(1, [&](int) { body(); });
}

bool succeedsAlone(const std::function<bool()>& probe) {
  int state = 0;
  waitpid(startChild([&] { return probe() ? 0 : 1; }), &state, 0);
  return state == 0;
}

void runRanks(Layout layout, int count, const std::function<void(Rank&)>& body, int victim) {
  if (layout.mode == Mode::Hosts) {
    std::vector<int> hosts(count);
    for (int rank = 0; rank < count; ++rank) hosts[rank] = rank % 2;
    return runOnHosts(layout.device, hosts, body, victim);
  }
  const UniqueId id = randomId();
  const auto each = [&](int index) { runRank(layout.device, id, index, count, body); };
  if (layout.mode == Mode::Processes) return runProcesses(count, each, victim);
  runAlone([&] {
    // Streams that share a hardware queue wait for each other, and a client of MPS gets only two.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    unsetenv("CUDA_MPS_PIPE_DIRECTORY");
    runThreads(count, each);
  });
}

void runOnHosts(DeviceType device, const std::vector<int>& hosts, const std::function<void(Rank&)>& body, int victim) {
  const UniqueId id = randomId();
  const auto count = static_cast<int>(hosts.size());
  const auto each = [&](int index) {
    setenv("WEFT_HOSTID", ("host " + std::to_string(hosts[index])).c_str(), 1);
    runRank(device, id, index, count, [&](Rank& self) { self.hosts = hosts, body(self); });
  };
  runProcesses(count, each, victim);
}

UniqueId randomId() { return detail::makeRandom<UniqueId>(); }

std::shared_ptr<TcpBootstrap> meet(const UniqueId& id, int rank, int count) {
  auto bootstrap = std::make_shared<TcpBootstrap>(rank, count);
  bootstrap->initialize(id, 120);
  return bootstrap;
}

void die() {
  kill(getpid(), SIGKILL);
  std::abort();
}

Freezer::Freezer(const Rank& self) : processes_(self.size, getpid()) {
  self.bootstrap->allGather(processes_.data(), sizeof(pid_t));
}

void Freezer::freeze(int rank) const {
  ::kill(processes_[rank], SIGSTOP);
  awaitFrozen(rank);
}

void Freezer::awaitFrozen(int rank) const {
  const auto isStopped = [&] {
    std::string line;
    std::getline(std::ifstream("/proc/" + std::to_string(processes_[rank]) + "/stat"), line);
    return line.find(") T ") != std::string::npos;
  };
  EXPECT_TRUE(processes_[rank] == getpid() || detail::Deadline(10s).poll(isStopped));
}

void Freezer::thaw(int rank) const { ::kill(processes_[rank], SIGCONT); }

void Freezer::kill(int rank) const { ::kill(processes_[rank], SIGKILL); }

const std::string& whyNoGpu() {
  static const std::string kReason =
      succeedsAlone([] { return gpu::count() > 0; }) ? "" : "it needs a GPU and a build with CUDA";
  return kReason;
}

testing::AssertionResult failsWith(const std::function<void()>& action, const std::vector<std::string>& words) {
  try {
    action();
  } catch (const BaseError& error) {
    for (const std::string& word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << "\"" << word << "\" is not in: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

void capMemoryAndTime() {
  size_t pages = 0;  // A sanitizer has reserved terabytes by now.
  std::ifstream("/proc/self/statm") >> pages;
  cap(RLIMIT_AS, pages * getpagesize() + (size_t{1} << 30));
  cap(RLIMIT_CPU, 20);
}

void capDescriptors(size_t count) { cap(RLIMIT_NOFILE, count); }

bool isHeld(const Rank& self) {
  const auto event = detail::requireGpu().createEvent(self.device.id);
  event->record(self.stream);
  return !detail::Deadline(200ms).poll([&] { return event->isDone(); });
}

size_t countInProc(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(std::filesystem::path("/proc/self") / folder), {});
}

}  // namespace weft::test
