#include <fstream>
#include <weft/internal/diagnosis.hpp>
#include <weft/numa.hpp>
#include <weft/utils.hpp>

#include "base/settings.hpp"
#include "net/address.hpp"
#include "platform/gpu.hpp"
#include "transport/ib/host_names.hpp"
#include "transport/ib/ib_endpoint.hpp"

namespace weft::detail {

namespace {

std::string describePort(const ib::Port& port) {
  return text("port {}, {}, GID {}, MTU {}", port.number, port.address.isEthernet != 0 ? "RoCE" : "InfiniBand",
              port.gidIndex, 128 << port.address.mtu);
}

void listNics(Inventory& inventory) {
  const std::vector<std::string> allowed = settings::kIbDisable.flag() ? std::vector<std::string>() : ibDeviceNames();
  const ib::Options options({});
  std::vector<ib::NicEntry> entries = ib::listNics();
  for (const std::string& name : allowed) {
    if (std::ranges::count(entries, name, &ib::NicEntry::name) == 0) entries.push_back({name, ""});
  }
  for (const ib::NicEntry& entry : entries) {
    const size_t index = std::ranges::find(allowed, entry.name) - allowed.begin();
    Inventory::NicItem nic{printable(entry.name), -1, index < allowed.size(), "", ""};
    std::ifstream(entry.folder + "/device/numa_node") >> nic.numaNode;
    try {
      if (nic.isAllowed) nic.port = describePort(ib::Port::open(index, entry.name, options));
    } catch (const BaseError& error) {
      nic.error = error.what();
    }
    inventory.nics.push_back(std::move(nic));
  }
  if (entries.empty()) inventory.whyNoNic = ib::verbs().problem.empty() ? "libibverbs finds none" : ib::verbs().problem;
}

void listGpus(Inventory& inventory) {
  const bool hasNic = std::ranges::any_of(inventory.nics, [](const auto& nic) { return !nic.port.empty(); });
  Gpu& gpu = requireGpu();
  for (int device = 0; device < gpu.deviceCount(); ++device) {
    const GpuProperties facts = gpu.properties(device);
    Inventory::GpuItem item{
        facts.name, toHex(facts.uuid), facts.pciAddress, getDeviceNumaNode(device), facts.sharedThroughMps, "", {}};
    if (hasNic) item.nearestNic = ib::nearestPort({DeviceType::GPU, device}, ib::Options({})).nic->name();
    for (int other = 0; other < gpu.deviceCount(); ++other) {
      if (other != device && gpu.hasPeerAccess(device, other)) item.peers.push_back(other);
    }
    inventory.gpus.push_back(std::move(item));
  }
}

std::string textWithoutPort(const Address& address) {
  const std::string whole = address.toString();
  return whole.substr(0, whole.rfind(':'));
}

std::string findChosenAddress() {
  try {
    const Address address = outwardAddress();
    return address.empty() ? "" : textWithoutPort(address);
  } catch (const Error&) {
    return "";  // The review of the settings says why.
  }
}

void listInterfaces(Inventory& inventory) {
  const std::string chosen = findChosenAddress();
  std::vector<Inventory::InterfaceItem>& interfaces = inventory.interfaces;
  for (const InterfaceAddress& each : listInterfaceAddresses()) {
    const std::string address = textWithoutPort(each.address);
    const std::string name = printable(each.name);
    auto item = std::ranges::find(interfaces, name, &Inventory::InterfaceItem::name);
    if (item == interfaces.end()) item = interfaces.insert(item, {name, each.isUp && each.hasCarrier, false, {}});
    item->addresses.push_back(printable(address));
    item->isChosen |= address == chosen;
  }
}

}  // namespace

Inventory takeInventory() {
  Inventory inventory;
  inventory.host = printable(getHostName(256, '\0'));
  try {
    listNics(inventory);
  } catch (const BaseError& error) {
    inventory.whyNoNic = error.what();
  }
  try {
    listGpus(inventory);
  } catch (const BaseError& error) {
    inventory.gpus.clear();
    inventory.whyNoGpu = error.what();
  }
  listInterfaces(inventory);
  return inventory;
}

}  // namespace weft::detail
