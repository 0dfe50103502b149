#pragma once

#include <cstddef>

namespace weft::cli {

/// MPI has no fixed binary interface, so the calls live in a module that is built against the installed one.
struct MpiModule {
  /// Returns the library's name and version.
  const char* (*start)();
  void (*sumFloats)(const float* in, float* out, size_t count);
  void (*stop)();
};

const MpiModule& loadMpiModule();

}  // namespace weft::cli
