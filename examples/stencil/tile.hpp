#pragma once

// Heat on a torus. Each rank has a square tile of it, and each step replaces a cell with the mean of its four
// neighbours.

#include <vector>
#include <weft/gpu_utils.hpp>

/// The rows above and below `row` lie next to it in memory.
__host__ __device__ inline float relaxed(const float* row, int column, int width) {
  const int mask = width - 1;  // Widths are powers of two.
  return 0.25F * (row[column - width] + row[column + width] + row[(column - 1) & mask] + row[(column + 1) & mask]);
}

/// The whole torus after some steps, between copies of its last and its first row.
inline std::vector<float> torusAfter(int steps, int ranks, int width) {
  const int cells = ranks * width * width;
  std::vector<float> now(cells + 2 * width);
  for (int cell = 0; cell < cells; ++cell) now[width + cell] = static_cast<float>(cell % 977);
  for (std::vector<float> next = now;; now.swap(next)) {
    std::copy_n(&now[cells], width, now.begin());
    std::copy_n(&now[width], width, &now[cells + width]);
    if (steps-- == 0) return now;
    for (int row = width; row <= cells; row += width) {
      for (int column = 0; column < width; ++column) next[row + column] = relaxed(&now[row], column, width);
    }
  }
}
