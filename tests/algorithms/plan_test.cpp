#include "algorithms/choice/plan.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "algorithms/device/work.hpp"

namespace weft::detail {
namespace {

/// What the busiest rank sends, or is read of it, in one call: data, flags, notes and signals.
uint64_t linkBytes(const Plan& plan, uint64_t ranks, uint64_t bytes) {
  const uint64_t words = divideUp<uint64_t>(bytes, 8);
  uint64_t toEachPeer = sizeof(LL16Packet) * Scratch::CallHeader::kWords;
  if (plan.algorithm == Algorithm::OneShot) toEachPeer += words * sizeof(LL16Packet);
  if (plan.algorithm == Algorithm::TwoShot) toEachPeer += 2 * divideUp(words, ranks) * sizeof(LL16Packet);
  if (plan.algorithm == Algorithm::Mirror) toEachPeer += bytes;
  if (plan.algorithm != Algorithm::Bulk) return toEachPeer * (ranks - 1);

  // Rank 0 has the longest share. It sends the rest of its input, and each peer gets its share of the result.
  const uint64_t tile = plan.sliceBytes * ranks;
  const uint64_t share = bytes / tile * plan.sliceBytes + std::min<uint64_t>(bytes % tile, plan.sliceBytes);
  const uint64_t signals = 2 * divideUp(bytes, tile) * sizeof(uint64_t);
  return bytes - share + (toEachPeer + share + signals) * (ranks - 1);
}

template <class Check>
void forEveryCase(Algorithm preferred, Check check) {
  std::mt19937_64 random(1);
  std::vector<uint64_t> sizes{0};
  for (uint64_t power = 1; power <= uint64_t{1} << 36; power *= 2) {
    sizes.insert(sizes.end(), {power, power + 1, 2 * power - 1});
    for (int i = 0; i < 20; ++i) sizes.push_back(power + random() % power);
  }
  for (uint64_t bytes = 1024; bytes <= 4 << 20; bytes += 8192) sizes.push_back(bytes - 1024);
  for (int ranks = 1; ranks <= kMaxRanks; ++ranks) {
    for (const uint32_t blocks : {0U, 1U, 7U, 32U, 128U / ranks, kMaxBlocks}) {
      const TeamShape shape{ranks, blocks > 0, std::max(blocks, 1U), preferred};
      for (const uint64_t bytes : sizes) {
        ASSERT_TRUE(check(shape, bytes, planAllReduce(shape, bytes)))
            << bytes << " bytes, " << ranks << " ranks, " << blocks << " blocks";
      }
    }
  }
}

TEST(Plan, KeepsLinkTrafficWithinTheCap) {
  forEveryCase(Algorithm::Auto, [](const TeamShape& shape, uint64_t bytes, const Plan& plan) {
    const double least = 2.0 * (shape.ranks - 1) / shape.ranks * static_cast<double>(bytes);
    return static_cast<double>(linkBytes(plan, shape.ranks, bytes)) <= std::max(2.0 * (1 << 20), 1.15 * least);
  });
}

TEST(Plan, StaysWithinTheScratchAndTheBudget) {
  static_assert(Scratch::bytesOn(true) <= 54 << 20 && Scratch::bytesOn(false) <= 56 << 20);
  for (const Algorithm preferred :
       {Algorithm::Auto, Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Mirror, Algorithm::Bulk}) {
    forEveryCase(preferred, [](const TeamShape& shape, uint64_t bytes, const Plan& plan) {
      const uint64_t ranks = shape.ranks;
      const uint64_t words = divideUp<uint64_t>(bytes, 8);
      if (plan.blocks < 1 || plan.blocks > shape.maxBlocks || plan.threads > kMaxPacketThreads) return false;
      if (plan.algorithm == Algorithm::OneShot) return words * ranks <= Scratch::kPackets;
      if (plan.algorithm == Algorithm::TwoShot) return 2 * ranks * divideUp(words, ranks) <= Scratch::kPackets;
      if (plan.algorithm == Algorithm::Mirror) return !shape.onGpu && bytes <= Scratch::kMirrorBytes;
      const uint64_t slice = plan.sliceBytes;
      return slice % 16 == 0 && slice * plan.blocks <= Scratch::regionBytes(shape.ranks) &&
             slice * ranks * (plan.blocks - 1) < bytes;
    });
  }
}

TEST(Plan, TakesATunedAlgorithmOnlyForWhatItCarries) {
  for (const Algorithm tuned :
       {Algorithm::Auto, Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Mirror, Algorithm::Bulk}) {
    forEveryCase(Algorithm::Auto, [&](TeamShape shape, uint64_t bytes, const Plan& builtIn) {
      shape.tuned = {{shape.onGpu, shape.ranks, 1 << 30, tuned}};
      const bool holds = bytes > 0 && bytes <= 1 << 30 && carries(tuned, shape, bytes);
      return planAllReduce(shape, bytes).algorithm == (holds ? tuned : builtIn.algorithm);
    });
  }
}

bool fitsScratch(const TeamShape& shape, const Exchange& exchange) {
  const Plan plan = planExchange(shape, exchange);
  const uint64_t slice = plan.sliceBytes;
  if (plan.blocks < 1 || plan.blocks > shape.maxBlocks || plan.threads > kMaxPacketThreads) return false;
  if (plan.algorithm == Algorithm::OneShot) {
    return divideUp<uint64_t>(exchange.longest, 8) * shape.ranks <= Scratch::kPackets;
  }
  if (plan.algorithm == Algorithm::Mirror && exchange.longest > slice) return false;
  return plan.algorithm != Algorithm::TwoShot && slice > 0 && slice % 16 == 0 &&
         slice * plan.blocks * exchange.places(shape.ranks) <= Scratch::kExchangeBytes &&
         slice * (plan.blocks - 1) <= exchange.longest;
}

bool pipesFit(const TeamShape& shape, PipeKind kind, uint64_t room) {
  const PipeShape pipe = planPipes(shape, kind);
  const bool hasLabels = pipe.slots * pipe.lanes <= PipeHead::kLabels * kMaxPipeLanes;
  return pipe.slotBytes >= 512 && pipe.slotBytes % 512 == 0 && pipe.chunkSlots > 0 &&
         2 * pipe.chunkSlots <= pipe.slots && hasLabels && pipe.bytes() * (shape.ranks - 1) <= room;
}

TEST(Plan, OfAnExchangeOrAPipeStaysWithinTheScratchToo) {
  for (const Algorithm preferred : {Algorithm::Auto, Algorithm::OneShot, Algorithm::Bulk}) {
    forEveryCase(preferred, [](const TeamShape& shape, uint64_t bytes, const Plan&) {
      Exchange exchange{};
      exchange.longest = bytes;
      exchange.collector = Exchange::kEveryone;
      for (const int kind : {0, 1, 2, 3}) {
        exchange.isShared = kind % 2 == 0;
        exchange.sender = kind < 2 ? 0 : Exchange::kEveryone;
        if (!fitsScratch(shape, exchange)) return false;
      }
      return pipesFit(shape, PipeKind::Message, Scratch::kMessagePipeBytes) &&
             pipesFit(shape, PipeKind::Collective, Scratch::kCollectivePipeBytes);
    });
  }
}

}  // namespace
}  // namespace weft::detail
