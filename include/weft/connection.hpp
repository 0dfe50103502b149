#pragma once

#include <cstdint>
#include <memory>
#include <vector>
#include <weft/device_type.hpp>
#include <weft/registered_memory.hpp>
#include <weft/request.hpp>
#include <weft/segment.hpp>

namespace weft {

class Context;

namespace detail {
class ConnectionState;
}

/// One-sided operations on a peer's memory, which take effect there in the order of their calls. They may return before
/// they are complete; until then, leave their local bytes alone. Any thread may use a connection. After a fault, its
/// operations throw that fault.
class WEFT_API Connection : public detail::Handle<detail::ConnectionState> {
 public:
  using Handle::Handle;

  /// Copies from this process's `src` to the peer's `dst`.
  void write(const RegisteredMemory& dst, uint64_t dstOffset, const RegisteredMemory& src, uint64_t srcOffset,
             uint64_t size) const;
  /// Any number of segments as one request. Where they overlap in `dst`, the later one wins.
  Request write(const RegisteredMemory& dst, const RegisteredMemory& src, const std::vector<Segment>& segments) const;
  /// Copies from the peer's `src` to this process's `dst`.
  Request read(const RegisteredMemory& dst, uint64_t dstOffset, const RegisteredMemory& src, uint64_t srcOffset,
               uint64_t size) const;
  Request read(const RegisteredMemory& dst, const RegisteredMemory& src, const std::vector<Segment>& segments) const;

  /// These change an aligned 8-byte word of the peer, atomically with those of other connections and with the atomics
  /// of the device that holds it. A NIC's atomics are atomic only with others that come through the same NIC.
  AtomicRequest fetchAdd(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t value) const;
  AtomicRequest compareAndSwap(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t expected,
                               uint64_t desired) const;

  /// Sets `*src` and an aligned 8-byte word of the peer to `newValue`. The peer sees it after every earlier write.
  void updateAndSync(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t* src, uint64_t newValue) const;
  /// Returns once earlier operations are complete. -1 sets no time limit; a lost peer still ends it.
  void flush(int64_t timeoutUsec = -1) const;

  Transport transport() const;
  Transport remoteTransport() const;
  std::shared_ptr<Context> context() const;
  const Device& localDevice() const;
  int getMaxWriteQueueSize() const;

  /// Throws the first fault, if there is one. This is how the host learns why a kernel's wait returned false.
  void check() const;
  /// From any thread: makes it a fault, which ends every wait at both ends, and on the rest of its communicator.
  void abort() const;
};

}  // namespace weft
