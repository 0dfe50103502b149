#pragma once

#include "cli/bench/options.hpp"

namespace weft::cli {

struct TuneOptions {
  TuneOptions();

  BenchOptions bench;
  int passes = 3;
  std::optional<std::string> output;
};

/// `weft tune`. `arguments` are the command's own, for the ranks that it starts.
int tune(const TuneOptions& options, const std::vector<std::string>& arguments);

}  // namespace weft::cli
