#include "transport/ib/ib_endpoint.hpp"

#include "base/log.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"
#include "transport/ib/ib_carrier.hpp"
#include "transport/ib/target.hpp"
#include "transport/ib/verbs/dynamic.hpp"
#include "transport/ib/verbs/nic.hpp"
#include "transport/ib/verbs/registration.hpp"

namespace weft::detail::ib {

namespace {

/// A region is registered by itself, unless it is a cell in a slab.
struct RegionKeys final : Region::Attachment {
  explicit RegionKeys(std::span<char> memory) : registrations(memory, Registrations::Use::Data) {}

  bool tryStoreFromCpu(uint64_t* word, uint64_t value) const override { return slab && slab->tryStore(word, value); }

  Registrations registrations;
  std::shared_ptr<Slab> slab;  ///< Set before anybody knows the region's name.
};

bool isNamed(Transport transport, const IbConfig& config) {
  return transport != Transport::Auto || config.deviceIndex >= 0;
}

std::vector<Port> openNamed(Transport transport, const NicUser& user, const Options& options) {
  const int given = options.config.deviceIndex;
  const size_t index = given >= 0 ? given : static_cast<int>(transport) - static_cast<int>(Transport::IB0);
  const Port own = Port::open(index, rdmaTransport().nicName(index), options);
  if (options.stripes.value_or(1) == 1) return {own};
  return withStripes(own, rankPorts(user, options));
}

std::vector<Port> checked(std::vector<Port> rails) {
  if (rails.front().options.config.mode == Mode::Device) requireMlx5(rails.front());
  return rails;
}

}  // namespace

MemoryKey keyFor(Region& region, const Port& port) {
  auto& keys = region.attachment<RegionKeys>();
  return keys.slab ? keys.slab->keyFor(port, region.memory().data()) : keys.registrations.keyFor(port);
}

std::vector<PortAddress> readRails(const RdmaAddress& address) {
  Reader reader(address.ports, "Endpoint");
  reader.require(address.nics <= kMaxRails);
  std::vector<PortAddress> rails;
  while (rails.size() < address.nics) {
    const PortAddress& rail = rails.emplace_back(reader.get<PortAddress>());
    reader.require(rail.mtu >= IBV_MTU_256 && rail.mtu <= IBV_MTU_4096 && rail.maxMessage > 0);
  }
  return rails;
}

IbEndpoint::IbEndpoint(Transport transport, Device device, const IbConfig& config)
    : device_(device),
      user_(NicUser::of(device)),
      usable_(isNamed(transport, config) ? std::vector<Port>() : rankPorts(user_, Options(config))),
      rails_(checked(usable_.empty() ? openNamed(transport, user_, Options(config))
                                     : withStripes(usable_.front(), usable_))),
      sinkCell_(allocateDeviceCell(device)),
      sink_(Region::open({static_cast<char*>(sinkCell_.get()), kCellBytes},
                         isGpu(device) ? GpuQueue::of(device.id) : nullptr, false)) {
  adoptCell(*sink_);
  log(LogLevel::Info,
      text("{} uses {} with GID {}", printed(device), rails_.front().describe(), rails_.front().gidIndex));
  eventReader_.emplace([this] { return readEvents(); });
}

IbEndpoint::~IbEndpoint() { sink_->close(); }

Flow IbEndpoint::readEvents() const noexcept {
  for (const Port& port : usable_.empty() ? rails_ : usable_) port.nic->events().read();
  return Flow::Asleep;
}

/// In the mode `Device` all of a pool's peers need the same NIC.
const Port& IbEndpoint::portToward(size_t rail, const PortAddress& remote) const {
  if (rails_[rail].isOnRailOf(remote) || options().config.mode == Mode::Device) return rails_[rail];
  const auto found = std::ranges::find_if(usable_, [&](const Port& port) { return port.isOnRailOf(remote); });
  return found != usable_.end() ? *found : rails_[rail];
}

RdmaAddress IbEndpoint::address() const {
  Writer ports;
  for (const Port& rail : rails_) ports.put(rail.address);
  return {sink_->name(), static_cast<uint32_t>(rails_.size()), ports.take()};
}

std::unique_ptr<Carrier> IbEndpoint::makeCarrier(Peer& peer, const RdmaAddress& remote) {
  return std::make_unique<IbCarrier>(peer, *this, remote);
}

std::shared_ptr<SetupServer> IbEndpoint::makeSetupServer(EndpointServer& server, Refusals refusals) {
  return std::make_shared<Target>(*this, server, std::move(refusals));
}

void IbEndpoint::adoptCell(Region& cell) {
  std::shared_ptr<Slab> slab = Slab::around(cell.memory().data(), options().mayUseGdrCopy);
  cell.attachment<RegionKeys>().slab = slab;
  const std::scoped_lock lock(mutex_);
  slabs_.insert(std::move(slab));
}

const DynamicTarget& IbEndpoint::dynamicTarget() {
  const std::scoped_lock lock(mutex_);
  if (!dynamicTarget_) dynamicTarget_ = DynamicTarget::of(rails_.front());
  return *dynamicTarget_;
}

}  // namespace weft::detail::ib
