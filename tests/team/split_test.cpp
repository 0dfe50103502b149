#include "team/drills.hpp"

namespace weft::test {
namespace {

class Splits : public LayoutTest {};
WEFT_INSTANTIATE(Splits, kCpuThreads, kCpuHosts, kGpuThreads, kGpuHosts);

TEST_P(Splits, FollowColorsAndKeysAndAreIndependent) {
  run(5, [](Rank& self) {
    Team parent = teamOf(self);

    // Equal keys keep their order.
    const Rank member = amongMembers(self, self.rank < 3 ? std::vector{2, 0, 1} : std::vector{4, 3});
    Team child = parent.split(self.rank < 3 ? INT_MAX : 0, std::array{5, 5, -1, INT_MAX, INT_MIN}[self.rank]);
    expectWorking(member, child);
    {
      Sequence ofParent(self, parent, Inventor(self, 1).everyCall({100'000}));
      Sequence ofChild(member, child, Inventor(member, 2).everyCall({100'000}));
      ofParent.prepare();
      ofChild.prepare();
      ofChild.start(), ofParent.start();
      EXPECT_TRUE(ofParent.verify());
      EXPECT_TRUE(ofChild.verify());
    }

    const Rank grandMember = amongMembers(member, member.rank < 2 ? std::vector{1, 0} : std::vector{2});
    const Team grandchild = child.split(member.rank / 2, -member.rank, {.device = self.device, .maxBlocks = 2});
    expectWorking(grandMember, grandchild);

    EXPECT_FALSE(static_cast<bool>(parent.split(-1, 0)));
    Team most = parent.split(self.rank == 0 ? -7 : 3, 0);
    if (self.rank == 0) {
      EXPECT_FALSE(static_cast<bool>(most));
      EXPECT_FAILS(most.barrier(self.stream), "empty");
    } else {
      EXPECT_EQ(std::pair(most.rank(), most.size()), std::pair(self.rank - 1, 4));
      most.barrier(self.stream);
      self.finish();
      most.check();
    }

    // Neither a fault nor the end of a team reaches those that it made or came from.
    self.settle();
    child.abort();
    expectWorking(self, parent);
    parent = child = most = Team();
    self.settle();
    expectWorking(grandMember, grandchild);
  });
}

TEST(CpuTeams, LeaveNothingBehindAfterManySplits) {
  runRanks(kCpuHosts, 3, [](Rank& self) {
    Team parent = teamOf(self);
    const auto countAfter = [&](int splits) {
      for (int round = 0; round < splits; ++round) EXPECT_TRUE(Workbench(self, parent.split(0, 0), 200).solve({100}));
      self.settle();
      return countInProc("fd") + countInProc("task");
    };
    const size_t before = countAfter(2);
    EXPECT_LT(countAfter(10), before + 10);
  });
}

}  // namespace
}  // namespace weft::test
