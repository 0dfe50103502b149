#include "algorithms/choice/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <weft/device/team/moves.hpp>

#include "algorithms/device/work.hpp"

namespace weft::detail {

namespace {

constexpr uint64_t kKiB = 1024;

/// The largest message for each algorithm, for teams of up to `ranks`. The rest is bulk.
///
/// Each limit keeps a rank's traffic, flags included, within 2 MiB or 1.15 times the least possible, so that what is
/// fastest for ranks on one GPU does not flood the links between several.
struct Row {
  bool onGpu;
  int ranks;
  uint64_t oneShot = 0;
  uint64_t twoShot = 0;
  uint64_t mirror = 0;
};

constexpr std::array kTable{
    Row{.onGpu = true, .ranks = 2, .oneShot = 1000 * kKiB},
    Row{.onGpu = true, .ranks = 4, .oneShot = 128 * kKiB, .twoShot = 640 * kKiB},
    Row{.onGpu = true, .ranks = 8, .oneShot = 32 * kKiB, .twoShot = 320 * kKiB},
    Row{.onGpu = true, .ranks = 16, .oneShot = 8 * kKiB, .twoShot = 128 * kKiB},
    Row{.onGpu = false, .ranks = 2, .mirror = 4 * kKiB},
    Row{.onGpu = false, .ranks = 16, .mirror = 8 * kKiB},
};

uint64_t wordsIn(uint64_t bytes) { return divideUp<uint64_t>(bytes, sizeof(uint2)); }

Algorithm choose(const TeamShape& shape, uint64_t bytes) {
  if (carries(shape.preferred, shape, bytes)) return shape.preferred;
  for (const TuningRow& tuned : shape.tuned) {
    if (bytes > tuned.bytes) continue;
    // Barriers are empty all-reduces, which are not measured.
    if (bytes > 0 && carries(tuned.algorithm, shape, bytes)) return tuned.algorithm;
    break;
  }
  const Row& row = *std::ranges::find_if(
      kTable, [&](const Row& each) { return each.onGpu == shape.onGpu && shape.ranks <= each.ranks; });
  if (bytes <= row.oneShot) return Algorithm::OneShot;
  if (bytes <= row.twoShot) return Algorithm::TwoShot;
  return bytes <= row.mirror ? Algorithm::Mirror : Algorithm::Bulk;
}

/// Spreads the words thinly, since many narrow blocks start and finish sooner than a few wide ones.
Plan planPackets(Algorithm algorithm, const TeamShape& shape, uint64_t words) {
  constexpr uint64_t kFewestMovers = 128;
  constexpr uint64_t kMostMovers = kMaxPacketThreads - kWarpLanes;
  const uint64_t blocks = std::clamp<uint64_t>(divideUp(words, kFewestMovers), 1, shape.maxBlocks);
  const uint64_t warps = divideUp<uint64_t>(divideUp(words, blocks), kWarpLanes);
  const uint64_t movers = std::clamp<uint64_t>(warps * kWarpLanes, kWarpLanes, kMostMovers);
  return {algorithm, static_cast<uint32_t>(blocks), static_cast<uint32_t>(movers + kWarpLanes), 0};
}

/// Cuts the message into equal tiles, so that all blocks and ranks have the same work in every round.
Plan planBulk(const TeamShape& shape, uint64_t bytes) {
  constexpr uint64_t kSliceUnit = 512;
  constexpr uint64_t kShortestSlice = kBulkThreads * 16;
  const uint64_t ranks = shape.ranks;
  // Larger tiles need fewer barriers, and smaller ones stay in cache.
  const uint64_t tileBytes = shape.onGpu ? 128 * kKiB : 256 * kKiB;

  const uint64_t blocks = std::clamp<uint64_t>(bytes / (ranks * kShortestSlice), 1, shape.maxBlocks);
  // A block moves this much of a slice at a time, and a part of it takes as long as the whole.
  constexpr uint64_t kPass = 4 * kShortestSlice;
  const uint64_t wanted = std::max(tileBytes / ranks / kPass * kPass, kPass);
  const auto sliceOf = [&](uint64_t count, uint64_t longest, uint64_t room) {
    const uint64_t units = divideUp(bytes, count * ranks * kSliceUnit);
    const uint64_t rounds = divideUp(units, std::min(longest, room / count) / kSliceUnit);
    return static_cast<uint32_t>(divideUp(units, rounds) * kSliceUnit);
  };
  const uint32_t slice = sliceOf(blocks, wanted, Scratch::regionBytes(shape.ranks));
  // A block without a tile would not check the call.
  const uint64_t busy = std::min(blocks, divideUp(bytes, slice * ranks));
  return {Algorithm::Bulk, static_cast<uint32_t>(busy), kBulkThreads, slice,
          sliceOf(busy, shape.onGpu ? 2 * kPass : wanted, Scratch::kResultRegionBytes)};
}

/// What a block stages in one round. Long tiles need fewer barriers, and short ones stay in a GPU's cache.
uint64_t tileBytesFor(const TeamShape& shape, const Exchange& exchange, uint64_t blocks) {
  constexpr uint64_t kLong = 112 * kKiB;
  const bool fitsOneRound = exchange.longest * exchange.places(shape.ranks) <= blocks * kLong;
  const bool isRelayedBroadcast = exchange.isShared && exchange.sender != Exchange::kEveryone && shape.ranks > 2;
  // More than two ranks drop from the cache what they have reduced, and a pair with one receiver stages half as much.
  const bool sparesCache = exchange.reduces && (shape.ranks > 2 || exchange.hasOneReceiver);
  return !shape.onGpu || fitsOneRound || isRelayedBroadcast || sparesCache ? kLong : kLong / 2;
}

/// The same as `planBulk`, for an exchange.
Plan planSlices(const TeamShape& shape, const Exchange& exchange) {
  constexpr uint64_t kSliceUnit = 512;
  const uint64_t places = exchange.places(shape.ranks);
  const uint64_t shortest = std::max<uint64_t>(16 * kKiB / shape.ranks, 2 * kKiB);
  const uint64_t blocks = std::clamp<uint64_t>(exchange.longest / shortest, 1, shape.maxBlocks);
  const uint64_t room = std::min(tileBytesFor(shape, exchange, blocks), Scratch::kExchangeBytes / blocks) / places;
  const uint64_t longest = (room < kMoveUnitBytes ? room : room / kMoveUnitBytes * kMoveUnitBytes) / kSliceUnit;
  const uint64_t units = std::max<uint64_t>(divideUp(exchange.longest, blocks * kSliceUnit), 1);
  const uint64_t slice = std::min(units, longest) * kSliceUnit;
  const uint64_t busy = std::clamp<uint64_t>(divideUp(exchange.longest, slice), 1, blocks);
  return {Algorithm::Bulk, static_cast<uint32_t>(busy), kBulkThreads, static_cast<uint32_t>(slice)};
}

}  // namespace

bool carries(Algorithm algorithm, const TeamShape& shape, uint64_t bytes) {
  const uint64_t ranks = shape.ranks;
  switch (algorithm) {
    case Algorithm::OneShot:
      return wordsIn(bytes) * ranks <= Scratch::kPackets;
    case Algorithm::TwoShot:
      return 2 * divideUp(wordsIn(bytes), ranks) * ranks <= Scratch::kPackets;
    case Algorithm::Mirror:
      return !shape.onGpu && bytes <= Scratch::kMirrorBytes;
    case Algorithm::Bulk:
      return bytes > 0;
    case Algorithm::Auto:
      break;
  }
  return false;
}

Plan planExchange(const TeamShape& shape, const Exchange& exchange) {
  if (exchange.collector != Exchange::kEveryone) return planSlices(shape, exchange);
  const uint64_t items = wordsIn(exchange.longest) * divideUp(shape.ranks, kPacketGroup);
  // A thread's items take a trip to memory each, and a barrier costs about as much as three.
  const bool isSmall = shape.onGpu && items <= 2 * uint64_t{kMaxPacketThreads - kWarpLanes} * shape.maxBlocks;
  const bool wantsPackets = shape.preferred == Algorithm::OneShot || (isSmall && shape.preferred != Algorithm::Bulk);
  if (wantsPackets && carries(Algorithm::OneShot, shape, exchange.longest)) {
    return shape.onGpu ? planPackets(Algorithm::OneShot, shape, items) : Plan{Algorithm::OneShot, 1, 1, 0};
  }
  Plan plan = planSlices(shape, exchange);
  const bool isOneShortSlice = exchange.longest <= std::min<uint64_t>(plan.sliceBytes, 16 * kKiB);
  if (!shape.onGpu && isOneShortSlice && shape.preferred != Algorithm::Bulk) plan.algorithm = Algorithm::Mirror;
  return plan;
}

bool sharesReduction(const TeamShape& shape, uint64_t bytes) {
  const uint64_t most = shape.onGpu ? 4096 * kKiB / shape.ranks : 128 * kKiB;
  return shape.ranks > 2 && bytes > most && shape.preferred != Algorithm::OneShot;
}

bool isBrief(const PipeShape& pipe, uint64_t bytes) { return bytes <= pipe.lanes * 16 * kKiB; }

PipeShape planPipes(const TeamShape& shape, PipeKind kind) {
  constexpr uint64_t kChunk = 64 * kKiB;
  constexpr uint64_t kBufferedMessage = 512 * kKiB;  // NCCL buffers eight of these.
  const bool buffers = kind == PipeKind::Message;
  const uint32_t lanes = std::min({shape.maxBlocks, shape.maxLanes, kMaxPipeLanes});
  const uint64_t room =
      (buffers ? Scratch::kMessagePipeBytes : Scratch::kCollectivePipeBytes) / std::max(shape.ranks - 1, 1) / lanes;

  // No longer than they need be, so that they stay in the cache. A GPU holds on to the last chunk that it has received.
  const uint64_t forMessages = (shape.onGpu ? 16 : 8) * kBufferedMessage / lanes;
  const uint64_t ring = std::bit_ceil(buffers ? forMessages : (shape.onGpu ? 2 : 16) * kChunk);
  const uint64_t slots = std::max<uint64_t>(std::bit_floor(std::min(room, ring) / kChunk), PipeHead::kLabels);
  const uint64_t most = room / slots;
  const bool isWholeKiB = most >= kKiB && most < kMoveUnitBytes;  // Then a chunk is whole units.
  const uint64_t slotBytes = isWholeKiB ? most / kKiB * kKiB : std::min(std::bit_floor(most), ring / slots);
  return {.slotBytes = static_cast<uint32_t>(slotBytes),
          .laneBytes = static_cast<uint32_t>(buffers ? std::min(slotBytes, 8 * kKiB) : 8 * kKiB),
          .lanes = static_cast<uint16_t>(lanes),
          .slots = static_cast<uint8_t>(slots),
          .chunkSlots = static_cast<uint8_t>(std::min(kChunk / slotBytes, slots / 2))};
}

Plan planAllReduce(const TeamShape& shape, uint64_t bytes) {
  const Algorithm algorithm = choose(shape, bytes);
  if (algorithm == Algorithm::Bulk) return planBulk(shape, bytes);
  if (!shape.onGpu) return {algorithm, 1, 1, 0};
  const uint64_t words = wordsIn(bytes);
  return planPackets(algorithm, shape,
                     algorithm == Algorithm::OneShot ? words : divideUp<uint64_t>(words, shape.ranks));
}

}  // namespace weft::detail
