#include <thread>
#include <weft/semaphore.hpp>

#include "base/deadline.hpp"
#include "support/memory.hpp"

namespace weft::test {
namespace {

TEST(Ethernet, AnExitWaitsForAPeerThatIsSlowToTakeTheData) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    constexpr size_t kBytes = 16 << 20;
    const Freezer freezer(self);
    Pair pair(self, Transport::Ethernet);
    const Block block = Block::plain(self, kBytes);
    block.write(noise(kBytes, self.rank));
    const auto [local, remote] = pair.exchange(block);
    const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
    self.settle();
    if (self.rank == 1) {
      freezer.freeze(0);
      std::thread([&freezer] {
        std::this_thread::sleep_for(std::chrono::milliseconds(2300));
        freezer.thaw(0);
      }).detach();
      pair.connection.write(remote, 0, local, 0, kBytes);
      semaphore.signal();
      std::exit(0);
    }
    semaphore.wait();
    EXPECT_TRUE(sameBytes(block.read(), noise(kBytes, 1)));
  });
}

TEST(CudaIpc, AnExitWaitsForTheGpusCopies) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    constexpr size_t kBytes = 256 << 20;
    Pair pair(self);
    const Block block = Block::plain(self, kBytes + 8);
    block.write(noise(8, self.rank), kBytes);
    const auto [local, remote] = pair.exchange(block);
    self.settle();
    if (self.rank == 1) {
      for (int round = 0; round < 200; ++round) pair.connection.write(remote, 0, local, 0, kBytes);
      pair.connection.write(remote, kBytes, local, kBytes, 8);
      std::exit(0);
    }
    EXPECT_TRUE(detail::Deadline(std::chrono::seconds(10)).poll([&] { return block.read(kBytes, 8) == noise(8, 1); }));
  });
}

}  // namespace
}  // namespace weft::test
