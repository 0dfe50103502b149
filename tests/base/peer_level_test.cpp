#include "platform/peer_level.hpp"

#include <fstream>

#include "base/settings.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

TEST(PeerLevel, FollowsThePciTree) {
  const std::filesystem::path root = detail::environment("XDG_CONFIG_HOME");
  const auto device = [&](const char* path, int node) {
    std::filesystem::create_directories(root / path);
    std::ofstream(root / path / "numa_node") << node;
    return root / path;
  };
  const std::filesystem::path gpu = device("pci0000:00/root/switch/port0/gpu", 0);
  using enum detail::PeerLevel;
  EXPECT_EQ(detail::pciLevelBetween(gpu, device("pci0000:00/root/switch/port1/gpu", 0)), OneSwitch);
  EXPECT_EQ(detail::pciLevelBetween(gpu, device("pci0000:00/root/switch/port2/lower/port0/gpu", 0)), SeveralSwitches);
  EXPECT_EQ(detail::pciLevelBetween(gpu, device("pci0000:00/root2/gpu", 0)), OneNumaNode);
  EXPECT_EQ(detail::pciLevelBetween(gpu, device("pci0000:80/root/gpu", 1)), Anywhere);
  EXPECT_EQ(detail::pciLevelBetween(gpu, root / "missing"), Anywhere);
}

}  // namespace
}  // namespace weft::test
