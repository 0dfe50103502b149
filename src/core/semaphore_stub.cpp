#include "core/connection_state.hpp"
#include "platform/cells.hpp"

namespace weft {

using detail::inside;

namespace {

std::shared_ptr<const detail::StubState> makeStub(const Connection& connection) {
  connection.check();
  auto stub = std::make_shared<detail::StubState>();
  stub->connection = connection;
  stub->cell = detail::allocateDeviceCell(connection.localDevice());
  stub->memory = connection.context()->registerMemory(stub->cell.get(), detail::kCellBytes, connection.transport());
  detail::Region& region = inside(stub->memory).ownRegion();
  region.forgiveLateSignals();
  if (inside(connection).carrier().hasRdma()) inside(inside(connection).local).rdma->adoptCell(region);
  return stub;
}

}  // namespace

SemaphoreStub detail::readStub(ByteView sealed, Device device) {
  Reader body = unseal(Descriptor::SemaphoreStub, sealed);
  auto stub = std::make_shared<StubState>();
  stub->memory = readMemory(body.rest(), device);
  body.require(stub->memory.size() == kCellBytes);
  return SemaphoreStub(std::move(stub));
}

uint64_t* detail::SemaphoreState::outbound() {
  const Peer& peer = inside(connection).peer;
  const Memory& cell = inside(remote.memory());
  char* counts = cell.addressFor(connection.localDevice(), text("the semaphore of {}", peer.name()));
  uint64_t* counter = reinterpret_cast<uint64_t*>(counts) + StubState::kDeviceWord;
  const std::scoped_lock lock(poisonEntryMutex);
  if (poisonEntry) return counter;
  SentSignals* sent = sentSignals();
  poisonEntry = sent != nullptr ? peer.member().addToPoisonList(&sent->total, inside(local).cell)
                                : peer.member().addToPoisonList(counter, cell.mapping());
  return counter;
}

detail::SentSignals* detail::SemaphoreState::sentSignals() const {
  if (inside(remote.memory()).hasAtomicsFor(connection.localDevice())) return nullptr;
  return reinterpret_cast<SentSignals*>(static_cast<uint64_t*>(local.memory().data()) + StubState::kSentWord);
}

detail::Operation detail::SemaphoreState::signalMore(uint64_t count) const {
  return {.verb = Verb::Store,
          .remote = &inside(remote.memory()),
          .value = hostSignals + count,
          .expected = hostSignals,
          .isSignal = true};
}

SemaphoreStub::SemaphoreStub(const Connection& connection) : Handle(makeStub(connection)) {}

const RegisteredMemory& SemaphoreStub::memory() const { return inside(*this).memory; }

std::vector<char> SemaphoreStub::serialize() const {
  return detail::seal(detail::Descriptor::SemaphoreStub, memory().serialize());
}

SemaphoreStub SemaphoreStub::deserialize(const std::vector<char>& data) {
  return detail::readStub(data, DeviceType::GPU);
}

Semaphore::Semaphore(const SemaphoreStub& local, const SemaphoreStub& remote)
    : Handle(std::make_shared<detail::SemaphoreState>()) {
  const std::optional<Connection>& connection = inside(local).connection;
  if (!connection) detail::throwInvalid("the local stub must be made from a connection, not by deserialize");
  if (inside(remote.memory()).ownerProcess() != inside(*connection).remote.pidHash()) {
    detail::throwInvalid("the remote stub does not belong to {}", inside(*connection).peer.name());
  }
  detail::SemaphoreState& state = inside(*this);
  state.connection = *connection;
  state.local = local;
  state.remote = remote;
  inside(*connection).validate(state.signalMore(0));
}

Connection& Semaphore::connection() const { return inside(*this).connection; }

const RegisteredMemory& Semaphore::localMemory() const { return inside(*this).local.memory(); }

const RegisteredMemory& Semaphore::remoteMemory() const { return inside(*this).remote.memory(); }

}  // namespace weft
