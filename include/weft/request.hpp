#pragma once

#include <cstdint>
#include <weft/handle.hpp>

namespace weft {

namespace detail {
struct RequestState;
}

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

}  // namespace weft
