#pragma once

// WEFT_PEER_LEVEL, which keeps GPUs from each other's memory where the path between them is slow or broken.

#include <filesystem>

#include "platform/gpu.hpp"

namespace weft::detail {

/// In the order of the setting's choices.
enum class PeerLevel { NvLink, OneSwitch, SeveralSwitches, OneNumaNode, Anywhere };

/// How far apart two devices are, given their folders in sysfs. `Anywhere` if it does not say.
PeerLevel pciLevelBetween(const std::filesystem::path& one, const std::filesystem::path& other);

/// Whether `peer` is known to be as near to `device` as the setting asks.
bool isWithinPeerLevel(int device, const GpuUuid& peer);
[[noreturn]] void throwBeyondPeerLevel(int device);

}  // namespace weft::detail
