#include "base/log.hpp"
#include "base/settings.hpp"
#include "core/connection_state.hpp"

namespace weft {

using detail::inside;

Context::Context() : service_(detail::Service::shared()) {}

std::shared_ptr<Context> Context::create() {
  detail::configureLog();
  return std::shared_ptr<Context>(new Context);
}

RegisteredMemory Context::registerMemory(void* ptr, size_t size, TransportFlags transports) {
  return RegisteredMemory(std::make_shared<detail::Memory>(service_.shared(), ptr, size, transports));
}

Endpoint Context::createEndpoint(EndpointConfig config) {
  service_.requireOwn();
  return detail::makeEndpoint(config, detail::Reach::AnyHost);
}

Connection Context::connect(const Endpoint& local, const Endpoint& remote) {
  service_.requireOwn();
  // A fault's text travels to the other end, so the names must make sense there too.
  const auto name = [](const Endpoint& endpoint) {
    return "endpoint " + detail::toHex(std::span(inside(endpoint).address.id).first(3));
  };
  const detail::FaultDomain::Options options{name(local), detail::settings::kTimeout.seconds(), {}};
  const detail::ConnectionRole role{std::make_shared<detail::FaultDomain>(options), "the peer at " + name(remote)};
  return Connection(std::make_shared<detail::ConnectionState>(shared_from_this(), local, remote, role));
}

RegisteredMemory detail::readMemory(ByteView sealed, Device device) {
  return RegisteredMemory(std::make_shared<Memory>(sealed, device));
}

void* RegisteredMemory::data() const { return inside(*this).data(); }

void* RegisteredMemory::originalDataPtr() const { return inside(*this).ownersAddress(); }

size_t RegisteredMemory::size() const { return inside(*this).size(); }

TransportFlags RegisteredMemory::transports() const { return inside(*this).transports(); }

std::vector<char> RegisteredMemory::serialize() const { return inside(*this).serialize(); }

RegisteredMemory RegisteredMemory::deserialize(const std::vector<char>& data) {
  RegisteredMemory memory = detail::readMemory(data, DeviceType::GPU);
  // Another GPU's memory in this process needs a grant. That may wait for kernels, so a proxy must not be the one to
  // ask.
  if (const detail::Memory& read = detail::inside(memory); read.onGpu() && read.data() != nullptr) {
    read.isAddressableBy({DeviceType::GPU, detail::requireGpu().currentDevice()});
  }
  return memory;
}

}  // namespace weft
