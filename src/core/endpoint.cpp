#include "base/settings.hpp"
#include "core/state.hpp"
#include "core/transport_choice.hpp"
#include "platform/identity.hpp"
#include "transport/tcp/responder.hpp"

namespace weft {

using detail::inside;

namespace detail {

namespace {

/// Where an endpoint takes TCP links, with port 0; empty if it needs none. RDMA is set up over them.
Address chooseInterface(Transport transport, Reach reach) {
  if (transport == Transport::CudaIpc || transport == Transport::SharedMemory) return {};
  if (transport != Transport::Ethernet) return reach == Reach::AnyHost ? outwardAddress() : Address();
  if (reach == Reach::ThisHost && settings::kSocketInterface.string().empty()) return Address::loopback();
  const Address address = outwardAddress();
  if (address.empty()) throwInvalid("the transport Ethernet is not available: no network interface is up");
  return address;
}

}  // namespace

Endpoint makeEndpoint(EndpointConfig config, Reach reach) {
  requireTransport(config.transport);
  if (config.maxWriteQueueSize == 0 || config.maxWriteQueueSize < -1) {
    throwInvalid("maxWriteQueueSize must be positive or -1, not {}", config.maxWriteQueueSize);
  }
  // SharedMemory moves only host memory, so there the default device means the CPU on any host.
  if (config.transport == Transport::SharedMemory && isGpu(config.device)) {
    if (config.device.id != -1) throwInvalid("a GPU cannot use SharedMemory; connect with CudaIpc or Auto");
    config.device = DeviceType::CPU;
  }
  config.device = resolve(config.device);

  const std::shared_ptr<EndpointServer> server = EndpointServer::shared();
  auto state = std::make_shared<EndpointState>();
  state->config = config;
  state->host = hostHash();
  state->process = processHash();
  const Address interface = chooseInterface(config.transport, reach);
  state->address.service = server->service().address();
  if (!interface.empty()) state->address.tcp = server->service().listenOn(interface);
  state->rdma = openRdmaEndpoint(config, reach);
  EndpointServer::MakeSetupServer makeSetupServer;
  if (state->rdma) {
    state->rdmaAddress = state->rdma->address();
    makeSetupServer = std::bind_front(&RdmaEndpoint::makeSetupServer, state->rdma.get(), std::ref(*server));
  }
  state->address.id = server->openEndpoint(std::make_unique<Responders>(), makeSetupServer);
  state->server = server;
  return Endpoint(std::move(state));
}

}  // namespace detail

const EndpointConfig& Endpoint::config() const { return inside(*this).config; }

Transport Endpoint::transport() const { return config().transport; }

const Device& Endpoint::device() const { return config().device; }

uint64_t Endpoint::hostHash() const { return inside(*this).host; }

uint64_t Endpoint::pidHash() const { return inside(*this).process; }

int Endpoint::maxWriteQueueSize() const { return config().maxWriteQueueSize; }

std::vector<char> Endpoint::serialize() const {
  const detail::EndpointState& state = inside(*this);
  detail::Writer body;
  body.put(state.config).put(state.host).put(state.process).put(state.address.service).put(state.address.id);
  state.address.tcp.write(body);
  body.put(state.rdmaAddress.sink).put(state.rdmaAddress.nics).putRaw(state.rdmaAddress.ports);
  return seal(detail::Descriptor::Endpoint, body.take());
}

Endpoint Endpoint::deserialize(const std::vector<char>& data) {
  detail::Reader body = unseal(detail::Descriptor::Endpoint, data);
  auto state = std::make_shared<detail::EndpointState>();
  state->config = body.get<EndpointConfig>();
  state->host = body.get<uint64_t>();
  state->process = body.get<uint64_t>();
  state->address = {body.get<detail::ServiceAddress>(), body.get<detail::Token>(), detail::Address::read(body)};
  state->rdmaAddress = {body.get<detail::Token>(), body.get<uint32_t>(), {body.rest().begin(), body.rest().end()}};
  detail::rdmaTransport().validate(state->rdmaAddress);
  const EndpointConfig& config = state->config;
  body.require(config.transport > Transport::Unknown && config.transport < Transport::NumTransports &&
               (config.device.type == DeviceType::CPU || config.device.type == DeviceType::GPU));
  return Endpoint(std::move(state));
}

}  // namespace weft
