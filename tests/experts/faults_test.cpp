// Bad input and lost ranks in a dispatch or a combine.

#include <thread>

#include "base/deadline.hpp"
#include "experts/layer.hpp"

namespace weft::test {
namespace {

class ExpertFaults : public ExpertTest {
 protected:
  /// On a GPU a call returns before its kernels find the fault.
  static testing::AssertionResult fails(const Rank& self, const ExpertBuffer& buffer, const std::function<void()>& call,
                                        const std::vector<std::string>& words) {
    return failsWith(
        [&] {
          call();
          self.finish();
          buffer.check();
        },
        words);
  }
  static void expectPoisoned(const Rank& self, const Layer& layer, std::initializer_list<const void*> arrays) {
    self.finish();
    for (const void* array : arrays) EXPECT_TRUE(sameBytes(layer.read(array), Bytes(layer.read(array).size(), '\xff')));
  }
};
LABEL_SUITE(ExpertFaults, "no-tsan");
WEFT_HEAP_CASES(ExpertFaults, HeapCase{kCpuProcesses}, HeapCase{kCpuHosts}, HeapCase{kGpuProcesses},
                HeapCase{kGpuHosts});

TEST_P(ExpertFaults, OfOneRanksDispatchNameItAndTheValueOnAll) {
  using Spoil = std::function<void(const Rank&, Layer&)>;
  const auto setIndex = [](int64_t index) {
    return [index](const Rank& self, Layer& layer) {
      viewOf(self, const_cast<void*>(layer.dispatchInput.routing.indices), 80).write(bytesOf<int64_t>({index}), 56);
    };
  };
  const std::vector<std::pair<Spoil, std::vector<std::string>>> cases{
      {setIndex(7), {"rank 1", "token 2 with the index 7", "7 experts"}},
      {setIndex(-(int64_t{1} << 32U)), {"rank 1", "the index -4294967296"}},
      {[](const Rank&, Layer& layer) { layer.dispatchInput.routing.tokens = 13; },
       {"rank 1", "13 tokens", "made for 12"}},
      {[](const Rank&, Layer& layer) { layer.dispatchInput.hidden = 20; }, {"the hidden size", "has 20", "has 24"}},
      {[](const Rank&, Layer& layer) { layer.dispatchInput.routing.experts = 8; },
       {"number of experts", "has 8", "has 7"}},
      {[](const Rank&, Layer& layer) { layer.dispatchInput.weights = nullptr; }, {"whether weights travel", "rank 1"}},
      {[](const Rank&, Layer& layer) { layer.dispatchInput.rows = nullptr; }, {"rank 1", "the rows must not be null"}}};
  run(2, [&](Rank& self) {
    for (const auto& each : cases) {
      ExpertBuffer buffer(teamOf(self), optionsOf());
      Layer layer(self, buffer, optionsOf(), {.tokens = {6, 6}});
      if (self.rank == 1) each.first(self, layer);
      self.settle();
      const DispatchOutput& output = layer.dispatchOutput;
      EXPECT_TRUE(fails(self, buffer, [&] { buffer.dispatch(layer.dispatchInput, output, self.stream); }, each.second));
      if (self.rank == 0)
        expectPoisoned(self, layer, {output.rows, output.indices, output.weights, output.counts.perExpert});
      self.settle();
    }
  });
}

TEST_P(ExpertFaults, OfTooSmallAnOutputWriteNothingPastItAndPoisonLaterCalls) {
  run(2, [](Rank& self) {
    for (const auto layout : {ExpertLayout::ByToken, ExpertLayout::ByExpert}) {
      ExpertBuffer buffer(teamOf(self), optionsOf());
      Layer layer(self, buffer, optionsOf(), {.tokens = {6, 6}, .layout = layout});
      layer.expectRight();
      self.settle();
      const Bytes before = layer.read(layer.dispatchOutput.rows);
      layer.dispatchOutput.capacity = 1;
      EXPECT_TRUE(fails(self, buffer, [&] { buffer.dispatch(layer.dispatchInput, layer.dispatchOutput, self.stream); },
                        {"rows to rank", "room for 1"}));
      EXPECT_TRUE(sameBytes(layer.read(layer.dispatchOutput.rows), patched(before, 0, Bytes(96, '\xff'))));
      EXPECT_FAILS(buffer.combine(layer.combineInput, layer.combineOutput, self.stream), "room for 1");
      expectPoisoned(self, layer, {layer.combineOutput.rows, layer.combineOutput.weights});
      self.settle();
    }
  });
}

TEST_P(ExpertFaults, OfDifferentCallsOrHandlesAreFoundAtOnce) {
  run(2, [](Rank& self) {
    for (const bool dispatches : {false, true}) {
      ExpertBuffer buffer(teamOf(self), optionsOf());
      std::array layers{Layer(self, buffer, optionsOf(), {.tokens = {6, 6}}),
                        Layer(self, buffer, optionsOf(), {.tokens = {6, 6}, .seed = 2})};
      for (Layer& layer : layers) layer.expectRight();
      self.settle();
      Layer& layer = layers.at(self.rank);
      const auto call = [&] {
        if (!dispatches || self.rank == 0) return buffer.combine(layer.combineInput, layer.combineOutput, self.stream);
        buffer.dispatch(layer.dispatchInput, layer.dispatchOutput, self.stream);
      };
      EXPECT_TRUE(fails(self, buffer, call,
                        {dispatches ? "rank 1 dispatches, and rank 0 combines" : "their handles come from"}));
      self.settle();
    }
  });
}

TEST_P(ExpertFaults, OfADeadRankNameItAndAShrunkTeamGoesOn) {
  const auto body = [](Rank& self) {
    Team team = teamOf(self);
    ExpertBuffer buffer(team, optionsOf());
    Layer layer(self, buffer, optionsOf(), {.tokens = {6, 6, 6}});
    layer.expectRight();
    self.settle();
    if (self.rank == 2) die();
    EXPECT_TRUE(
        fails(self, buffer, [&] { buffer.combine(layer.combineInput, layer.combineOutput, self.stream); }, {"rank 2"}));
    expectPoisoned(self, layer, {layer.combineOutput.rows});

    Rank survivor = self;
    survivor.size = 2;
    const ExpertBuffer next(team.shrink(), optionsOf());
    Layer(survivor, next, optionsOf(), {.tokens = {6, 6}}).expectRight();
  };
  run(3, body, 2);
}

LABELLED_TEST_P(ExpertFaults, OfALateRankNameIt, "slow") {
  run(3, [](Rank& self) {
    Team team = teamOf(self);
    ExpertBuffer buffer(team, optionsOf());
    Layer layer(self, buffer, optionsOf(), {.tokens = {6, 6, 6}});
    self.settle();
    team.setTimeout(std::chrono::seconds(1));
    if (self.rank != 2) {
      EXPECT_TRUE(fails(self, buffer, [&] { buffer.dispatch(layer.dispatchInput, layer.dispatchOutput, self.stream); },
                        {"rank 2 is late", "expertDispatch"}));
    }
    self.settle();
  });
}

TEST_P(ExpertFaults, OfADeadRankAreMaskedIfTheBufferSaysSo) {
  const auto body = [](Rank& self) {
    const ExpertOptions options = optionsOf(2, false, true);
    const ExpertBuffer buffer(teamOf(self), options);
    const Block masks = viewOf(self, buffer.masks(), 4 * sizeof(uint64_t));
    const auto runRounds = [&](int absent) {
      for (uint64_t seed = 0; seed < 4; ++seed) {
        LayerShape shape = randomShape(seed, self.size, options);
        shape.absent = absent;
        Layer(self, buffer, options, shape).expectRight(seed % 2 == 1);
      }
    };
    runRounds(-1);
    self.settle();
    if (self.rank == 1) die();
    runRounds(1);
    EXPECT_TRUE(sameBytes(masks.read(), bytesOf<uint64_t>({0, 1, 0, 0})));
    masks.write(Bytes(masks.size()));
    runRounds(1);
    buffer.check();
  };
  run(4, body, 1);
}

LABELLED_TEST_P(ExpertFaults, OfAFrozenRankAreMaskedAndItsLateRowsChangeNothing, "slow") {
  Environment environment;
  environment.set("WEFT_HEARTBEAT_TIMEOUT", "2");
  run(3, [](Rank& self) {
    const Freezer freezer(self);
    const ExpertOptions options = optionsOf(1, false, true);
    ExpertBuffer buffer(teamOf(self), options);
    LayerShape shape{.tokens = {12, 12, 12}, .layout = ExpertLayout::ByExpert};
    Layer early(self, buffer, options, shape);
    early.expectRight();
    self.settle();
    if (self.rank == 2) {
      freezer.freeze(2);
      return buffer.startCombine(early.combineInput, self.stream);
    }
    freezer.awaitFrozen(2);
    shape.absent = 2;
    Layer(self, buffer, options, shape).expectRight();
    shape.seed = 2;
    Layer layer(self, buffer, options, shape);
    layer.answer(buffer.dispatch(layer.dispatchInput, layer.dispatchOutput, self.stream));
    buffer.startCombine(layer.combineInput, self.stream);
    if (self.rank == 0) freezer.thaw(2);
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    buffer.finishCombine(layer.combineOutput, self.stream);
    layer.expectCombined();
  });
}

LABELLED_TEST(CpuExpertFaults, OfARankThatWasLateKeepItMaskedOnceItIsBack, "slow") {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const ExpertOptions options{4, 96, 3, 7, 2, false, true};  // So the second call needs no credit.
    ExpertBuffer buffer(Team(self.bootstrap, {self.device, std::chrono::seconds(2)}), options);
    const LayerShape alone{.tokens = {4, 4}, .absent = 1};
    Layer first(self, buffer, options, alone);
    if (self.rank == 0) first.expectDispatched(buffer.dispatch(first.dispatchInput, first.dispatchOutput));
    self.settle();
    if (self.rank == 1) buffer.startDispatch(first.dispatchInput);
    self.settle();
    if (self.rank == 1) return self.settle();
    buffer.masks()[1] = 0;
    buffer.startDispatch(first.dispatchInput);
    EXPECT_EQ(buffer.masks()[1], 1U);
    self.settle();
  });
}

class ExpertHolds : public LayoutTest {};
WEFT_INSTANTIATE(ExpertHolds, kGpuProcesses);

TEST_P(ExpertHolds, OutlastTheBufferWithACallStillQueued) {
  run(1, [](Rank& self) {
    const Block block = Block::plain(self, 1024);
    block.write(bytesOf<int64_t>({9}));
    Team team(self.bootstrap, {.device = self.device, .holdsStreamOnFault = true});
    ExpertBuffer buffer(team, {1, 16, 1, 1});
    const DispatchInput input{
        .routing = {block.data(), 1, 1, 1}, .rows = block.data() + 64, .hidden = 4, .type = DataType::Float32};
    const DispatchOutput output{.rows = block.data() + 128, .capacity = 1, .handle = block.data() + 256};
    const auto dispatchUntilTheFault = [&] {
      for (int call = 0; call < 3; ++call) buffer.dispatch(input, output, self.stream);
      detail::Deadline(std::chrono::seconds(10)).poll([&] { return team.isHoldingStream(); });
      buffer.check();
    };
    EXPECT_FAILS(dispatchUntilTheFault(), "the index 9");
    buffer = {};
    team.abort();
    self.finish();
    EXPECT_TRUE(sameBytes(block.read(128, 16), Bytes(16, '\xff')));
  });
}

TEST(CpuExpertFaults, OfTheOptionsAreThrownOnAllRanksAndLeaveTheTeamUsable) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    EXPECT_FAILS(ExpertBuffer(team, {size_t{8} + self.rank, 16, 2, 4}), "disagree on tokens", "has 8", "has 9");
    EXPECT_FAILS(ExpertBuffer(team, {8, 16, 129, 4}), "choices must be from 1 to 128, not 129");
    EXPECT_FAILS(ExpertBuffer(team, {8, 16, 2, 4, 2, true}), "one open call");
    team.barrier();
  });
}

TEST(CpuExpertFaults, OfTheOrderOfCallsAreRefused) {
  runRanks(kCpuThreads, 1, [](Rank& self) {
    const ExpertOptions options{4, 96, 3, 7, 1, true};
    const auto expectRefused = [&](const std::string& words,
                                   const std::function<void(Team&, ExpertBuffer&, Layer&)>& calls) {
      Team team(self.bootstrap, {self.device});
      ExpertBuffer buffer(team, options);
      Layer layer(self, buffer, options, {.tokens = {4}, .layout = ExpertLayout::InPlace});
      layer.expectRight();
      EXPECT_FAILS(calls(team, buffer, layer), words);
    };
    expectRefused("none has been started",
                  [](Team&, ExpertBuffer& buffer, Layer& layer) { buffer.finishCombine(layer.combineOutput); });
    expectRefused("have left the inbox",
                  [](Team&, ExpertBuffer& buffer, Layer& layer) { buffer.startCombine(layer.combineInput); });
    expectRefused("finish one first", [](Team&, ExpertBuffer& buffer, Layer& layer) {
      for (int call = 0; call < 2; ++call) buffer.startDispatch(layer.dispatchInput);
    });
    expectRefused("rank 0 of 3, but this is rank 0 of 1", [](Team&, ExpertBuffer& buffer, Layer& layer) {
      layer.combineInput.handle.ranks = 3;
      buffer.startCombine(layer.combineInput);
    });
    expectRefused("part of a batch", [](Team& team, ExpertBuffer& buffer, Layer& layer) {
      team.batch([&] { buffer.startDispatch(layer.dispatchInput); });
    });
  });
}

}  // namespace
}  // namespace weft::test
