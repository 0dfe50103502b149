#pragma once

#include <cstdint>

namespace weft::detail {

/// In the order of `WEFT_ALGORITHM`'s choices.
enum class Algorithm : uint8_t { Auto, OneShot, TwoShot, Mirror, Bulk };

/// What the choice of algorithm depends on, besides the message's size. It is the same on all ranks of an island.
struct TeamShape {
  int ranks;
  bool onGpu;
  uint32_t maxBlocks;
  Algorithm preferred;
};

struct Exchange;
struct PipeShape;

struct Plan {
  Algorithm algorithm;
  uint32_t blocks;
  uint32_t threads;
  uint32_t sliceBytes;
};

// Two blocks of either kind fit on a multiprocessor.
inline constexpr uint32_t kMaxPacketThreads = 512 + 32;
inline constexpr uint32_t kBulkThreads = 256;
/// The ranks that a thread of a small exchange deals with at once.
inline constexpr int kPacketGroup = 4;

Plan planAllReduce(const TeamShape& shape, uint64_t bytes);
Plan planExchange(const TeamShape& shape, const Exchange& exchange);
/// Whether a reduction to one rank is worth sharing among the others.
bool sharesReduction(const TeamShape& shape, uint64_t bytes);
/// Whether a warp for each lane moves the message sooner than a block.
bool isBrief(const PipeShape& pipe, uint64_t bytes);
/// Of those within an island.
PipeShape planPipes(const TeamShape& shape);

}  // namespace weft::detail
