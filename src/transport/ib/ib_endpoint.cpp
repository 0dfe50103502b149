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
  explicit RegionKeys(std::span<char> memory) : registrations(memory) {}

  bool tryStoreFromCpu(uint64_t* word, uint64_t value) const override { return slab && slab->tryStore(word, value); }

  Registrations registrations;
  std::shared_ptr<Slab> slab;  ///< Set before anybody knows the region's name.
};

Port openPort(size_t index, const Options& options) {
  return Port::open(index, rdmaTransport().nicName(index), options);
}

std::vector<Port> usablePorts(Device device, const Options& options) {
  std::vector<Port> ports;
  for (const size_t index : nicsNear(device)) {
    try {
      ports.push_back(openPort(index, options));
    } catch (const BaseError& error) {
      log(LogLevel::Debug, error.what());
    }
  }
  return ports;
}

std::vector<Port> openRails(Transport transport, Device device, const Options& options) {
  const int given = options.config.deviceIndex;
  const size_t index = given >= 0 ? given : static_cast<int>(transport) - static_cast<int>(Transport::IB0);
  std::vector<Port> rails{given < 0 && transport == Transport::Auto ? nearestPort(device, options)
                                                                    : openPort(index, options)};
  if (options.config.mode == Mode::Device) requireMlx5(rails.front());
  if (options.stripes == 1) return rails;
  for (const size_t other : nicsNear(device)) {
    if (other == rails.front().address.index || std::ssize(rails) == options.stripes) continue;
    try {
      Port port = openPort(other, options);
      if (port.address.isEthernet == rails.front().address.isEthernet) rails.push_back(std::move(port));
    } catch (const BaseError& error) {
      log(LogLevel::Info, text("a NIC takes no stripes: {}", error.what()));
    }
  }
  return rails;
}

}  // namespace

std::vector<size_t> nicsNear(Device device) {
  const std::vector<NicEntry> present = listNics();
  std::vector<std::filesystem::path> folders;
  for (const std::string& name : rdmaTransport().nicNames()) {
    const auto found = std::ranges::find(present, name, &NicEntry::name);
    folders.emplace_back(found != present.end() && isGpu(device) ? found->folder + "/device" : "");
  }
  if (!isGpu(device)) return orderByNearness(folders, "", 0);
  return orderByNearness(folders, "/sys/bus/pci/devices/" + requireGpu().properties(device.id).pciAddress, device.id);
}

Port nearestPort(Device device, const Options& options) {
  std::exception_ptr first;
  for (const size_t index : nicsNear(device)) {
    try {
      return openPort(index, options);
    } catch (const BaseError&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
  throwInvalid("there is no InfiniBand NIC: {}", rdmaTransport().describeNics());
}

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
      rails_(openRails(transport, device, Options(config))),
      usable_(transport == Transport::Auto && config.deviceIndex < 0 ? usablePorts(device, options())
                                                                     : std::vector<Port>()),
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
