#include <fstream>

#include "base/name_filter.hpp"
#include "base/nccl_settings.hpp"
#include "transport/ib/ib_endpoint.hpp"
#include "transport/ib/nic_report.hpp"

namespace weft::detail::ib {

namespace {

std::vector<std::string> parseNames(const std::string& list) {
  std::vector<std::string> names;
  std::istringstream words(list + ",");
  for (std::string word; std::getline(words, word, ',');) {
    const std::string_view name = trimmed(word);
    if (name.empty()) settings::kHcaDevices.reject("a comma-separated list of NICs, such as mlx5_0,mlx5_1");
    names.emplace_back(name);
  }
  return names;
}

bool allowsAPort(const NameFilter& filter, const std::string& nic) {
  if (filter.allows(nic, 1)) return true;
  if (!filter.namesPortOf(nic)) return false;
  try {
    const int ports = Nic::open(nic)->limits().phys_port_cnt;
    for (int port = 2; port <= ports; ++port) {
      if (filter.allows(nic, port)) return true;
    }
    return false;
  } catch (const BaseError&) {
    return false;  // A NIC that cannot be opened has no port to offer.
  }
}

std::string describePort(const Port& port) {
  return text("port {}, {}, GID {}, MTU {}", port.number, port.linkLayer(), port.gidIndex, 128 << port.address.mtu);
}

class IbTransport final : public RdmaTransport {
 public:
  /// Those of `WEFT_HCA_DEVICES`, else all that libibverbs finds and `NCCL_IB_HCA` allows.
  std::vector<std::string> nicNames() const override {
    if (const std::string list = settings::kHcaDevices.string(); !list.empty()) return parseNames(list);
    std::vector<std::string> names;
    const NameFilter filter(ncclNicChoice());
    for (const NicEntry& nic : listNics()) {
      if (allowsAPort(filter, nic.name)) names.push_back(nic.name);
    }
    return names;
  }

  std::string describeNics() const override {
    std::string list;
    for (const std::string& name : nicNames()) list += (list.empty() ? "" : ", ") + printable(name);
    if (!settings::kHcaDevices.string().empty()) return "WEFT_HCA_DEVICES lists " + list;
    if (!ncclNicChoice().empty() && !listNics().empty()) return "NCCL_IB_HCA allows " + (list.empty() ? "none" : list);
    if (!list.empty()) return "this host has " + list;
    const std::string& problem = verbs().problem;
    return text("this host has none that can be used ({}). The transports Ethernet and Auto need none",
                problem.empty() ? "load its driver, and give a container /dev/infiniband" : problem);
  }

  uint32_t nearestNic(Device device, const IbConfig& config) const override {
    return rankPorts(NicUser::of(device), Options(config)).front().address.index;
  }

  std::vector<NicReport> explainNicChoice(Device device) const override {
    return ib::explainNicChoice(NicUser::of(device), [device](const Port& port) { return reachesGpu(port, device); });
  }

  std::vector<NicStatus> inspectNics(std::string& whyNone) const override {
    const std::vector<std::string> allowed = settings::kIbDisable.flag() ? std::vector<std::string>() : nicNames();
    const Options options({});
    std::vector<NicEntry> entries = listNics();
    for (const std::string& name : allowed) {
      if (std::ranges::count(entries, name, &NicEntry::name) == 0) entries.push_back({name, ""});
    }
    std::vector<NicStatus> nics;
    for (const NicEntry& entry : entries) {
      const size_t index = std::ranges::find(allowed, entry.name) - allowed.begin();
      NicStatus& nic = nics.emplace_back(NicStatus{printable(entry.name), -1, index < allowed.size(), "", ""});
      std::ifstream(entry.folder + "/device/numa_node") >> nic.numaNode;
      try {
        if (nic.isAllowed) nic.port = describePort(Port::open(index, entry.name, options));
      } catch (const BaseError& error) {
        nic.error = messageOf(error);
      }
    }
    if (nics.empty()) whyNone = verbs().problem.empty() ? "libibverbs finds none" : verbs().problem;
    return nics;
  }

  Mode modeOf(const IbConfig& config) const override { return Options(config).config.mode; }
  std::shared_ptr<RdmaEndpoint> openEndpoint(Transport transport, Device device,
                                             const IbConfig& config) const override {
    return std::make_shared<IbEndpoint>(transport, device, config);
  }

  void validate(const RdmaAddress& address) const override { readRails(address); }
  uint32_t nicOf(const RdmaAddress& address) const override { return readRails(address).front().index; }
  bool shareFabric(const RdmaAddress& one, const RdmaAddress& other) const override {
    return ib::shareFabric(readRails(one).front(), readRails(other).front());
  }
};

}  // namespace

}  // namespace weft::detail::ib

const weft::detail::RdmaTransport& weft::detail::rdmaTransport() {
  static const auto& transport = *new ib::IbTransport;  // Never destroyed, so that it can be used at exit.
  return transport;
}
