#pragma once

// What joins a GPU of this process to another GPU of its host.

#include "platform/gpu.hpp"

namespace weft::detail {

/// From the best to the worst.
enum class PeerLink : uint8_t {
  SameGpu,
  NvLink,  ///< Or xGMI.
  Pcie,
  Hidden,  ///< This process does not see the other GPU. Its memory may still be mapped.
  NoPeerAccess,
  LosesData,  ///< The driver maps the other's memory, but what went over the link did not arrive.
};

/// Without native atomics, a GPU's atomics in the other's memory are atomic only with its own.
inline bool hasNativeAtomics(PeerLink link) { return link <= PeerLink::NvLink; }

GpuUuid uuidOfGpu(int device);
/// Empty if this process does not see that GPU.
std::optional<int> findGpuByUuid(const GpuUuid& uuid);
PeerLink linkBetween(int device, const GpuUuid& peer);

/// It holds for the rest of the process's life.
void noteLostData(int device, const GpuUuid& peer);
/// Throws if that has been noted.
void requireNoLostData(int device, const GpuUuid& peer);

}  // namespace weft::detail
