#pragma once

#include <unistd.h>

#include <cstdint>
#include <span>

namespace weft::detail {

inline size_t pageBytes() {
  static const size_t kBytes = sysconf(_SC_PAGESIZE);
  return kBytes;
}

inline size_t wholePages(size_t bytes) { return (bytes + pageBytes() - 1) / pageBytes() * pageBytes(); }

/// The whole pages that a range touches.
inline std::span<char> pagesAround(const void* start, size_t bytes) {
  const size_t skipped = reinterpret_cast<uintptr_t>(start) % pageBytes();
  return {const_cast<char*>(static_cast<const char*>(start)) - skipped, wholePages(bytes + skipped)};
}

}  // namespace weft::detail
