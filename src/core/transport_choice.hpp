#pragma once

// The only place that knows which transports there are.

#include <weft/endpoint.hpp>

#include "transport/carrier.hpp"

namespace weft::detail {

/// Throws unless an endpoint can use `transport` in this process.
void requireTransport(Transport transport);
/// Both ends come to the same answer. Throws if no transport joins them.
Transport chooseTransport(const Endpoint& local, const Endpoint& remote, const std::string& peerName);
std::unique_ptr<Carrier> makeCarrier(Transport transport, Device device, Peer& peer);

}  // namespace weft::detail
