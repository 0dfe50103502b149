// What the built-in algorithms choose, and how they cut a message, for every team and size.

#include <gtest/gtest.h>

#include <random>

#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/exchange/bulk_exchange.hpp"
#include "algorithms/registry.hpp"
#include "algorithms/send_recv/send_recv.hpp"
#include "team/setup/multiprocessor_pool.hpp"

namespace weft::detail {
namespace {

AlgorithmSet preferring(std::string_view name) {
  AlgorithmSet algorithms(registeredAlgorithms(), false);
  algorithms.prefer(name, {});
  return algorithms;
}

const std::string& choiceOf(const AlgorithmSet& algorithms, const TeamShape& shape, uint64_t bytes,
                            Collective collective = Collective::AllReduce) {
  return algorithms.choose(shape, {.collective = collective, .bytes = bytes}).traits().name;
}

/// What the busiest rank sends, or is read of it, in one all-reduce: data, flags, headers and signals.
uint64_t linkBytes(const std::string& algorithm, const TeamShape& shape, uint64_t bytes) {
  const uint64_t ranks = shape.ranks;
  const uint64_t words = divideUp<uint64_t>(bytes, 8);
  uint64_t toEachPeer = sizeof(LL16Packet) * Scratch::CallHeader::kWords;
  if (algorithm == "one-shot") toEachPeer += words * sizeof(LL16Packet);
  if (algorithm == "two-shot") toEachPeer += 2 * divideUp(words, ranks) * sizeof(LL16Packet);
  if (algorithm == "mirror") toEachPeer += bytes;
  if (algorithm != "bulk") return toEachPeer * (ranks - 1);

  // Rank 0 has the longest share. It sends the rest of its input, and each peer gets its share of the result.
  const uint64_t slice = BulkAllReduce::cutIntoTiles(shape, bytes).second.sliceBytes;
  const uint64_t tile = slice * ranks;
  const uint64_t share = bytes / tile * slice + std::min<uint64_t>(bytes % tile, slice);
  const uint64_t signals = 2 * divideUp(bytes, tile) * sizeof(uint64_t);
  return bytes - share + (toEachPeer + share + signals) * (ranks - 1);
}

template <class Check>
void forEveryCase(Check check) {
  std::mt19937_64 random(1);
  std::vector<uint64_t> sizes{0};
  for (uint64_t power = 1; power <= uint64_t{1} << 36; power *= 2) {
    sizes.insert(sizes.end(), {power, power + 1, 2 * power - 1});
    for (int i = 0; i < 20; ++i) sizes.push_back(power + random() % power);
  }
  for (uint64_t bytes = 1024; bytes <= 4 << 20; bytes += 8192) sizes.push_back(bytes - 1024);
  for (int ranks = 1; ranks <= kMaxRanks; ++ranks) {
    for (const uint32_t blocks : {0U, 1U, 7U, 32U, 128U / ranks, kMaxBlocks}) {
      TeamShape shape{ranks, blocks > 0, std::max(blocks, 1U)};
      shape.link = blocks == 32  ? TeamShape::Link::PeerAccess
                   : blocks == 7 ? TeamShape::Link::HostMemory
                                 : TeamShape::Link::SameGpu;
      if (blocks == 128U / ranks && ranks > 2) limitWaitingBlocks(shape, 64 / (ranks - 1), true, false);
      for (const uint64_t bytes : sizes) {
        ASSERT_TRUE(check(shape, bytes)) << bytes << " bytes, " << ranks << " ranks, " << blocks << " blocks";
      }
    }
  }
}

TEST(Plan, KeepsLinkTrafficWithinTheCap) {
  const AlgorithmSet algorithms = preferring("auto");
  forEveryCase([&](const TeamShape& shape, uint64_t bytes) {
    const double least = 2.0 * (shape.ranks - 1) / shape.ranks * static_cast<double>(bytes);
    const uint64_t traffic = linkBytes(choiceOf(algorithms, shape, bytes), shape, bytes);
    return static_cast<double>(traffic) <= std::max(2.0 * (1 << 20), 1.15 * least);
  });
}

/// A GPU must also be able to place them in pairs.
bool isWithinBudget(uint32_t blocks, const TeamShape& shape) {
  return blocks >= 1 && blocks <= shape.maxBlocks && (blocks < 4 || blocks % 2 == 0);
}

TEST(Plan, StaysWithinTheScratchAndTheBudget) {
  EXPECT_LE(AlgorithmSet(registeredAlgorithms(), true).scratchBytes(), 54 << 20);
  EXPECT_LE(AlgorithmSet(registeredAlgorithms(), false).scratchBytes(), 56 << 20);
  for (const char* preferred : {"auto", "one-shot", "two-shot", "mirror", "bulk"}) {
    const AlgorithmSet algorithms = preferring(preferred);
    forEveryCase([&](const TeamShape& shape, uint64_t bytes) {
      const uint64_t ranks = shape.ranks;
      const uint64_t words = divideUp<uint64_t>(bytes, 8);
      const std::string& chosen = choiceOf(algorithms, shape, bytes);
      const Grid grid = packetGrid(shape, words, bytes);
      if (!isWithinBudget(grid.blocks, shape) || grid.threads > kMaxPacketThreads) return false;
      if (chosen == "one-shot") return words * ranks <= Scratch::kPackets;
      if (chosen == "two-shot") return 2 * ranks * divideUp(words, ranks) <= Scratch::kPackets;
      if (chosen == "mirror") return !shape.onGpu && bytes <= 1 << 20;
      const auto [blocks, kernel] = BulkAllReduce::cutIntoTiles(shape, bytes);
      const uint64_t slice = kernel.sliceBytes;
      return isWithinBudget(blocks, shape) && slice % 16 == 0 &&
             BulkSpace::kStageRegions * slice * blocks <= kernel.senderBytes && slice * ranks * (blocks - 1) < bytes;
    });
  }
}

TEST(Plan, GivesUpAtMostHalfOfAShortCallsBlocksToAvoidAGate) {
  const auto blocksFor = [](uint64_t bytes, uint32_t ungated) {
    return packetGrid({.ranks = 4, .onGpu = true, .maxBlocks = 32, .maxUngatedBlocks = ungated}, wordsIn(bytes), bytes)
        .blocks;
  };
  EXPECT_EQ(blocksFor(256 * kKiB, UINT32_MAX), 32);
  EXPECT_EQ(blocksFor(256 * kKiB, 20), 20);
  EXPECT_EQ(blocksFor(256 * kKiB, 2), 32);
  EXPECT_EQ(blocksFor(640 * kKiB, 20), 32);
}

TEST(Plan, CutsRowsOfAnyLengthIntoTilesThatFit) {
  std::mt19937_64 random(2);
  forEveryCase([&](const TeamShape& shape, uint64_t bytes) {
    const uint64_t unit = kGpuLineBytes * (1 + random() % 1000);
    if (bytes == 0 || BulkAllReduce::mostBlocksFor(shape, unit) == 0) return true;
    const auto [blocks, kernel] = BulkAllReduce::cutIntoTiles(shape, bytes, {unit, 16 * kKiB});
    const uint64_t slice = kernel.sliceBytes;
    return isWithinBudget(blocks, shape) && slice % unit == 0 && kernel.directSliceBytes % unit == 0 &&
           BulkSpace::kStageRegions * slice * blocks <= kernel.senderBytes &&
           kernel.directSliceBytes * blocks <= BulkSpace::kResultRegionBytes &&
           slice * shape.ranks * (blocks - 1) < bytes;
  });
}

TEST(Plan, TakesATunedAlgorithmOnlyForWhatItSupports) {
  const AlgorithmSet builtIn = preferring("auto");
  for (const char* name : {"auto", "one-shot", "two-shot", "mirror", "bulk"}) {
    AlgorithmSet tuned = preferring("auto");
    tuned.prefer("auto", {{false, 2, 1 << 30, name}});
    forEveryCase([&](const TeamShape& shape, uint64_t bytes) {
      const bool holds = bytes > 0 && bytes <= 1 << 30 && builtIn.find(name, shape, {.bytes = bytes}) != nullptr;
      return choiceOf(tuned, shape, bytes) == (holds ? name : choiceOf(builtIn, shape, bytes));
    });
  }
}

bool slicesFit(const TeamShape& shape, const Exchange& exchange) {
  BulkExchangeKernel kernel{exchange, 0};
  const uint64_t blocks = BulkExchange::cutIntoSlices(shape, kernel);
  const uint64_t slice = kernel.sliceBytes;
  return isWithinBudget(blocks, shape) && slice > 0 && slice % 16 == 0 &&
         slice * blocks * exchange.places(shape.ranks) <= BulkSpace::kExchangeBytes &&
         slice * (blocks - 1) <= exchange.longest;
}

bool pipesFit(const TeamShape& shape, PipeKind kind, uint64_t room) {
  const PipeShape pipe = planPipes(shape, kind);
  const bool hasLabels = pipe.slots * pipe.stripes <= PipeHead::kLabels * kMaxPipeStripes;
  return pipe.slotBytes >= 512 && pipe.slotBytes % 512 == 0 && pipe.chunkSlots > 0 &&
         2 * pipe.chunkSlots <= pipe.slots && hasLabels && pipe.bytes() * (shape.ranks - 1) <= room;
}

TEST(Plan, OfAnExchangeOrAPipeStaysWithinTheScratchToo) {
  const AlgorithmSet packets = preferring("one-shot");
  forEveryCase([&](const TeamShape& shape, uint64_t bytes) {
    const bool takesPackets = choiceOf(packets, shape, bytes, Collective::AllToAll) == "one-shot";
    if (takesPackets && divideUp<uint64_t>(bytes, 8) * shape.ranks > Scratch::kPackets) return false;
    Exchange exchange{};
    exchange.longest = bytes;
    for (const int kind : {0, 1, 2, 3}) {
      exchange.isShared = kind % 2 == 0;
      exchange.sender = kind < 2 ? 0 : Exchange::kEveryone;
      if (!slicesFit(shape, exchange)) return false;
    }
    return pipesFit(shape, PipeKind::Message, PipeSpace::kMessageBytes) &&
           pipesFit(shape, PipeKind::Collective, PipeSpace::kCollectiveBytes);
  });
}

}  // namespace
}  // namespace weft::detail
