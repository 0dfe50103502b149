#include "channel/port_queue.hpp"

#include "channel/ports.hpp"

namespace weft::test {
namespace {

TEST(PortQueue, MergesWhatContinuesAtBothEnds) {
  std::vector<Segment> merged;
  for (const Segment next :
       std::vector<Segment>{{0, 10, 4}, {4, 14, 4}, {99, 99, 0}, {8, 18, 1}, {9, 20, 1}, {11, 21, 1}}) {
    detail::appendMerged(merged, next);
  }
  EXPECT_EQ(bytesOf(merged), bytesOf<Segment>({{0, 10, 9}, {9, 20, 1}, {11, 21, 1}}));
}

TEST(PortQueue, SendsWaitingPutsAsOneOperationAndSignalsAsAnother) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    PortPair pair(self, Way::Tcp);
    pair.proxy.stopProxy();
    for (uint64_t index = 0; index < 200; ++index) pair.handle.put(index * 1000, 100);
    for (int count = 0; count < 100; ++count) pair.handle.signal();
    pair.proxy.startProxy();
    EXPECT_TRUE(pair.handle.flush());
    EXPECT_EQ(detail::inside(pair.connection).carrier().latest(), 2U);
    for (int count = 0; count < 100; ++count) EXPECT_TRUE(pair.handle.wait());
    EXPECT_FALSE(pair.handle.poll());
    self.settle();
  });
}

TEST(PortQueue, ThatNobodyServesIsNamedByTheHostsNextCall) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    PortPair pair(self, Way::Tcp);
    pair.proxy.stopProxy();
    self.settle();
    pair.handle.put(0, 100);
    EXPECT_FAILS(pair.connection.flush(100'000), "was its proxy started?");
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
