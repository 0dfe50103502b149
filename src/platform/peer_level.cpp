#include "platform/peer_level.hpp"

#include <fstream>

#include "base/errors.hpp"
#include "base/settings.hpp"
#include "platform/peer_link.hpp"

namespace weft::detail {

namespace {

/// A device's real path ends in its host bridge, such as pci0000:00, its root port, the bridges below that, and itself.
std::vector<std::string> pciPathOf(const std::filesystem::path& device) {
  std::error_code missing;
  std::vector<std::string> path;
  for (const std::filesystem::path& part : std::filesystem::canonical(device, missing)) {
    if (!path.empty() || (part.string().starts_with("pci") && part.string().find(':') != std::string::npos)) {
      path.push_back(part);
    }
  }
  return path;
}

std::string numaNodeIn(const std::filesystem::path& device) {
  std::string node;
  std::ifstream(device / "numa_node") >> node;
  return node;
}

}  // namespace

PeerLevel pciLevelBetween(const std::filesystem::path& one, const std::filesystem::path& other) {
  const std::vector<std::string> first = pciPathOf(one);
  const std::vector<std::string> second = pciPathOf(other);
  if (first.empty() || second.empty()) return PeerLevel::Anywhere;
  const auto [inFirst, inSecond] = std::ranges::mismatch(first, second);
  // They share more than the host bridge. Below one switch each has only its downstream port and itself.
  if (inFirst - first.begin() > 1) {
    const bool isOneSwitch = first.end() - inFirst <= 2 && second.end() - inSecond <= 2;
    return isOneSwitch ? PeerLevel::OneSwitch : PeerLevel::SeveralSwitches;
  }
  return numaNodeIn(one) == numaNodeIn(other) ? PeerLevel::OneNumaNode : PeerLevel::Anywhere;
}

bool isWithinPeerLevel(int device, const GpuUuid& peer) {
  const auto allowed = static_cast<PeerLevel>(settings::kPeerLevel.choice());
  if (allowed == PeerLevel::Anywhere || linkBetween(device, peer) <= PeerLink::NvLink) return true;
  const auto folderOf = [](int each) { return "/sys/bus/pci/devices/" + requireGpu().properties(each).pciAddress; };
  const std::optional<int> other = findGpuByUuid(peer);
  return other && pciLevelBetween(folderOf(device), folderOf(*other)) <= allowed;
}

void throwBeyondPeerLevel(int device) {
  throwInvalid("the peer's GPU is hidden, or further from GPU {} than {} allows", device,
               settings::kPeerLevel.variable());
}

}  // namespace weft::detail
