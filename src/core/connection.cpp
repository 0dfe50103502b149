#include "core/state.hpp"
#include "core/transport_choice.hpp"

namespace weft {

using detail::inside;
using detail::throwInvalid;

namespace {

detail::Service& serviceOf(const Endpoint& local) {
  if (!inside(local).service) throwInvalid("the local endpoint must come from createEndpoint, not from deserialize");
  return *inside(local).service;
}

void checkAccess(const char* role, const detail::Memory& memory, uint64_t offset, uint64_t size, Transport transport) {
  if (!detail::fits(offset, size, memory.size())) {
    throwInvalid("the {} range of {} bytes at offset {} goes outside its memory of {} bytes", role, size, offset,
                 memory.size());
  }
  if ((memory.transports() & (transport | Transport::Auto)).none()) {
    throwInvalid("the {} memory is not registered for {}", role, detail::printed(transport));
  }
}

const detail::Memory& checkDestination(const detail::ConnectionState& connection, const RegisteredMemory& dst,
                                       uint64_t offset, uint64_t size) {
  connection.peer.domain().check();
  const detail::Memory& memory = inside(dst);
  if (memory.ownerProcess() != connection.remote.pidHash()) {
    throwInvalid("the destination memory does not belong to {}", connection.peer.name());
  }
  checkAccess("destination", memory, offset, size, connection.transport);
  return memory;
}

}  // namespace

detail::ConnectionState::ConnectionState(std::shared_ptr<Context> context, const Endpoint& local,
                                         const Endpoint& remote, const ConnectionRole& role)
    : context(std::move(context)),
      local(local),
      remote(remote),
      transport(chooseTransport(local, remote, role.peerName)),
      remoteRank(role.remoteRank),
      tag(role.tag),
      peer(role.domain, local.device(), role.peerName, serviceOf(local), inside(local).address.id,
           inside(remote).address),
      carrier(makeCarrier(transport, local.config(), peer)) {}

void Connection::write(const RegisteredMemory& dst, uint64_t dstOffset, const RegisteredMemory& src, uint64_t srcOffset,
                       uint64_t size) const {
  const detail::ConnectionState& state = inside(*this);
  const detail::Memory& target = checkDestination(state, dst, dstOffset, size);
  const detail::Memory& source = inside(src);
  if (source.ownerProcess() != state.local.pidHash()) throwInvalid("the source memory belongs to another process");
  checkAccess("source", source, srcOffset, size, state.transport);
  if (size == 0) return;
  if (source.data() == nullptr) throwInvalid("the source memory cannot be mapped: {}", source.whyUnmapped());
  state.carrier->write(target, dstOffset, source, srcOffset, size);
}

void Connection::updateAndSync(const RegisteredMemory& dst, uint64_t dstOffset, uint64_t* src,
                               uint64_t newValue) const {
  const detail::ConnectionState& state = inside(*this);
  const detail::Memory& target = checkDestination(state, dst, dstOffset, sizeof newValue);
  if (detail::addressOf(target.ownersAddress() + dstOffset) % sizeof newValue != 0) {
    throwInvalid("the word at offset {} is not aligned to 8 bytes", dstOffset);
  }
  if (src == nullptr) throwInvalid("the pointer to the value last sent is null");
  *src = newValue;
  state.carrier->store(target, dstOffset, newValue);
}

void Connection::flush(int64_t timeoutUsec) const {
  check();
  const std::chrono::microseconds limit(timeoutUsec);
  inside(*this).carrier->flush(detail::Deadline(timeoutUsec < 0 ? detail::kForever : detail::bounded(limit)));
}

void Connection::check() const { inside(*this).peer.domain().check(); }

Transport Connection::transport() const { return inside(*this).transport; }

Transport Connection::remoteTransport() const { return transport(); }

std::shared_ptr<Context> Connection::context() const { return inside(*this).context; }

const Device& Connection::localDevice() const { return inside(*this).local.device(); }

int Connection::getMaxWriteQueueSize() const { return inside(*this).local.maxWriteQueueSize(); }

}  // namespace weft
