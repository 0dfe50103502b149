#include <thread>

#include "team/drills.hpp"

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

TEST_P(Graphs, ThatOutliveTheirTeamSpoilTheirOutputsAndTouchNothingElse) {
  run(2, [](Rank& self) {
    constexpr size_t kBytes = 4 << 20;
    const Block block = Block::plain(self, 4 * kBytes);
    const auto part = [&](size_t index) { return block.data() + index * kBytes; };
    std::function<void()> replay;
    {
      Team team = teamOf(self);
      replay = gpu::capture(self.stream, [&] {
        team.allReduce(part(0), part(1), 16, DataType::Int8, ReduceOp::Sum, self.stream);
        team.allReduce(part(0), part(1) + 16, kBytes - 16, DataType::Int8, ReduceOp::Sum, self.stream);
        team.allGather(part(0), part(2), kBytes / 2, DataType::Int8, self.stream);
        team.batch([&] {
          team.send(part(0), kBytes, DataType::Int8, 1 - self.rank, self.stream);
          team.recv(part(3), kBytes, DataType::Int8, 1 - self.rank, self.stream);
        });
      });
      self.settle();
      replay();
      self.settle();
    }
    block.write(Bytes(4 * kBytes, 0));
    self.settle();
    replay();
    self.settle();
    EXPECT_TRUE(sameBytes(block.read(kBytes, 3 * kBytes), Bytes(3 * kBytes, 0xff)));
    const Team next = teamOf(self);
    EXPECT_TRUE(Workbench(self, next, 200).solve({100}));
  });
}

TEST_P(Graphs, RunInTheOrderOfTheirLaunchesWhateverTheStreams) {
  run(2, [](Rank& self) {
    constexpr size_t kCount = 1 << 20;
    Team team = teamOf(self);
    const Block block = Block::plain(self, 4 * kCount);
    const std::array streams{gpu::openStream(self.device.id), gpu::openStream(self.device.id)};
    auto* const values = reinterpret_cast<int*>(block.data());
    // The three do not commute.
    const auto add = [&](Stream stream) {
      team.allReduce(values, values, kCount, DataType::Int32, ReduceOp::Sum, stream);
    };
    const auto multiply = [&] {
      team.allReduce(values, values, kCount, DataType::Int32, ReduceOp::Product, streams[0].get());
    };
    const auto swap = [&] {
      team.batch([&] {
        team.send(values, kCount / 2, DataType::Int32, 1 - self.rank, streams[1].get());
        team.recv(values + kCount / 2, kCount / 2, DataType::Int32, 1 - self.rank, streams[1].get());
      });
      add(streams[1].get());
    };

    std::function<void()> replayMultiply;
    std::function<void()> replaySwap;
    for (int round = 0; round < 20; ++round) {
      block.write(bytesOf(std::vector<int>(kCount, self.rank + 1)));
      self.settle();
      if (self.rank == round % 2) std::this_thread::sleep_for(std::chrono::milliseconds(round == 0 ? 100 : 2));
      add(self.stream);
      if (round == 0) {  // The direct call is still under way.
        replayMultiply = gpu::capture(streams[0].get(), multiply);
        replaySwap = gpu::capture(streams[1].get(), swap);
      }
      replayMultiply();
      replaySwap();
      replayMultiply();
      add(self.stream);
      ASSERT_TRUE(sameBytes(block.read(), bytesOf(std::vector<int>(kCount, 2 * 18 * 18)))) << "round " << round;
      team.check();
    }
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
