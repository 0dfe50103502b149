// Processes that lack standard streams, file size, threads or descriptors.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>
#include <weft/buffer.hpp>

#include "base/file.hpp"
#include "base/log.hpp"
#include "bootstrap/meetings.hpp"
#include "core/state.hpp"
#include "platform/identity.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

/// Takes all descriptors but `spare`, for as long as it lives.
class DescriptorShortage {
 public:
  explicit DescriptorShortage(size_t spare) {
    capDescriptors(256);
    for (int taken = 0; (taken = dup(STDOUT_FILENO)) >= 0;) taken_.emplace_back(taken);
    taken_.resize(taken_.size() - spare);
  }

 private:
  std::vector<detail::File> taken_;
};

TEST(Limits, ClosedStandardDescriptorsStayClosed) {
  const std::string path = std::filesystem::temp_directory_path() / ("weft-closed-" + std::to_string(getpid()));
  const UniqueId id = randomId();
  runProcesses(3, [&](int rank) {
    setenv("WEFT_HOSTID", rank < 2 ? "first" : "second", 1);
    setenv("WEFT_LOG_FILE", (path + ".log").c_str(), 1);
    setenv("WEFT_TRACE", (path + ".json").c_str(), 1);
    const int output = dup(STDOUT_FILENO);
    for (const int number : {0, 1, 2}) close(number);
    std::atomic<int> delivered = 0;
    std::jthread printing([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::yield()) {
        // Not through `write`, since ThreadSanitizer would report the very race that this is about.
        for (const int number : {0, 1, 2}) delivered += syscall(SYS_write, number, "a message\n", 10) >= 0 ? 1 : 0;
      }
    });
    Team team(meet(id, rank, 3), {DeviceType::CPU});
    int sum = 1;
    team.allReduce(&sum, &sum, 1, DataType::Int32, ReduceOp::Sum);
    printing = {};
    dup2(output, STDOUT_FILENO);
    EXPECT_EQ(delivered, 0);
    EXPECT_EQ(sum, 3);
    team.barrier();
  });
  std::filesystem::remove(path + ".log");
  std::filesystem::remove(path + ".json");
}

TEST(Limits, SharedMemoryPastTheFileSizeLimitIsAnError) {
  runAlone([] {
    const rlimit limit{10 << 20, 10 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_EQ(Buffer(DeviceType::CPU, 10 << 20).size(), 10 << 20);
    EXPECT_FAILS(Buffer(DeviceType::CPU, 11 << 20), "shared memory", "ulimit -f", "10485760");
  });
}

TEST(Limits, NoThreadsLeftIsAnErrorAndCanBeLogged) {
  runAlone([] {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, size_t{1} << 60);  // Unlike `ulimit -u`, this also holds for root.
    ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
    EXPECT_FAILS(Context::create(), "weft-service", "ulimit -u");

    dup2(memfd_create("standard error", 0), STDERR_FILENO);
    detail::printError("no threads");
    std::string printed(17, '\0');
    EXPECT_EQ(pread(STDERR_FILENO, printed.data(), printed.size(), 0), printed.size());
    EXPECT_EQ(printed, "weft: no threads\n");
  });
}

TEST(Limits, NoDescriptorsLeftDoesNotMakeThisHostAnother) {
  const uint64_t host = detail::hostHash();
  runAlone([&] {
    const DescriptorShortage shortage(0);
    EXPECT_EQ(detail::hostHash(), host);
  });
}

TEST(Limits, ARendezvousThatCannotAcceptNamesTheLimit) {
  using namespace std::chrono_literals;
  const Postbox<UniqueId> postbox;
  runProcesses(2, [&](int rank) {
    const UniqueId id = passId(postbox, rank == 0, TcpBootstrap::createUniqueId);
    if (rank == 1) {
      std::this_thread::sleep_for(1s);
      EXPECT_FAILS(TcpBootstrap(1, 2).initialize(id, 2), "rank 1 could not join");
      return;
    }
    std::optional<DescriptorShortage> shortage;
    const std::jthread later([&] {
      std::this_thread::sleep_for(500ms);  // This rank has joined by then.
      shortage.emplace(0);
    });
    EXPECT_FAILS(TcpBootstrap(0, 2).initialize(id, 2), "could not accept", "ulimit -n");
  });
}

TEST(Limits, MemoryThatCannotBePassedForLackOfDescriptorsNamesTheLimit) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Communicator communicator(self.bootstrap);
    const Buffer buffer(DeviceType::CPU, 64);
    const RegisteredMemory own = communicator.registerMemory(buffer.data(), 64, Transport::SharedMemory);
    std::vector<char> sealed = own.serialize();
    self.bootstrap->broadcast(sealed.data(), static_cast<int>(sealed.size()), 0);
    for (const int lacking : {0, 1}) {
      std::optional<DescriptorShortage> shortage;
      if (self.rank == lacking) shortage.emplace(1);  // For the link, but not for the memory's file.
      self.settle();
      if (self.rank == 1) {
        const RegisteredMemory theirs = RegisteredMemory::deserialize(sealed);
        EXPECT_FAILS(detail::inside(theirs).addressFor(DeviceType::CPU, "it"), "ulimit -n");
      }
      self.settle();
    }
  });
}

}  // namespace
}  // namespace weft::test
