#pragma once

// How a grid shares rows. The kernels take their threads as a template argument, so that a test can run their blocks
// and warps on CPU threads.

#include <weft/device/team/block.hpp>
#include <weft/experts.hpp>

namespace weft::detail::experts {

inline constexpr uint32_t kBlockThreads = 512;

/// Whole warps of a GPU, or a CPU thread as a warp of one lane.
struct DeviceThreads {
  static constexpr uint32_t kLanes = WEFT_ON_GPU ? kWarpLanes : 1;
  static constexpr uint32_t kWarps = WEFT_ON_GPU ? kBlockThreads / kWarpLanes : 1;  ///< Of a block.

  WEFT_DEVICE_INLINE static uint32_t block() { return Block::index(); }
  WEFT_DEVICE_INLINE static uint32_t blocks() { return Block::count(); }
  WEFT_DEVICE_INLINE static uint32_t thread() { return Block::threads().first; }
  WEFT_DEVICE_INLINE static bool allInBlock(bool holds) { return Block::all(holds); }

  WEFT_DEVICE_INLINE static void joinWarp() { joinLanes(kAllLanes); }
  WEFT_DEVICE_INLINE static LaneMask vote(bool yes) { return voteOfLanes(WEFT_ON_GPU ? kAllLanes : 1, yes); }
  WEFT_DEVICE_INLINE static uint32_t fromLane(uint32_t value, uint32_t lane) {
    return valueOfLane(kAllLanes, value, lane);
  }
};

/// The rows that a warp reads or writes for one token, each with a number. Two may be biases, or one a staged row.
struct RowList {
  char* rows[ExpertOptions::kMostChoices + 2];
  uint32_t words[ExpertOptions::kMostChoices + 2];
};

/// A block's shared memory, as one of its warps sees it.
struct SharedMemory {
  static constexpr uint32_t kWords = 2048;

  RowList& list;
  uint32_t* words;  ///< Of the whole block.
};

/// Divides numbers below 2^31 with one multiplication. A GPU's own division takes some twenty instructions.
struct Divisor {
  static Divisor of(uint32_t value) {
    uint32_t shift = 31;
    while ((uint64_t{1} << (shift - 31)) < value) ++shift;
    return {static_cast<uint32_t>(divideUp(uint64_t{1} << shift, uint64_t{value})), shift};
  }
  WEFT_DEVICE_INLINE uint32_t quotientOf(uint32_t number) const {
    return static_cast<uint32_t>(uint64_t{number} * multiplier >> shift);
  }

  uint32_t multiplier;
  uint32_t shift;
};

/// Rows that are cut into pieces for warps.
struct Pieces {
  struct Piece {
    WEFT_DEVICE_INLINE bool isEmpty() const { return begin >= end; }

    uint32_t row;
    uint32_t begin;
    uint32_t end;
  };

  /// Rows are halved, at multiples of `kUnit`, for as long as there is a warp for each piece.
  template <uint32_t kUnit>
  WEFT_DEVICE_INLINE static Pieces of(uint32_t rows, uint32_t length, uint32_t warps) {
    uint32_t halvings = rows > 0 && rows < warps ? Lanes::highest(warps) - Lanes::highest(rows) : 0;
    if (halvings > 0 && rows << halvings > warps) --halvings;
    halvings = smaller(halvings, Lanes::highest(2 * divideUp(length, kUnit) - 1));
    return {rows << halvings, halvings, roundUp(((length - 1) >> halvings) + 1, kUnit), length};
  }

  /// Those past the last are empty.
  WEFT_DEVICE_INLINE Piece operator[](uint32_t index) const {
    const uint32_t begin = (index & ((1U << halvings) - 1)) * size;
    return {index >> halvings, begin, index < count ? smaller(begin + size, length) : 0};
  }

  uint32_t count;
  uint32_t halvings;
  uint32_t size;
  uint32_t length;  ///< Of a row.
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
  WEFT_DEVICE_INLINE uint32_t warps() const { return Threads::kWarps * blocks_; }
  WEFT_DEVICE_INLINE bool isFirst() const { return block_ == 0 && Threads::thread() == 0; }

  /// One thread visits each index. The last warps come first, since the first have the most rows.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEach(uint32_t count, Visit visit) const {
    WEFT_NO_UNROLL
    for (uint32_t index = (warps() - 1 - warp()) * kLanes + lane(); index < count; index += warps() * kLanes) {
      visit(index);
    }
  }

  /// One warp does.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEachByWarp(uint32_t count, Visit visit) const {
    WEFT_NO_UNROLL
    for (uint32_t index = warps() - 1 - warp(); index < count; index += warps()) visit(index);
  }

  /// A warp gets `visit(row, begin, end)` for each piece of `count` rows.
  template <uint32_t kUnit, class Visit>
  WEFT_DEVICE_INLINE void forEachPiece(uint32_t count, uint32_t length, bool mayCut, Visit visit) const {
    const Pieces pieces = Pieces::of<kUnit>(count, length, mayCut ? warps() : 1);
    WEFT_NO_UNROLL
    for (uint32_t index = warp(); index < pieces.count; index += warps()) {
      if (const Pieces::Piece piece = pieces[index]; !piece.isEmpty()) visit(piece.row, piece.begin, piece.end);
    }
  }

  WEFT_DEVICE_INLINE static LaneMask lanesBefore() { return (LaneMask{1} << lane()) - 1; }

  /// For a warp. The sum of `value` over the lanes up to this one.
  WEFT_DEVICE_INLINE static uint32_t scan(uint32_t value) {
    WEFT_UNROLL
    for (uint32_t step = 1; step < kLanes; step *= 2) {
      const uint32_t before = Threads::fromLane(value, (lane() - step) % kLanes);
      if (lane() >= step) value += before;
    }
    return value;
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
      if (chosen) take(first + lane(), found + Lanes::countBits(votes & lanesBefore()));
      found += Lanes::countBits(votes);
    }
    Threads::joinWarp();
    return found;
  }

 private:
  WEFT_DEVICE_INLINE BlockGroup(uint32_t block, uint32_t blocks) : block_(block), blocks_(blocks) {}

  uint32_t block_;
  uint32_t blocks_;
};

}  // namespace weft::detail::experts
