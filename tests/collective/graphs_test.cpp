#include "collective/drills.hpp"

namespace weft::test {
namespace {

class Graphs : public LayoutTest {};
WEFT_INSTANTIATE(Graphs, kGpuThreads, kGpuProcesses, kGpuHosts);

TEST_P(Graphs, OfEveryCallAreRightWithNewInputsAmongDirectCalls) {
  run(3, [](Rank& self) {
    Team team = teamOf(self);
    // Captured before any direct call, so that the connections are first needed within a capture.
    Sequence plain(self, team, Inventor(self, 1).everyCall({0, 1000, 200'000, 3'000'000}));
    Sequence registered(self, team, Inventor(self, 2).everyCall({1'500'000}), Workbench::Memory::Allocated);
    Sequence batched(self, team, Inventor(self, 3).everyCall({100, 400'000}));
    Workbench direct(self, team, 1'100'000);
    const auto replayAlone = gpu::capture(self.stream, [&] { plain.start(), registered.start(); });
    const auto replayBatch = gpu::capture(self.stream, [&] { team.batch([&] { batched.start(); }); });
    self.settle();
    Inventor inventor(self, 4);
    for (int round = 0; round < 8; ++round) {
      for (Sequence* sequence : {&plain, &registered, &batched}) sequence->prepare();
      const Problem between = inventor.mixture(1, 1'000'000).front();
      direct.prepare(between);
      replayAlone();
      if (round % 3 != 0) direct.start(between);
      replayBatch();
      for (Sequence* sequence : {&plain, &registered, &batched}) ASSERT_TRUE(sequence->verify()) << "round " << round;
      ASSERT_TRUE(round % 3 == 0 || direct.verify(between));
      for (const Problem& problem : inventor.mixture(3, 1'000'000)) ASSERT_TRUE(direct.solve(problem));
    }

    Sequence brief(self, team, {{.count = 100}, {.count = 300, .call = Call::Shift, .root = 1}});
    const auto replayBrief = gpu::capture(self.stream, [&] { brief.start(); });
    self.settle();
    for (int round = 0; round < 1000; ++round) {
      brief.prepare();
      replayBrief();
      if (round % 4 == 0) replayBrief();  // With no wait in between.
      ASSERT_TRUE(brief.verify()) << "round " << round;
      ASSERT_TRUE(round % 10 != 0 || direct.solve(inventor.mixture(1, 100'000).front()));
    }
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
