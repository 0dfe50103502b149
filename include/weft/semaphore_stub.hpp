#pragma once

#include <vector>
#include <weft/connection.hpp>

namespace weft {

namespace detail {
struct StubState;
struct SemaphoreState;
}  // namespace detail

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
