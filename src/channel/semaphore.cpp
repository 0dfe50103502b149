#include <weft/semaphore.hpp>

#include "core/connection_state.hpp"

namespace weft {

using detail::inside;

namespace {

Semaphore build(Communicator& communicator, const Connection& connection) {
  return communicator.buildSemaphore(connection, communicator.remoteRankOf(connection), communicator.tagOf(connection))
      .get();
}

/// `word` counts the signals that the peer's semaphore of this kind sends.
Host2DeviceSemaphoreDeviceHandle waitingSide(const Semaphore& semaphore, size_t word = detail::StubState::kHostWord) {
  auto* cell = static_cast<uint64_t*>(semaphore.localMemory().data());
  return {cell + word, cell + detail::StubState::kTakenWord, cell, inside(semaphore.connection()).peer.watch()};
}

void signalFromHost(const Semaphore& semaphore) {
  detail::SemaphoreState& state = inside(semaphore);
  inside(state.connection).enter();  // Before the lock, which the proxy needs for the requests that this waits for.
  const std::scoped_lock lock(state.hostSignalMutex);  // The counts must be stored in their order.
  inside(state.connection).start(state.signalMore(1));
  ++state.hostSignals;
}

}  // namespace

Host2HostSemaphore::Host2HostSemaphore(const Semaphore& semaphore)
    : semaphore_(semaphore), inbound_(waitingSide(semaphore)) {
  if (detail::isGpu(connection().localDevice())) {
    detail::throwInvalid("a Host2HostSemaphore needs a connection whose local device is the CPU, not {}",
                         detail::printed(connection().localDevice()));
  }
}

Host2HostSemaphore::Host2HostSemaphore(Communicator& communicator, const Connection& connection)
    : Host2HostSemaphore(build(communicator, connection)) {}

void Host2HostSemaphore::signal() const { signalFromHost(semaphore_); }

bool Host2HostSemaphore::poll() const {
  connection().check();
  return inbound_.poll();
}

void Host2HostSemaphore::wait(int64_t maxSpinCount) const {
  connection().check();
  if (inbound_.wait(maxSpinCount)) return;
  inside(connection()).peer.domain().awaitRecord();
  connection().check();
}

Host2DeviceSemaphore::Host2DeviceSemaphore(const Semaphore& semaphore)
    : semaphore_(semaphore), handle_(waitingSide(semaphore)) {}

Host2DeviceSemaphore::Host2DeviceSemaphore(Communicator& communicator, const Connection& connection)
    : Host2DeviceSemaphore(build(communicator, connection)) {}

void Host2DeviceSemaphore::signal() const { signalFromHost(semaphore_); }

Host2DeviceSemaphore::DeviceHandle Host2DeviceSemaphore::deviceHandle() const {
  DeviceHandle handle = handle_;
  // A loop over a word that lacks signals would never end.
  if (inside(semaphore_).countsInTwoWords) handle.inboundToken = nullptr;
  return handle;
}

MemoryDevice2DeviceSemaphore::MemoryDevice2DeviceSemaphore(const Semaphore& semaphore)
    : semaphore_(semaphore),
      handle_{waitingSide(semaphore, detail::StubState::kDeviceWord), inside(semaphore).outbound(),
              inside(semaphore).sentSignals()} {}

MemoryDevice2DeviceSemaphore::MemoryDevice2DeviceSemaphore(Communicator& communicator, const Connection& connection)
    : MemoryDevice2DeviceSemaphore(build(communicator, connection)) {}

}  // namespace weft
