#pragma once

// The only place that knows which transports there are.

#include "core/state.hpp"

namespace weft::detail {

/// Throws unless an endpoint can use `transport` in this process. That of a NIC is left to `openRdmaEndpoint`.
void requireTransport(Transport transport);
/// The NICs of an endpoint with a resolved device; null if it needs none, or if it is `Auto` and can do without.
std::shared_ptr<RdmaEndpoint> openRdmaEndpoint(const EndpointConfig& config, Reach reach);
/// What two endpoints take if both are `Auto`. `IB0` stands for any NIC.
struct AutoChoice {
  Transport transport;
  std::string_view reason;
  bool wastesNic = false;  ///< One of them has a NIC open, and it goes unused.
};
AutoChoice chooseForAuto(const Endpoint& local, const Endpoint& remote);
/// Both ends come to the same answer, but that each names its own NIC. Throws if no transport joins them.
Transport chooseTransport(const Endpoint& local, const Endpoint& remote, const std::string& peerName);
/// What the other end has chosen, where this one has chosen `ours`.
Transport transportOfPeer(Transport ours, const Endpoint& remote);
std::unique_ptr<Carrier> makeCarrier(Transport transport, const Endpoint& local, const Endpoint& remote, Peer& peer,
                                     bool isOnlyForPipes);

}  // namespace weft::detail
