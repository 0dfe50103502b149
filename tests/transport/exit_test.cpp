#include <thread>
#include <weft/semaphore.hpp>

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

}  // namespace
}  // namespace weft::test
