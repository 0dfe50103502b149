#pragma once

#include <cstdint>
#include <memory>
#include <weft/device_type.hpp>
#include <weft/registered_memory.hpp>

namespace weft {

class Context;

namespace detail {
struct ConnectionState;
}

/// One-sided writes to a peer's memory. Any thread may use it. After a fault, its operations throw that fault.
class WEFT_API Connection : public detail::Handle<detail::ConnectionState> {
 public:
  using Handle::Handle;

  /// Copies from this process's `src` to the peer's `dst`. May return before the copy is done.
  void write(const RegisteredMemory& dst, uint64_t dstOffset, const RegisteredMemory& src, uint64_t srcOffset,
             uint64_t size) const;
  /// Sets `*src` and an aligned 8-byte word of the peer to `newValue`. The peer sees it after every earlier write.
  void updateAndSync(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t* src, uint64_t newValue) const;
  /// Returns once earlier operations are in the peer's memory. -1 sets no time limit; a lost peer still ends it.
  void flush(int64_t timeoutUsec = -1) const;

  Transport transport() const;
  Transport remoteTransport() const;
  std::shared_ptr<Context> context() const;
  const Device& localDevice() const;
  int getMaxWriteQueueSize() const;

  /// Throws the first fault, if there is one. This is how the host learns why a kernel's wait returned false.
  void check() const;
};

}  // namespace weft
