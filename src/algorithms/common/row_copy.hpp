#pragma once

#include <weft/device/team/local_kernel.hpp>

#include "algorithms/common/launch.hpp"

namespace weft::detail {

/// A copy within a rank, between packed rows and rows that lie apart and in another order.
struct Rows {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr bool kMayOverlap = true;
  /// A block copies this many pieces of rows at a time, each up to that long.
  static constexpr uint32_t kRowPieces = 8;
  static constexpr uint64_t kRowPieceBytes = 2 * kMoveUnitBytes;

  char* to;
  const char* from;
  uint64_t bytes;  ///< Of each.
  uint64_t stride;
  const uint32_t* places;  ///< For each packed row, in the device's memory. Null if there is only one.
  uint32_t count;
  bool packs;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const LocalKernel localKernel(team, call, LocalKernel::loadEpoch(team, call));
    const uint64_t piecesInRow = divideUp(bytes, uint64_t{kRowPieceBytes});
    const uint64_t pieces = localKernel.isHealthy() ? piecesInRow * count : 0;
    for (uint64_t first = Block::index() * kRowPieces; first < pieces; first += Block::count() * kRowPieces) {
      makeMoves<Toward::Output>(smaller<uint64_t>(pieces - first, kRowPieces), [&](uint32_t index) {
        const uint64_t row = (first + index) / piecesInRow;
        const uint64_t at = (first + index) % piecesInRow * kRowPieceBytes;
        const uint64_t packed = row * bytes + at;
        const uint64_t apart = (places != nullptr ? places[row] * stride : 0) + at;
        return Move{to + (packs ? packed : apart), from + (packs ? apart : packed),
                    static_cast<uint32_t>(smaller<uint64_t>(bytes - at, kRowPieceBytes))};
      });
    }
    return localKernel.end(localKernel.isHealthy(), [] {});
  }
};

#if !WEFT_COMPILES_KERNELS

inline void copyRows(Launcher& launcher, const CheckedCall& call, const Rows& rows) {
  const uint64_t passes = divideUp<uint64_t>(divideUp(rows.bytes, Rows::kRowPieceBytes) * rows.count, Rows::kRowPieces);
  const auto blocks =
      static_cast<uint32_t>(std::clamp<uint64_t>(passes, 1, mostLocalBlocks(launcher.shape(), call.overlap)));
  launchCopying(launcher, call, {.blocks = blocks, .threads = Rows::kThreads, .beginsEpoch = false}, rows);
}

#endif

}  // namespace weft::detail
