#pragma once

#include <cstdint>
#include <weft/internal/tuning.hpp>

namespace weft::detail {

/// What the choice of algorithm depends on, besides the message's size. It is the same on all ranks of an island.
struct TeamShape {
  int ranks;
  bool onGpu;
  uint32_t maxBlocks;
  Algorithm preferred;
  /// A saved table's rows for this device and number of ranks, by size.
  std::vector<TuningRow> tuned = {};
  /// The most blocks of a send or a receive, which waits for its peer with all of them.
  uint32_t maxLanes = UINT32_MAX;
};

struct Exchange;
struct PipeShape;
enum class PipeKind : uint8_t;

struct Plan {
  Algorithm algorithm;
  uint32_t blocks;
  uint32_t threads;
  uint32_t sliceBytes;
  uint32_t directSliceBytes = 0;  ///< In its place, if an all-reduce can read the peers' inputs.
};

/// Whether the scratch has room for such an all-reduce. If so, it has for all smaller ones but the empty one.
bool carries(Algorithm algorithm, const TeamShape& shape, uint64_t bytes);
Plan planAllReduce(const TeamShape& shape, uint64_t bytes);
Plan planExchange(const TeamShape& shape, const Exchange& exchange);
/// Whether a reduction to one rank is worth sharing among the others.
bool sharesReduction(const TeamShape& shape, uint64_t bytes);
/// Whether a warp for each lane moves the message sooner than a block.
bool isBrief(const PipeShape& pipe, uint64_t bytes);
/// Of those within an island.
PipeShape planPipes(const TeamShape& shape, PipeKind kind);

}  // namespace weft::detail
