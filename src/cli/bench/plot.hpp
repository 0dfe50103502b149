#pragma once

#include "cli/bench/benchmark.hpp"

namespace weft::cli {

struct Plot {
  struct Panel {
    std::string title;
    std::vector<Row> rows;  ///< At least one, and each size is the same multiple of the one before.
    std::optional<double> meanRatio;
  };

  std::vector<std::string> caption;
  std::string peer;  ///< Empty if there is none.
  std::vector<Panel> panels;
};

/// Each panel has times by size, on logarithmic axes, and below them the ratios.
std::string drawSvg(const Plot& plot);

}  // namespace weft::cli
