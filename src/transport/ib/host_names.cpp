#include "transport/ib/host_names.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <weft/utils.hpp>

#include "base/errors.hpp"
#include "base/name_filter.hpp"
#include "base/nccl_settings.hpp"
#include "platform/device.hpp"
#include "transport/ib/ib_endpoint.hpp"

namespace weft {

using detail::throwInvalid;

namespace {

std::vector<std::string> parseNames(const std::string& list) {
  std::vector<std::string> names;
  std::istringstream words(list + ",");
  for (std::string word; std::getline(words, word, ',');) {
    const std::string_view name = detail::trimmed(word);
    if (name.empty()) detail::settings::kHcaDevices.reject("a comma-separated list of NICs, such as mlx5_0,mlx5_1");
    names.emplace_back(name);
  }
  return names;
}

bool allowsAPort(const detail::NameFilter& filter, const std::string& nic) {
  if (filter.allows(nic, 1)) return true;
  if (!filter.namesPortOf(nic)) return false;
  try {
    const int ports = detail::ib::Nic::open(nic)->limits().phys_port_cnt;
    for (int port = 2; port <= ports; ++port) {
      if (filter.allows(nic, port)) return true;
    }
    return false;
  } catch (const BaseError&) {
    return false;  // A NIC that cannot be opened has no port to offer.
  }
}

}  // namespace

std::vector<std::string> detail::ibDeviceNames() {
  if (const std::string list = settings::kHcaDevices.string(); !list.empty()) return parseNames(list);
  std::vector<std::string> names;
  const NameFilter filter(ncclNicChoice());
  for (const ib::NicEntry& nic : ib::listNics()) {
    if (allowsAPort(filter, nic.name)) names.push_back(nic.name);
  }
  return names;
}

std::string detail::ibDeviceName(size_t index) {
  const std::vector<std::string> names = ibDeviceNames();
  if (index >= names.size()) throwInvalid("there is no InfiniBand NIC for IB{}: {}", index, describeIbDevices());
  return names[index];
}

std::string detail::describeIbDevices() {
  std::string list;
  for (const std::string& name : ibDeviceNames()) list += (list.empty() ? "" : ", ") + printable(name);
  if (!settings::kHcaDevices.string().empty()) return "WEFT_HCA_DEVICES lists " + list;
  if (!ncclNicChoice().empty() && !ib::listNics().empty())
    return "NCCL_IB_HCA allows " + (list.empty() ? "none" : list);
  if (!list.empty()) return "this host has " + list;
  const std::string& problem = ib::verbs().problem;
  return text("this host has none that can be used ({}). The transports Ethernet and Auto need none",
              problem.empty() ? "load its driver, and give a container /dev/infiniband" : problem);
}

std::string getHostName(int maxlen, char delim) {
  if (maxlen < 1) throwInvalid("a host's name needs room for at least 1 byte, not {}", maxlen);
  std::array<char, 256> whole{};
  detail::checkSystem(gethostname(whole.data(), whole.size() - 1), "read this host's name");
  const std::string name = whole.data();
  return name.substr(0, std::min<size_t>(name.find(delim), maxlen - 1));
}

int getIBDeviceCount() { return static_cast<int>(detail::ibDeviceNames().size()); }

std::string getIBDeviceName(Transport transport) {
  if (!AllIBTransports.has(transport)) {
    throwInvalid("{} is not an InfiniBand transport", detail::printed(transport));
  }
  return detail::ibDeviceName(static_cast<int>(transport) - static_cast<int>(Transport::IB0));
}

Transport getIBTransportNearest(Device device) {
  const detail::ib::Port port = detail::ib::nearestPort(detail::resolve(device), detail::ib::Options({}));
  return getIBTransportByDeviceName(detail::ibDeviceName(port.address.index));
}

Transport getIBTransportByDeviceName(const std::string& name) {
  const std::vector<std::string> names = detail::ibDeviceNames();
  const size_t index = std::ranges::find(names, name) - names.begin();
  if (index == names.size()) {
    throwInvalid("there is no InfiniBand NIC \"{}\": {}", detail::printable(name), detail::describeIbDevices());
  }
  if (index >= AllIBTransports.count()) {
    throwInvalid("{} is NIC {}, but the transports end at IB7; list it earlier in WEFT_HCA_DEVICES",
                 detail::printable(name), index);
  }
  return static_cast<Transport>(static_cast<size_t>(Transport::IB0) + index);
}

}  // namespace weft
