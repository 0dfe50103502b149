#pragma once

#include "cli/bench/options.hpp"

namespace weft::cli {

struct NormBenchOptions {
  static constexpr DataType kType = DataType::BFloat16;

  BenchOptions bench;  ///< Those that all benchmarks of a team have.
  std::vector<size_t> tokens{1, 4, 16, 64, 1024};
  size_t hidden = 4096;

  size_t rowBytes() const { return hidden * sizeOf(kType); }
};

/// `weft bench rms-norm`. `arguments` are the command's own, for the ranks that it starts.
int benchNorm(NormBenchOptions options, const std::vector<std::string>& arguments);

}  // namespace weft::cli
