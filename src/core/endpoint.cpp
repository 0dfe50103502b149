#include "core/state.hpp"

namespace weft {

using detail::inside;

const EndpointConfig& Endpoint::config() const { return inside(*this).config; }

Transport Endpoint::transport() const { return config().transport; }

const Device& Endpoint::device() const { return config().device; }

uint64_t Endpoint::hostHash() const { return inside(*this).host; }

uint64_t Endpoint::pidHash() const { return inside(*this).process; }

int Endpoint::maxWriteQueueSize() const { return config().maxWriteQueueSize; }

std::vector<char> Endpoint::serialize() const {
  const detail::EndpointState& state = inside(*this);
  detail::Writer body;
  body.put(state.config).put(state.host).put(state.process).put(state.address);
  return seal(detail::Descriptor::Endpoint, body.take());
}

Endpoint Endpoint::deserialize(const std::vector<char>& data) {
  detail::Reader body = unseal(detail::Descriptor::Endpoint, data);
  auto state = std::make_shared<detail::EndpointState>();
  state->config = body.get<EndpointConfig>();
  state->host = body.get<uint64_t>();
  state->process = body.get<uint64_t>();
  state->address = body.get<detail::EndpointAddress>();
  const EndpointConfig& config = state->config;
  body.require(config.transport > Transport::Unknown && config.transport < Transport::NumTransports &&
               (config.device.type == DeviceType::CPU || config.device.type == DeviceType::GPU));
  return Endpoint(std::move(state));
}

}  // namespace weft
