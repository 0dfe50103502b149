#include "base/log.hpp"
#include "base/settings.hpp"
#include "core/state.hpp"
#include "core/transport_choice.hpp"
#include "platform/identity.hpp"

namespace weft {

Context::Context() : service_(detail::Service::shared()) {}

std::shared_ptr<Context> Context::create() {
  detail::configureLog();
  return std::shared_ptr<Context>(new Context);
}

RegisteredMemory Context::registerMemory(void* ptr, size_t size, TransportFlags transports) {
  return RegisteredMemory(std::make_shared<detail::Memory>(service_, ptr, size, transports));
}

Endpoint Context::createEndpoint(EndpointConfig config) {
  detail::requireTransport(config.transport);
  if (config.maxWriteQueueSize == 0 || config.maxWriteQueueSize < -1) {
    detail::throwInvalid("maxWriteQueueSize must be positive or -1, not {}", config.maxWriteQueueSize);
  }
  // SharedMemory moves only host memory, so there the default device means the CPU on any host.
  if (config.transport == Transport::SharedMemory && detail::isGpu(config.device)) {
    if (config.device.id != -1) detail::throwInvalid("a GPU cannot use SharedMemory; connect with CudaIpc or Auto");
    config.device = DeviceType::CPU;
  }
  config.device = detail::resolve(config.device);

  auto state = std::make_shared<detail::EndpointState>();
  state->config = config;
  state->host = detail::hostHash();
  state->process = detail::processHash();
  state->address = {service_->address(), service_->openEndpoint()};
  state->service = service_;
  return Endpoint(std::move(state));
}

Connection Context::connect(const Endpoint& local, const Endpoint& remote) {
  // A fault's text travels to the other end, so the names must make sense there too.
  const auto name = [](const Endpoint& endpoint) {
    return "endpoint " + detail::toHex(std::span(detail::inside(endpoint).address.id).first(3));
  };
  const detail::FaultDomain::Options options{name(local), detail::settings::kTimeout.seconds(), {}};
  const detail::ConnectionRole role{std::make_shared<detail::FaultDomain>(options), "the peer at " + name(remote)};
  return Connection(std::make_shared<detail::ConnectionState>(shared_from_this(), local, remote, role));
}

}  // namespace weft
