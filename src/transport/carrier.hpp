#pragma once

#include "transport/memory.hpp"
#include "transport/peer.hpp"

namespace weft::detail {

/// What a transport does for one connection. Any thread may call it. Ranges have been checked, `dst` belongs to the
/// peer, and `src` to this process.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual void write(const Memory& dst, uint64_t dstOffset, const Memory& src, uint64_t srcOffset, uint64_t bytes) = 0;
  /// Stores an aligned word, which the peer sees after everything earlier.
  virtual void store(const Memory& dst, uint64_t offset, uint64_t value) = 0;
  /// Returns once everything earlier is in the peer's memory. Running out of time is a fault.
  virtual void flush(const Deadline& deadline) = 0;
};

}  // namespace weft::detail
