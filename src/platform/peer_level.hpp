#pragma once

// WEFT_PEER_LEVEL, which keeps GPUs from each other's memory where the path between them is slow or broken.

#include <array>
#include <cstdint>
#include <filesystem>

namespace weft::detail {

/// In the order of the setting's choices.
enum class PeerLevel { NvLink, OneSwitch, SeveralSwitches, OneNumaNode, Anywhere };

/// How far apart two devices are, given their folders in sysfs. `Anywhere` if it does not say.
PeerLevel pciLevelBetween(const std::filesystem::path& one, const std::filesystem::path& other);

/// Throws unless the GPU with this UUID is known to be as near to `device` as the setting asks.
void requireWithinPeerLevel(int device, const std::array<uint8_t, 16>& peer);

}  // namespace weft::detail
