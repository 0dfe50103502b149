#pragma once

#include <weft/device/team/local_kernel.hpp>
#include <weft/device/team/moves.hpp>

#include "algorithms/device/work.hpp"

namespace weft::detail {

/// A block copies this many pieces of rows at a time, each up to that long.
inline constexpr uint32_t kRowPieces = 8;
inline constexpr uint64_t kRowPieceBytes = 2 * kMoveUnitBytes;

WEFT_DEVICE_INLINE bool copyRows(const TeamView& team, const Call& call, const Rows& rows) {
  const LocalKernel localKernel(team, call, LocalKernel::look(team, call));
  const uint64_t piecesInRow = divideUp(rows.bytes, uint64_t{kRowPieceBytes});
  const uint64_t pieces = localKernel.isHealthy() ? piecesInRow * rows.count : 0;
  for (uint64_t first = Block::index() * kRowPieces; first < pieces; first += Block::count() * kRowPieces) {
    makeMoves<Toward::Output>(smaller<uint64_t>(pieces - first, kRowPieces), [&](uint32_t index) {
      const uint64_t row = (first + index) / piecesInRow;
      const uint64_t at = (first + index) % piecesInRow * kRowPieceBytes;
      const uint64_t packed = row * rows.bytes + at;
      const uint64_t apart = (rows.places != nullptr ? rows.places[row] * rows.stride : 0) + at;
      return Move{rows.to + (rows.packs ? packed : apart), rows.from + (rows.packs ? apart : packed),
                  static_cast<uint32_t>(smaller<uint64_t>(rows.bytes - at, kRowPieceBytes))};
    });
  }
  return localKernel.end(localKernel.isHealthy(), [] {});
}

}  // namespace weft::detail
