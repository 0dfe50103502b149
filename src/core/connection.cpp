#include "core/connection_state.hpp"
#include "core/transport_choice.hpp"

namespace weft {

using detail::inside;
using detail::Operation;
using detail::Ticket;
using detail::Verb;

namespace {

Ticket transfer(detail::ConnectionState& connection, Verb verb, const RegisteredMemory& dst,
                const RegisteredMemory& src, std::span<const Segment> segments) {
  connection.enter();
  const bool writes = verb == Verb::Write;
  Operation operation{verb, &inside(writes ? dst : src), &inside(writes ? src : dst), segments};
  connection.validate(operation);

  const auto isEmpty = [](const Segment& segment) { return segment.size == 0; };
  std::vector<Segment> filled;
  if (std::ranges::any_of(segments, isEmpty)) {
    std::ranges::remove_copy_if(segments, std::back_inserter(filled), isEmpty);
    operation.segments = filled;
  }
  return operation.segments.empty() ? connection.carrier().latest() : connection.start(operation);
}

Operation onWord(detail::ConnectionState& connection, Verb verb, const RegisteredMemory& dst, uint64_t offset,
                 uint64_t value) {
  connection.enter();
  Operation operation{.verb = verb, .remote = &inside(dst), .offset = offset, .value = value};
  connection.validate(operation);
  return operation;
}

std::shared_ptr<detail::RequestState> track(const Connection& connection, Ticket ticket,
                                            std::shared_ptr<uint64_t> result = nullptr) {
  return std::allocate_shared<detail::RequestState>(detail::RecyclingAllocator<detail::RequestState>(),
                                                    stateOf(connection, "Connection"), ticket, std::move(result));
}

AtomicRequest startAtomic(const Connection& connection, Operation operation) {
  operation.result = std::make_shared<uint64_t>();
  return AtomicRequest(track(connection, inside(connection).start(operation), operation.result));
}

}  // namespace

bool Request::poll() const {
  detail::RequestState& state = *stateOf(*this, "Request");
  if (!state.complete && state.connection->isComplete(state.ticket)) state.complete = true;
  return state.complete;
}

void Request::wait(int64_t timeoutUsec) const {
  detail::RequestState& state = *stateOf(*this, "Request");
  if (state.complete) return;
  const std::chrono::microseconds limit(timeoutUsec);
  state.connection->await(state.ticket,
                          detail::Deadline(timeoutUsec < 0 ? state.connection->timeout() : detail::bounded(limit)));
  state.complete = true;
}

uint64_t AtomicRequest::get(int64_t timeoutUsec) const {
  wait(timeoutUsec);
  return *stateOf(*this, "Request")->result;
}

void Connection::write(const RegisteredMemory& dst, uint64_t dstOffset, const RegisteredMemory& src, uint64_t srcOffset,
                       uint64_t size) const {
  transfer(inside(*this), Verb::Write, dst, src, std::array{Segment{dstOffset, srcOffset, size}});
}

Request Connection::write(const RegisteredMemory& dst, const RegisteredMemory& src,
                          const std::vector<Segment>& segments) const {
  return Request(track(*this, transfer(inside(*this), Verb::Write, dst, src, segments)));
}

Request Connection::read(const RegisteredMemory& dst, uint64_t dstOffset, const RegisteredMemory& src,
                         uint64_t srcOffset, uint64_t size) const {
  return read(dst, src, {{dstOffset, srcOffset, size}});
}

Request Connection::read(const RegisteredMemory& dst, const RegisteredMemory& src,
                         const std::vector<Segment>& segments) const {
  return Request(track(*this, transfer(inside(*this), Verb::Read, dst, src, segments)));
}

AtomicRequest Connection::fetchAdd(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t value) const {
  return startAtomic(*this, onWord(inside(*this), Verb::FetchAdd, dst, dstOffset, value));
}

AtomicRequest Connection::compareAndSwap(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t expected,
                                         uint64_t desired) const {
  Operation operation = onWord(inside(*this), Verb::CompareSwap, dst, dstOffset, desired);
  operation.expected = expected;
  return startAtomic(*this, std::move(operation));
}

void Connection::updateAndSync(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t* src,
                               uint64_t newValue) const {
  const Operation operation = onWord(inside(*this), Verb::Store, dst, dstOffset, newValue);
  if (src == nullptr) detail::throwInvalid("the pointer to the value last sent is null");
  *src = newValue;
  inside(*this).start(operation);
}

void Connection::flush(int64_t timeoutUsec) const {
  detail::ConnectionState& state = inside(*this);
  const auto limit = timeoutUsec < 0 ? detail::kForever : detail::bounded(std::chrono::microseconds(timeoutUsec));
  const detail::Deadline deadline(limit);
  state.enter(limit);
  state.await(state.carrier().latest(), deadline);
}

void Connection::check() const { inside(*this).check(); }

void Connection::abort() const { inside(*this).peer.domain().abort("a connection"); }

Transport Connection::transport() const { return inside(*this).transport; }

Transport Connection::remoteTransport() const { return transportOfPeer(transport(), inside(*this).remote); }

std::shared_ptr<Context> Connection::context() const { return inside(*this).context; }

const Device& Connection::localDevice() const { return inside(*this).local.device(); }

int Connection::getMaxWriteQueueSize() const { return inside(*this).local.maxWriteQueueSize(); }

}  // namespace weft
