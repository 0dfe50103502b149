#include <weft/internal/diagnosis.hpp>
#include <weft/numa.hpp>
#include <weft/utils.hpp>

#include "net/address.hpp"
#include "platform/cpu_limits.hpp"
#include "platform/gpu.hpp"
#include "transport/rdma.hpp"

namespace weft::detail {

namespace {

void listNics(Inventory& inventory) {
  for (const RdmaTransport::NicStatus& nic : rdmaTransport().inspectNics(inventory.whyNoNic)) {
    inventory.nics.push_back({nic.name, nic.numaNode, nic.isAllowed, nic.port, nic.error});
  }
}

void listGpus(Inventory& inventory) {
  const bool hasNic = std::ranges::any_of(inventory.nics, [](const auto& nic) { return !nic.port.empty(); });
  const RdmaTransport& rdma = rdmaTransport();
  Gpu& gpu = requireGpu();
  for (int device = 0; device < gpu.deviceCount(); ++device) {
    const GpuProperties facts = gpu.properties(device);
    Inventory::GpuItem item{
        facts.name, toHex(facts.uuid), facts.pciAddress, getDeviceNumaNode(device), facts.sharedThroughMps, "", {}};
    if (hasNic) item.nearestNic = printable(rdma.nicName(rdma.nearestNic({DeviceType::GPU, device}, {})));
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

std::vector<NicChoice> explainNics(Device device) {
  std::vector<NicChoice> choices;
  for (const NicReport& nic : rdmaTransport().explainNicChoice(device)) {
    choices.push_back({nic.name, nic.isChosen, nic.gigabits, nic.usesGpuDirect, nic.why, nic.advice});
  }
  // A mode that the NIC lacks shows only here, and would leave a team on TCP.
  if (!choices.empty() && choices.front().isChosen) rdmaTransport().openEndpoint(Transport::Auto, device, {});
  return choices;
}

std::optional<double> findCoreQuota() {
  const std::vector<CpuQuota> quotas = readCpuQuotas();
  return quotas.empty() ? std::nullopt : std::optional(quotas.front().cores);
}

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
