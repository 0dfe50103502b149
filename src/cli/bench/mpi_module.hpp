#pragma once

#include "cli/bench/call.hpp"

namespace weft::cli {

/// MPI has no fixed binary interface, so the calls live in a module that is built against the installed one.
struct MpiModule {
  /// MPI counts in an int. Longer calls are made in pieces, which those with a part for each rank cannot be.
  static constexpr size_t kLargestCount = size_t{1} << 30;

  struct World {
    const char* library;  ///< With its version.
    int rank;
    int size;
  };

  World (*start)();
  /// On floats. A broadcast is in place, on the output.
  void (*run)(const Call& call);
  void (*stop)();
};

}  // namespace weft::cli
