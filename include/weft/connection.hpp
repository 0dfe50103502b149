#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>
#include <weft/device_type.hpp>
#include <weft/handle.hpp>
#include <weft/transport.hpp>

namespace weft {

class Context;

namespace detail {
class Memory;
struct RequestState;
class ConnectionState;
struct StubState;
struct SemaphoreState;
}  // namespace detail

/// Memory that peers may reach for as long as its owner holds a copy of this handle. The handle does not own it.
/// Dropping the last copy waits for this process's own operations that still read or write it.
class WEFT_API RegisteredMemory : public detail::Handle<const detail::Memory> {
 public:
  using Handle::Handle;

  /// The memory's address in this process, or null if it cannot be mapped here.
  void* data() const;
  /// Its address in the process that registered it.
  void* originalDataPtr() const;
  size_t size() const;
  TransportFlags transports() const;

  std::vector<char> serialize() const;
  /// Maps the memory where that is possible; GPU memory is mapped for the current device.
  static RegisteredMemory deserialize(const std::vector<char>& data);
};

/// An operation on a connection. It is complete when it and all before it have taken effect, at both ends. Dropping the
/// handle does not cancel it.
class WEFT_API Request : public detail::Handle<detail::RequestState> {
 public:
  using Handle::Handle;

  /// Whether it is complete. Throws the connection's fault, if that came first.
  bool poll() const;
  /// Running out of time is a fault of the connection. -1 takes `WEFT_TIMEOUT`.
  void wait(int64_t timeoutUsec = -1) const;
};

class WEFT_API AtomicRequest : public Request {
 public:
  using Request::Request;

  /// Waits, and returns what the word held before.
  uint64_t get(int64_t timeoutUsec = -1) const;
};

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

/// One side's counter of a semaphore, in the memory of the connection's device.
class WEFT_API SemaphoreStub : public detail::Handle<const detail::StubState> {
 public:
  using Handle::Handle;
  SemaphoreStub(const Connection& connection);

  const RegisteredMemory& memory() const;

  std::vector<char> serialize() const;
  static SemaphoreStub deserialize(const std::vector<char>& data);
};

/// Both sides' counters. The classes of <weft/semaphore.hpp> signal and wait on it.
class WEFT_API Semaphore : public detail::Handle<detail::SemaphoreState> {
 public:
  using Handle::Handle;
  Semaphore(const SemaphoreStub& local, const SemaphoreStub& remote);

  Connection& connection() const;
  const RegisteredMemory& localMemory() const;
  const RegisteredMemory& remoteMemory() const;
};

}  // namespace weft
