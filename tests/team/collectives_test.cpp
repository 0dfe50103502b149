// Every call within one host.

#include "team/drills.hpp"

namespace weft::test {
namespace {

using Memory = Workbench::Memory;

class Collectives : public LayoutTest {
 protected:
  /// Threads and processes differ only in how they map memory, so they share the team sizes between them.
  static std::vector<int> teamSizes() {
    return GetParam().mode == Mode::Threads ? std::vector{1, 3, 5} : std::vector{2, 8};
  }
};
WEFT_ON_EVERY_LAYOUT(Collectives);

LABELLED_TEST_P(Collectives, AreExactAtEachSizeFromEachRootAndBackToBack, "slow@processes") {
  for (const int ranks : teamSizes()) {
    run(ranks, [](Rank& self) {
      const Team team = teamOf(self);
      const bool onGpu = self.stream != nullptr;
      drillSizes(self, team, {0, 1, 100, 3000, 24'000, 200'000, 1'200'000});
      if (onGpu || self.size <= 3) drillSizes(self, team, {onGpu && self.size <= 3 ? 40'000'000U : 5'000'000U});
      drillSizes(self, team, {0, 100, 200'000, 1'200'000}, Memory::Allocated);
      drillSizes(self, team, {onGpu ? 5'000'000U : 600'000U}, Memory::Registered);
      drillRoots(self, team);
      drillBarrier(self, team);
      for (const Memory memory : {Memory::Plain, Memory::Allocated}) {
        drillMixture(self, team, onGpu ? 200 : 80, onGpu ? 4'000'000 : 600'000, memory);
      }
    });
  }
}

LABELLED_TEST_P(Collectives, AreExactWithEachAlgorithmAndFewBlocks, "slow") {
  Environment environment;
  for (const char* algorithm : {"one-shot", "bulk"}) {
    environment.set("WEFT_ALGORITHM", algorithm);
    run(GetParam().mode == Mode::Threads ? 4 : 3, [](Rank& self) {
      const Team team = teamOf(self, 3 + self.rank);
      drillSizes(self, team, {0, 1, 3000, 200'000, self.stream != nullptr ? 5'000'000U : 1'200'000U});
      drillSizes(self, team, {1, 3000}, Memory::Allocated);
      drillMixture(self, team, 60, 300'000);
    });
  }
}

class Reductions : public LayoutTest {};
WEFT_INSTANTIATE(Reductions, kCpuThreads, kCpuHosts, kGpuThreads, kGpuHosts);

LABELLED_TEST_P(Reductions, GiveTheSameBitsInEachCallForEveryTypeAndOperation, "slow@hosts") {
  run(3, [](Rank& self) {
    const Team team = teamOf(self);
    for (const size_t bytes : {3000, 100'000}) drillTypes(self, team, bytes);
    if (self.stream != nullptr) drillTypes(self, team, 2'500'000);
  });
}

class MixedMemory : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(MixedMemory);

LABELLED_TEST_P(MixedMemory, WorksWhenOnlySomeRanksPassRegisteredBuffers, "no-tsan") {
  run(3, [](Rank& self) {
    constexpr size_t kBytes = 1'500'000;
    const Team team = teamOf(self);
    Workbench plain(self, team, 2 * kBytes);
    Workbench first(self, team, 2 * kBytes, Memory::Allocated);
    Workbench second(self, team, 2 * kBytes, Memory::Allocated);
    for (const Problem& problem : Inventor(self, 0).everyCall({kBytes})) {
      EXPECT_TRUE((self.rank == problem.root ? plain : first).solve(problem));
      EXPECT_TRUE((self.rank == 2 ? second : first).solve(problem));
    }
  });
}

}  // namespace
}  // namespace weft::test
