#include "core/connection_state.hpp"

namespace weft {

namespace {

detail::RequestState& inside(const Request& request) { return *stateOf(request, "Request"); }

}  // namespace

bool Request::poll() const {
  detail::RequestState& state = inside(*this);
  if (!state.complete && state.connection->isComplete(state.ticket)) state.complete = true;
  return state.complete;
}

void Request::wait(int64_t timeoutUsec) const {
  detail::RequestState& state = inside(*this);
  if (state.complete) return;
  const std::chrono::microseconds limit(timeoutUsec);
  state.connection->await(state.ticket,
                          detail::Deadline(timeoutUsec < 0 ? state.connection->timeout() : detail::bounded(limit)));
  state.complete = true;
}

uint64_t AtomicRequest::get(int64_t timeoutUsec) const {
  wait(timeoutUsec);
  return *inside(*this).result;
}

}  // namespace weft
