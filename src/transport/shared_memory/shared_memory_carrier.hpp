#pragma once

#include "transport/carrier.hpp"

namespace weft::detail {

/// Host memory of a process on this host: by plain stores where it is mapped, else by cross-memory attach where that
/// is allowed, else through the peer's service. Every operation is done when it returns.
class SharedMemoryCarrier final : public Carrier {
 public:
  explicit SharedMemoryCarrier(Peer& peer);

  void write(const Memory& dst, uint64_t dstOffset, const Memory& src, uint64_t srcOffset, uint64_t bytes) override;
  void store(const Memory& dst, uint64_t offset, uint64_t value) override;
  void flush(const Deadline& /*deadline*/) override {}

  void writeBytes(const Memory& dst, uint64_t offset, ByteView bytes);

 private:
  /// Returns how many bytes it wrote.
  size_t writeAttached(const Memory& dst, uint64_t offset, ByteView bytes);

  Peer& peer_;
  const bool mayAttach_;
};

}  // namespace weft::detail
