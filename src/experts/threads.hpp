#pragma once

// How a grid shares rows. The kernels take their threads as a template argument, so that a test can run their blocks
// and warps on CPU threads.

#include <weft/device/team/block.hpp>
#include <weft/experts.hpp>

namespace weft::detail::experts {

/// Whole warps of a GPU, or a CPU thread as a warp of one lane.
struct DeviceThreads {
  static constexpr uint32_t kLanes = WEFT_ON_GPU ? kWarpLanes : 1;

  WEFT_DEVICE_INLINE static uint32_t block() { return Block::index(); }
  WEFT_DEVICE_INLINE static uint32_t blocks() { return Block::count(); }
  WEFT_DEVICE_INLINE static uint32_t thread() { return Block::threads().first; }
  WEFT_DEVICE_INLINE static uint32_t threads() { return Block::threads().step; }
  WEFT_DEVICE_INLINE static bool allInBlock(bool holds) { return Block::all(holds); }

  WEFT_DEVICE_INLINE static void joinWarp() { joinLanes(kAllLanes); }
  WEFT_DEVICE_INLINE static LaneMask vote(bool yes) { return voteOfLanes(WEFT_ON_GPU ? kAllLanes : 1, yes); }
  WEFT_DEVICE_INLINE static float fromLane(float value, uint32_t lane) { return valueOfLane(kAllLanes, value, lane); }
};

inline constexpr uint32_t kBlockThreads = 512;

/// The rows that a warp reads or writes for one token, each with a number. Two may be biases, or one a staged row.
struct RowList {
  char* rows[ExpertOptions::kMostChoices + 2];
  uint32_t words[ExpertOptions::kMostChoices + 2];
};

/// The blocks that share some work: all of the grid, or one alone.
template <class Threads>
class BlockGroup {
 public:
  static constexpr uint32_t kLanes = Threads::kLanes;

  WEFT_DEVICE_INLINE static BlockGroup grid() { return {Threads::block(), Threads::blocks()}; }
  WEFT_DEVICE_INLINE static BlockGroup block() { return {0, 1}; }

  WEFT_DEVICE_INLINE static uint32_t lane() { return Threads::thread() % kLanes; }
  /// Neighbours are in different blocks, so that little work spreads over many multiprocessors.
  WEFT_DEVICE_INLINE uint32_t warp() const { return Threads::thread() / kLanes * blocks_ + block_; }
  WEFT_DEVICE_INLINE uint32_t warps() const { return Threads::threads() / kLanes * blocks_; }
  WEFT_DEVICE_INLINE bool isFirst() const { return block_ == 0 && Threads::thread() == 0; }

  /// One thread visits each index.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEach(uint32_t count, Visit visit) const {
    WEFT_NO_UNROLL
    for (uint32_t index = block_ * Threads::threads() + Threads::thread(); index < count;
         index += blocks_ * Threads::threads()) {
      visit(index);
    }
  }

  /// One warp does, from the last on, since the first have the most rows.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEachByWarp(uint32_t count, Visit visit) const {
    WEFT_NO_UNROLL
    for (uint32_t index = warps() - 1 - warp(); index < count; index += warps()) visit(index);
  }

  /// A warp gets `visit(row, begin, end)` for each piece of `count` rows. Where there are few rows, they are cut at
  /// multiples of `unit`.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEachPiece(uint32_t count, uint32_t length, uint32_t unit, Visit visit) const {
    if (count == 0) return;
    const uint32_t piece = roundUp(divideUp(length, divideUp(2 * warps() - 1, count)), unit);
    const uint32_t pieces = divideUp(length, piece);
    WEFT_NO_UNROLL
    for (uint32_t item = warp(); item < count * pieces; item += warps()) {
      const uint32_t begin = item % pieces * piece;
      visit(item / pieces, begin, smaller(begin + piece, length));
    }
  }

  /// For a warp. Calls `take(index, position)` for each index that `isChosen`, where the position counts the chosen
  /// ones before it, and returns their number. The lanes then see what `take` wrote.
  template <class IsChosen, class Take>
  WEFT_DEVICE_INLINE static uint32_t select(uint32_t count, IsChosen isChosen, Take take) {
    Threads::joinWarp();  // Lanes may still be reading what the last call has listed.
    uint32_t found = 0;
    WEFT_NO_UNROLL
    for (uint32_t first = 0; first < count; first += kLanes) {
      const bool chosen = first + lane() < count && isChosen(first + lane());
      const LaneMask votes = Threads::vote(chosen);
      if (chosen) take(first + lane(), found + Lanes::countBits(votes & ((LaneMask{1} << lane()) - 1)));
      found += Lanes::countBits(votes);
    }
    Threads::joinWarp();
    return found;
  }

  /// For a warp.
  WEFT_DEVICE_INLINE static void copy(char* to, const char* from, uint32_t bytes) {
    weft::copy(to, from, bytes, lane(), kLanes);
  }
  /// What a warp's `copy` has under way at once.
  static constexpr uint32_t kCopyUnit = 64 * kLanes;

 private:
  WEFT_DEVICE_INLINE BlockGroup(uint32_t block, uint32_t blocks) : block_(block), blocks_(blocks) {}

  uint32_t block_;
  uint32_t blocks_;
};

/// The sum of `value(0)` to `value(count - 1)`. Its loads do not wait for each other, as those of a scan would.
template <class Value>
WEFT_DEVICE_INLINE uint64_t sumOf(uint32_t count, Value value) {
  uint64_t sum = 0;
  for (uint32_t index = 0; index < count; ++index) sum += value(index);
  return sum;
}

}  // namespace weft::detail::experts
