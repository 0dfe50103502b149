#include "transport/ib/nic_choice.hpp"

#include <fstream>

#include "base/log.hpp"
#include "platform/device.hpp"
#include "transport/rdma.hpp"

namespace weft::detail::ib {

namespace {

namespace fs = std::filesystem;

/// Empty if there is no such file.
std::string wordIn(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

/// Empty if there is no such device.
fs::path realPathOf(const fs::path& device) {
  std::error_code missing;
  return fs::canonical(device, missing);
}

/// A device's real path lists the bridges above it, so two are as near as their paths are alike.
std::pair<ptrdiff_t, bool> nearness(const fs::path& nic, const fs::path& gpu) {
  const fs::path first = realPathOf(nic);
  const fs::path second = realPathOf(gpu);
  if (first.empty() || second.empty()) return {0, false};
  const auto parting = std::mismatch(first.begin(), first.end(), second.begin(), second.end());
  return {std::distance(first.begin(), parting.first), wordIn(nic / "numa_node") == wordIn(gpu / "numa_node")};
}

/// The ports of a card are functions of one PCI device, such as 0000:5e:00.0 and 0000:5e:00.1.
bool shareCard(const Port& one, const Port& other) {
  const auto cardOf = [](const Port& port) { return realPathOf(port.nic->folder()).replace_extension(); };
  return !cardOf(one).empty() && cardOf(one) == cardOf(other);
}

/// Which of `count` equally good NICs is this GPU's. Its rivals are the GPUs of its kind that are as near to `nic`.
size_t turnOf(const fs::path& gpu, const fs::path& nic, size_t count) {
  const auto kindOf = [](const fs::path& device) { return wordIn(device / "vendor") + wordIn(device / "device"); };
  const std::string kind = gpu.empty() ? "" : kindOf(gpu);
  if (kind.empty() || count == 1) return 0;
  size_t before = 0;
  size_t after = 0;
  std::error_code unreadable;
  for (const fs::path& other : fs::directory_iterator(gpu.parent_path(), unreadable)) {
    if (other == gpu || kindOf(other) != kind || nearness(nic, other) != nearness(nic, gpu)) continue;
    ++(other < gpu ? before : after);
  }
  return before * count / (before + 1 + after);
}

std::vector<Port> openPorts(const Options& options) {
  const std::vector<std::string> names = rdmaTransport().nicNames();
  if (names.empty()) throwInvalid("there is no InfiniBand NIC: {}", rdmaTransport().describeNics());
  std::vector<Port> ports;
  std::exception_ptr first;
  for (size_t index = 0; index < names.size(); ++index) {
    try {
      ports.push_back(Port::open(index, names[index], options));
    } catch (const BaseError& error) {
      log(LogLevel::Debug, text("a NIC is passed over: {}", error.what()));
      if (!first) first = std::current_exception();
    }
  }
  if (ports.empty()) std::rethrow_exception(first);
  return ports;
}

}  // namespace

NicUser NicUser::of(Device device) {
  if (!isGpu(device)) return {};
  return {"/sys/bus/pci/devices/" + requireGpu().properties(device.id).pciAddress};
}

std::optional<PeerLevel> NicUser::distanceTo(const Port& port) const {
  if (realPathOf(gpu).empty() || realPathOf(port.nic->folder()).empty()) return std::nullopt;
  return pciLevelBetween(port.nic->folder(), gpu);
}

bool NicUser::isFarFrom(const Port& port) const {
  return distanceTo(port).value_or(PeerLevel::OneSwitch) > port.options.gpuDirectLevel;
}

int NicUser::worthOf(const Port& port) const {
  const bool crossesHostBridge = distanceTo(port).value_or(PeerLevel::Anywhere) > PeerLevel::SeveralSwitches;
  return crossesHostBridge ? port.gigabits / 2 : port.gigabits;
}

std::vector<Port> rankPorts(const NicUser& user, const Options& options) {
  std::vector<Port> ports = openPorts(options);
  int leadOfRoce = 0;
  for (const Port& port : ports) leadOfRoce += port.address.isEthernet != 0 ? port.gigabits : -port.gigabits;
  std::map<uint16_t, std::tuple<bool, int, std::pair<ptrdiff_t, bool>, int>> scores;
  for (const Port& port : ports) {
    scores[port.address.index] = {(port.address.isEthernet != 0) == (leadOfRoce > 0), user.worthOf(port),
                                  nearness(port.nic->folder(), user.gpu), port.gigabits};
  }
  const auto scoreOf = [&](const Port& port) { return scores.at(port.address.index); };
  std::ranges::sort(ports, std::greater(),
                    [&](const Port& port) { return std::pair(scoreOf(port), -port.address.index); });
  const auto best = std::ranges::equal_range(ports, scoreOf(ports.front()), std::greater(), scoreOf);
  const size_t turn = turnOf(user.gpu, ports.front().nic->folder(), best.size());
  std::ranges::rotate(best, best.begin() + static_cast<ptrdiff_t>(turn));
  return ports;
}

std::vector<Port> withStripes(const Port& own, const std::vector<Port>& ranked) {
  const std::optional<int> wanted = own.options.stripes;
  std::vector<Port> rails{own};
  for (const Port& port : ranked) {
    if (std::ssize(rails) == wanted.value_or(kMaxRails)) break;
    if (port.address.index == own.address.index || port.address.isEthernet != own.address.isEthernet) continue;
    if (wanted || (port.gigabits == own.gigabits && shareCard(port, own))) rails.push_back(port);
  }
  return rails;
}

}  // namespace weft::detail::ib
