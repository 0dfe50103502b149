#include <bit>
#include <mscclpp.hpp>

#include "frontends/mscclpp/bridge.hpp"

namespace mscclpp::inline v0_1 {

namespace {

/// A bridge for the length of one call, which owns nothing.
BootstrapBridge bridgeTo(BaseBootstrap* bootstrap) { return BootstrapBridge({std::shared_ptr<void>(), bootstrap}); }

}  // namespace

std::unique_ptr<UniqueId> getUniqueId() {
  return std::make_unique<UniqueId>(std::bit_cast<UniqueId>(weft::TcpBootstrap::createUniqueId()));
}

void BaseBootstrap::send(const std::vector<char>& data, int peer, int tag) { bridgeTo(this).send(data, peer, tag); }

void BaseBootstrap::recv(std::vector<char>& data, int peer, int tag) { bridgeTo(this).recv(data, peer, tag); }

Bootstrap::Bootstrap(int rank, int nRanks) : core_(rank, nRanks) {}

UniqueId Bootstrap::createUniqueId() { return uniqueId_ = *mscclpp::getUniqueId(); }

void Bootstrap::initialize(UniqueId uniqueId) {
  core_.initialize(std::bit_cast<weft::UniqueId>(uniqueId));
  uniqueId_ = uniqueId;
}

void Bootstrap::initialize(const std::string& ipPort) { core_.initialize(ipPort); }

int Bootstrap::getRank() { return core_.getRank(); }

int Bootstrap::getNranks() { return core_.getNranks(); }

void Bootstrap::send(void* data, int size, int peer, int tag) { core_.send(data, size, peer, tag); }

void Bootstrap::recv(void* data, int size, int peer, int tag) { core_.recv(data, size, peer, tag); }

void Bootstrap::allGather(void* allData, int size) { core_.allGather(allData, size); }

void Bootstrap::barrier() { core_.barrier(); }

}  // namespace mscclpp::inline v0_1
