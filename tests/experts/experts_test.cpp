// Dispatch and combine, over every route.

#include <cmath>
#include <set>
#include <thread>

#include "experts/layer.hpp"
#include "experts/memory.hpp"
#include "support/large_kernel.hpp"

namespace weft::test {
namespace {

// ThreadSanitizer cannot see that a credit from another process puts a NIC's reads before the next call's writes.
class Experts : public ExpertTest {};
WEFT_HEAP_CASES(Experts, HeapCase{kCpuThreads}, HeapCase{kCpuHosts}, HeapCase{kCpuThreads, Transport::Ethernet},
                HeapCase{kCpuHosts, Transport::Auto, Rdma::Host}, HeapCase{kCpuThreads, Transport::IB0, Rdma::Reliable},
                HeapCase{kCpuHosts, Transport::Auto, Rdma::Dynamic}, HeapCase{kGpuProcesses}, HeapCase{kGpuHosts},
                HeapCase{kGpuProcesses, Transport::IB0, Rdma::Reliable});

LABELLED_TEST_P(Experts, GiveTheOrderAndTheBitsOfTheSlowWayForAnyShape, "slow@nic", "no-tsan@hosts") {
  run(5, [](Rank& self) {
    const Team team = teamOf(self);
    uint64_t seed = 0;
    for (const ExpertOptions& options : {optionsOf(1, true), optionsOf(2), optionsOf(2, false, true)}) {
      const ExpertBuffer buffer(team, options);
      for (int round = 0; round < (options.servesInPlace ? 15 : 6); ++round, ++seed) {
        Layer(self, buffer, options, randomShape(seed, self.size, options))
            .expectRight((seed / 3 + self.rank) % 2 == 0);
      }
    }
  });
}

LABELLED_TEST_P(Experts, KeepTwoCallsOpenAndHandlesForLater, "slow@nic", "no-tsan@hosts") {
  run(3, [](Rank& self) {
    const Team team = teamOf(self);
    const ExpertOptions options = optionsOf(2);
    ExpertBuffer buffer(team, options);
    ExpertOptions wider = optionsOf();
    wider.tokens = 20;
    ExpertBuffer larger(team, wider);
    for (uint64_t seed = 40; seed < 46; seed += 2) {
      Layer first(self, buffer, options, randomShape(seed, self.size, options));
      Layer second(self, buffer, options, randomShape(seed + 1, self.size, options));
      // As an engine interleaves two batches, except that rank 1 has only one open at a time.
      ExpertHandle handle;
      buffer.startDispatch(first.dispatchInput, self.stream);
      if (self.rank == 1) handle = buffer.finishDispatch(first.dispatchOutput, self.stream);
      buffer.startDispatch(second.dispatchInput, self.stream);
      if (self.rank != 1) handle = buffer.finishDispatch(first.dispatchOutput, self.stream);
      first.expectDispatched(handle);
      first.answer(handle);
      buffer.startCombine(first.combineInput, self.stream);
      second.answer(buffer.finishDispatch(second.dispatchOutput, self.stream));
      buffer.startCombine(second.combineInput, self.stream);
      for (Layer* layer : {&first, &second}) {
        buffer.finishCombine(layer->combineOutput, self.stream);
        layer->expectCombined();
      }

      // A backward pass, with calls of one kind in a row.
      LayerShape shape = randomShape(seed, self.size, options);
      shape.indexType = DataType::Int32;
      Layer again(self, larger, wider, shape);
      again.dispatchInput.routing = handle.routing;
      for (int round = 0; round < 3; ++round)
        again.expectDispatched(larger.dispatch(again.dispatchInput, again.dispatchOutput, self.stream));
      again.answer(handle);
      for (int round = 0; round < 3; ++round) larger.combine(again.combineInput, again.combineOutput, self.stream);
      again.expectCombined();
    }
  });
}

LABELLED_TEST_P(Experts, ReturnMoreRowsThanTheStageHoldsAndTakeManyChoices, "slow@nic", "no-tsan@hosts") {
  run(3, [](Rank& self) {
    const ExpertOptions options{4, 40, ExpertOptions::kMostChoices, 300, 1, false, false, GetParam().transport};
    const ExpertBuffer buffer(teamOf(self), options);
    for (const auto spread : {LayerShape::Spread::Even, LayerShape::Spread::OneExpert}) {
      const LayerShape shape{.tokens = {4, 4, 4},
                             .hidden = 10,
                             .choices = options.choices,
                             .experts = 300,
                             .layout = ExpertLayout::ByExpert,
                             .spread = spread,
                             .biases = 2};
      Layer(self, buffer, options, shape).expectRight();
    }
  });
}

class ExpertGraphs : public ExpertTest {};
WEFT_HEAP_CASES(ExpertGraphs, HeapCase{kGpuProcesses}, HeapCase{kGpuHosts});

TEST_P(ExpertGraphs, ReplayBesideDirectCallsAndALateRank) {
  run(4, [](Rank& self) {
    const ExpertOptions options{200, 4096, 8, 64, 2, false, false, GetParam().transport};
    ExpertBuffer buffer(teamOf(self), options);
    LayerShape shape{.tokens = {200, 1, 0, 150},
                     .hidden = 2048,
                     .choices = 8,
                     .experts = 64,
                     .layout = ExpertLayout::ByExpert,
                     .type = DataType::BFloat16};
    Layer layer(self, buffer, options, shape);
    ExpertHandle handle;
    const auto dispatch = gpu::capture(
        self.stream, [&] { handle = buffer.dispatch(layer.dispatchInput, layer.dispatchOutput, self.stream); });
    layer.answer(handle);
    const auto combine =
        gpu::capture(self.stream, [&] { buffer.combine(layer.combineInput, layer.combineOutput, self.stream); });
    for (int round = 0; round < 4; ++round) {
      if (self.rank == round) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      dispatch();
      combine();
      layer.expectDispatched(handle);
      layer.expectCombined();
      shape.seed = 2 + round;
      if (round % 2 == 0) Layer(self, buffer, options, shape).expectRight();
    }
  });
}

// From the second replay on, a dispatch waits for the late rank's credit before it sends anything.
TEST_P(ExpertGraphs, OfADispatchAloneLeaveRoomForALateRanksKernels) {
  run(8, [](Rank& self) {
    gpu::runLargeKernel(self.stream);
    const ExpertOptions options{64, 4096, 8, 64, 1, false, false, GetParam().transport};
    ExpertBuffer buffer(teamOf(self, std::chrono::seconds(5)), options);
    Layer layer(self, buffer, options,
                {.tokens = std::vector<size_t>(8, 64), .hidden = 1024, .choices = 8, .experts = 64});
    ExpertHandle handle;
    const auto dispatch = gpu::capture(
        self.stream, [&] { handle = buffer.dispatch(layer.dispatchInput, layer.dispatchOutput, self.stream); });
    for (int round = 0; round < 4; ++round) {
      self.settle();
      if (self.rank == 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        gpu::runLargeKernel(self.stream);
      }
      dispatch();
      layer.expectDispatched(handle);
    }
  });
}

// With 2,000 experts the plan no longer fits in a block's shared memory.
LABELLED_TEST_P(Experts, CountManyTokensForManyExperts, "slow@nic", "no-tsan@hosts") {
  run(2, [](Rank& self) {
    const ExpertOptions options{600, 64, 9, 2000, 1, true};
    const ExpertBuffer buffer(teamOf(self), options);
    for (const size_t experts : {300, 2000}) {
      for (const auto layout : {ExpertLayout::ByToken, ExpertLayout::ByExpert, ExpertLayout::InPlace}) {
        const LayerShape shape{.tokens = {600, 77}, .hidden = 8, .choices = 9, .experts = experts, .layout = layout};
        Layer(self, buffer, options, shape).expectRight();
      }
    }
  });
}

class ExpertRouting : public LayoutTest {};
WEFT_ON_PROCESSES(ExpertRouting);

TEST_P(ExpertRouting, IsCountedForEachExpertAndOnceForEachRank) {
  run(1, [](Rank& self) {
    const Block indices = Block::plain(self, 48);
    const Block counts = Block::plain(self, 64);
    indices.write(bytesOf<int64_t>({0, 1, 4, -1, 9, 0}));
    auto* words = reinterpret_cast<int32_t*>(counts.data());
    countRouting(Team(self.bootstrap, {self.device}), {indices.data(), 3, 2, 5}, 3,
                 {words, words + 5, reinterpret_cast<bool*>(words + 8)}, self.stream);
    self.finish();
    EXPECT_TRUE(sameBytes(counts.read(0, 32), bytesOf<int32_t>({2, 1, 0, 0, 1, 2, 0, 1})));
    EXPECT_TRUE(sameBytes(counts.read(32, 9), {1, 0, 0, 0, 0, 1, 1, 0, 0}));
  });
}

TEST(CpuExperts, SendATokenToOneRankOfEachOtherHost) {
  runOnHosts(DeviceType::CPU, {0, 0, 1, 1, 2, 2, 2}, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    const ExpertOptions options{3, 4200, 5, 11};
    const detail::experts::BufferMemory memory(team, options);
    std::map<int, std::set<int>> gatewaysByHost;
    for (int rank = 0; rank < self.size; ++rank) {
      if (self.hosts[rank] != self.hosts[self.rank])
        gatewaysByHost[self.hosts[rank]].insert(memory.space.peers[rank].gateway);
    }
    for (const auto& [host, gateways] : gatewaysByHost) {
      EXPECT_EQ(gateways.size(), 1U);
      EXPECT_EQ(self.hosts[*gateways.begin()], host);
    }
    Layer(self, ExpertBuffer(team, options), options, {.tokens = std::vector<size_t>(self.size, 3)}).expectRight();
  });
}

TEST(CpuExperts, LeaveOutAChoiceThatACombineDropsAndRefuseOneThatItChanges) {
  runRanks(kCpuThreads, 1, [](Rank& self) {
    ExpertBuffer buffer(Team(self.bootstrap, {self.device}), {1, 4, 2, 2});
    const std::array<int64_t, 2> indices{1, 0};
    const std::array<int64_t, 2> kept{-1, 0};
    std::array<float, 2> rows{5};
    std::array<uint32_t, 16> memory{};
    float sum = 0;
    const float row = 5;
    const ExpertHandle handle =
        buffer.dispatch({{indices.data(), 1, 2, 2}, &row, 1, DataType::Float32, ExpertLayout::ByExpert},
                        {rows.data(), 2, memory.data()});
    rows = {3, std::nanf("")};
    buffer.combine({handle, rows.data(), 1, DataType::Float32}, {.rows = &sum, .indices = kept.data()});
    EXPECT_EQ(sum, 3);
    const std::array<int64_t, 2> swapped{0, 1};
    EXPECT_FAILS(buffer.combine({handle, rows.data(), 1, DataType::Float32}, {.rows = &sum, .indices = swapped.data()}),
                 "token 0 with the index 0");
  });
}

}  // namespace
}  // namespace weft::test
