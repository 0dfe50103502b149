#pragma once

#include "support/memory.hpp"

namespace weft::test {

/// Both ends of a connection in one process, on different NICs, with a source at one and a target at the other.
struct NicLoop {
  explicit NicLoop(const EndpointConfig::Ib& ib = {}, size_t bytes = 64 << 10,
                   std::array<Transport, 2> nics = {nicOfRank(0), nicOfRank(1)})
      : source(noise(bytes, 1)), target(bytes) {
    const Endpoint first = context->createEndpoint({nics[0], DeviceType::CPU, -1, ib});
    EndpointConfig::Ib other = ib;
    other.deviceIndex = -1;
    const Endpoint second = context->createEndpoint({nics[1], DeviceType::CPU, -1, other});
    client = context->connect(first, Endpoint::deserialize(second.serialize()));
    server = context->connect(second, Endpoint::deserialize(first.serialize()));
    local = context->registerMemory(source.data(), bytes, AllTransports);
    exposed = context->registerMemory(target.data(), bytes, AllTransports);
    remote = RegisteredMemory::deserialize(exposed.serialize());
  }

  /// Copies all, and checks it.
  testing::AssertionResult works() {
    client.write(remote, 0, local, 0, source.size());
    client.flush();
    return sameBytes(target, source);
  }

  Bytes source;
  Bytes target;
  std::shared_ptr<Context> context = Context::create();
  Connection client;
  Connection server;
  RegisteredMemory local;
  RegisteredMemory exposed;
  RegisteredMemory remote;
};

/// Runs `body` in a process of its own, where the NICs are set up so.
inline void runWithNics(Rdma rdma, const std::string& model, const std::function<void()>& body) {
  Environment environment;
  useNics(environment, rdma, model);
  runAlone(body);
}

}  // namespace weft::test
