#pragma once

#include "cli/bench/options.hpp"

namespace weft::cli {

/// How tokens choose their experts.
enum class Popularity {
  Even,
  Skewed  ///< By Zipf's law: expert e is drawn 1 / (e + 1) as often as expert 0, so low ranks get the most.
};

inline constexpr std::array<const char*, 2> kRoutingNames{"even", "skewed"};

inline const char* nameOf(Popularity popularity) { return kRoutingNames[static_cast<size_t>(popularity)]; }

struct ExpertBenchOptions {
  static constexpr DataType kType = DataType::BFloat16;

  BenchOptions bench;          ///< Those that all benchmarks of a team have.
  std::vector<size_t> tokens;  ///< Of each rank. None takes the device's usual counts.
  size_t hidden = 7168;
  size_t choices = 8;
  size_t experts = 256;
  std::vector<Popularity> routings{Popularity::Even, Popularity::Skewed};
  int openCalls = 1;  ///< Of the buffer for packed rows.

  size_t rowBytes() const { return hidden * sizeOf(kType); }
  std::vector<size_t> tokenCounts() const {
    if (!tokens.empty()) return tokens;
    // On the CPU, 4,096 tokens would take gigabytes and most of the time.
    return bench.onGpu() ? std::vector<size_t>{1, 16, 128, 4096} : std::vector<size_t>{1, 16, 128};
  }
};

/// `weft bench experts`. `arguments` are the command's own, for the ranks that it starts.
int benchExperts(ExpertBenchOptions options, const std::vector<std::string>& arguments);

}  // namespace weft::cli
