#pragma once

#include "cli/bench/ranks.hpp"
#include "cli/bench/timer.hpp"
#include "cli/common/output.hpp"

namespace weft::cli {

/// As the fields `name`_us and, on a GPU, `name`_us_without_graph.
void addTiming(Json& row, const std::string& name, const Timing& timing);

/// Prints one JSON object while it is being measured, with each row on a line of its own.
class JsonReport {
 public:
  /// The fields before the rows: `what` was called, and where.
  static Json headOf(const Json& what, const BenchOptions& options, const Placement& placement,
                     const std::string& peerName);

  void open(const Json& head);
  void add(const Json& row);
  /// With the fields of `summary` after the rows. It does not end the line.
  void close(const Json& summary = Json::object());

 private:
  bool hasRows_ = false;
};

}  // namespace weft::cli
