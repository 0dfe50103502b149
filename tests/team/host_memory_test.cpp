// GPU ranks whose scratch lies in shared host memory.

#include <thread>

#include "support/nics.hpp"
#include "team/drills.hpp"
#include "team/team_state.hpp"

namespace weft::test {
namespace {

using Memory = Workbench::Memory;

class HostMemoryRoute : public LayoutTest {
 protected:
  static void run(int count, const std::function<void(Rank&)>& body, int victim = -1) {
    Environment environment;
    environment.set("WEFT_PEER_MAPPING", "off");
    LayoutTest::run(count, body, victim);
  }
};
WEFT_INSTANTIATE(HostMemoryRoute, kGpuProcesses, kGpuThreads);

class HostMemoryRouteFaults : public HostMemoryRoute {};
WEFT_INSTANTIATE(HostMemoryRouteFaults, kGpuProcesses);

// The oracle sums as one island does, so these are the bits of ranks that map each other.
TEST_P(HostMemoryRoute, GivesEveryCallTheBitsOfAMappedIsland) {
  run(GetParam().mode == Mode::Threads ? 2 : 3, [](Rank& self) {
    Team team = teamOf(self);
    const TeamShape& shape = stateOf(team, "Team")->island().shape();
    ASSERT_EQ(shape.link, TeamShape::Link::HostMemory);
    ASSERT_EQ(shape.ranks, self.size);
    drillSizes(self, team, {0, 1000, 200'000, 12'000'000});
    team.suspend();
    team.resume();
    drillSizes(self, team, {300'000}, Memory::Allocated);
    drillMixture(self, team, 30, 300'000, Memory::Registered);
  });
}

TEST_P(HostMemoryRoute, ReplaysAGraphThatOnlyPoisonsOnceItsTeamHasEnded) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const Block late = Block::plain(self, 1'000'000);
    self.settle();
    const auto replayLate = gpu::capture(self.stream, [&] {
      team.allReduce(late.data(), late.data(), 1'000'000, DataType::UInt8, ReduceOp::Sum, self.stream);
    });
    self.settle();
    {
      Sequence calls(self, team, Inventor(self, 1).everyCall({1000, 600'000}));
      const auto replay = gpu::capture(self.stream, [&] { calls.start(); });
      self.settle();
      for (int round = 0; round < 3; ++round) {
        calls.prepare();
        replay();
        ASSERT_TRUE(calls.verify()) << "round " << round;
      }
    }
    self.settle();
    team = {};
    self.settle();
    replayLate();
    self.settle();
    EXPECT_TRUE(sameBytes(late.read(), Bytes(1'000'000, 0xff)));
  });
}

TEST_P(HostMemoryRouteFaults, NameARankThatIsKilled) {
  const auto play = [](Rank& self) {
    Team team = teamOf(self);
    const Block data = Block::plain(self, 1'000'000);
    self.settle();
    if (self.rank == 1) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      die();
    }
    const auto call = [&] {
      team.allReduce(data.data(), data.data(), 1'000'000, DataType::UInt8, ReduceOp::Sum, self.stream);
    };
    EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::RemoteError), {"rank 1 died"}));
  };
  run(3, play, 1);
}

TEST_P(HostMemoryRouteFaults, NameDifferentCalls) {
  run(2, [](Rank& self) {
    const Team team = teamOf(self);
    Workbench bench(self, team, 1'000'000);
    const Problem own{.count = self.rank == 0 ? 100U : 400'000U};
    bench.prepare(own);
    self.settle();
    const std::string fault = faultAfter(self, team, [&] { bench.start(own); }, ErrorCode::InvalidUsage);
    EXPECT_TRUE(mentions(fault, {"different calls", "count 100,", "count 400000,"}));
    self.settle();
    EXPECT_TRUE(bench.verifyPoisoned(own));
  });
}

}  // namespace
}  // namespace weft::test
