#pragma once

// What the public handles of the core point to.

#include <weft/core.hpp>
#include <weft/semaphore_device.hpp>

#include "transport/rdma.hpp"

namespace weft::detail {

struct EndpointState {
  EndpointState() = default;
  ~EndpointState() {
    if (server) server->closeEndpoint(address.id);
  }
  EndpointState(const EndpointState&) = delete;
  EndpointState& operator=(const EndpointState&) = delete;

  EndpointConfig config;
  uint64_t host = 0;
  uint64_t process = 0;
  EndpointAddress address{};
  RdmaAddress rdmaAddress;
  std::shared_ptr<EndpointServer> server;  ///< Only the owner has one.
  std::shared_ptr<RdmaEndpoint> rdma;      ///< The same, if it has a NIC.
};

struct StubState {
  // The words that count the signals from the peer's host, those from its device, and those that were taken.
  static constexpr size_t kHostWord = 0;
  static constexpr size_t kDeviceWord = 1;
  static constexpr size_t kTakenWord = 16;
  /// Where its `SentSignals` begin.
  static constexpr size_t kSentWord = 24;

  RegisteredMemory memory;
  std::optional<Connection> connection;  ///< Only the owner has these two.
  std::shared_ptr<void> cell;
};

struct SemaphoreState {
  /// The peer's count that the connection's device raises. Throws if it cannot reach that.
  uint64_t* outbound();
  /// Null if the device can add to that count atomically.
  SentSignals* sentSignals() const;
  /// Raises the host's count of signals from `hostSignals`.
  Operation signalMore(uint64_t count) const;

  Connection connection;
  SemaphoreStub local;
  SemaphoreStub remote;

  std::mutex hostSignalMutex;
  uint64_t hostSignals = 0;
  std::atomic<bool> countsInTwoWords = false;  ///< Some of the peer's signals may bypass its proxy.

  std::mutex poisonEntryMutex;
  std::shared_ptr<void> poisonEntry;
};

inline const EndpointState& inside(const Endpoint& handle) { return *stateOf(handle, "Endpoint"); }
inline const Memory& inside(const RegisteredMemory& handle) { return *stateOf(handle, "RegisteredMemory"); }
inline const StubState& inside(const SemaphoreStub& handle) { return *stateOf(handle, "SemaphoreStub"); }
inline SemaphoreState& inside(const Semaphore& handle) { return *stateOf(handle, "Semaphore"); }

/// Such a transport never maps the peer's memory.
inline bool crossesHosts(Transport transport) { return isRdma(transport) || transport == Transport::Ethernet; }

/// Where an endpoint's peers may be. It listens on no interface that they cannot need.
enum class Reach { ThisHost, AnyHost };
Endpoint makeEndpoint(EndpointConfig config, Reach reach);

// The forms of `deserialize` that map GPU memory for a given device, instead of the current one.
RegisteredMemory readMemory(ByteView sealed, Device device);
SemaphoreStub readStub(ByteView sealed, Device device);

/// A communicator whose connections belong to `domain`.
Communicator makeCommunicator(std::shared_ptr<Bootstrap> bootstrap, std::shared_ptr<FaultDomain> domain);

}  // namespace weft::detail
