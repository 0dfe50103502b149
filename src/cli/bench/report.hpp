#pragma once

#include "cli/bench/contest.hpp"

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

/// Lines that name the data and the hardware, and say what the ranks share.
std::vector<std::string> describeSetting(const BenchOptions& options, const Placement& placement);

/// Prints each row as it comes: as tables, or as JSON with a row on each line. That is one object for a collective,
/// and an array of them for several.
class Report {
 public:
  Report(const BenchOptions& options, const Placement& placement, const Contest& contest);

  void open(Collective collective);
  void add(const Row& row);
  void close(const std::optional<HostCost>& hostCost);
  /// Of all that has been added.
  Plot plot() const;

 private:
  std::vector<std::string> caption(std::string_view unit) const;
  /// Of the collective that is open.
  const std::vector<Row>& rows() const { return panels_.back().rows; }
  void printPreamble() const;
  /// Geometric, over 1K, 16K, 256K, 4M and 64M, if all of those were measured.
  std::optional<double> meanRatio() const;

  const BenchOptions& options_;
  const Placement& placement_;
  const Contest& contest_;
  const std::string peerName_;
  std::vector<Plot::Panel> panels_;
};

}  // namespace weft::cli
