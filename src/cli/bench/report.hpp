#pragma once

#include "cli/bench/contest.hpp"

namespace weft::cli {

/// Prints each row as it comes: as tables, or as JSON with a row on each line. That is one object for a collective,
/// and an array of them for several.
class Report {
 public:
  Report(const BenchOptions& options, const Placement& placement, const Contest& contest);

  void open(Collective collective);
  void add(const Row& row);
  void close(const std::optional<HostCost>& hostCost) const;

 private:
  void printPreamble() const;
  /// Geometric, over 1K, 16K, 256K, 4M and 64M, if all of those were measured.
  std::optional<double> meanRatio() const;

  const BenchOptions& options_;
  const Placement& placement_;
  const Contest& contest_;
  const std::string peerName_;
  size_t opened_ = 0;
  std::vector<Row> rows_;
};

}  // namespace weft::cli
