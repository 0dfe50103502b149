#pragma once

#include "cli/bench/rig.hpp"

namespace weft::cli {

struct Row {
  uint64_t bytes;
  Timing weft;
  std::optional<Timing> peer;
};

/// Prints each row as it comes: as a table, or as one JSON document with a row on each line.
class Report {
 public:
  Report(const BenchOptions& options, const Rig& rig);

  void add(const Row& row);
  void close(const std::optional<HostCost>& hostCost) const;

 private:
  /// Geometric, over 1K, 16K, 256K, 4M and 64M, if all of those were measured.
  std::optional<double> meanRatio() const;

  const BenchOptions& options_;
  std::string peerName_;
  std::vector<Row> rows_;
};

}  // namespace weft::cli
