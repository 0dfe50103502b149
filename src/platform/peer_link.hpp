#pragma once

// What joins a GPU of this process to another GPU of its host.

#include "platform/gpu.hpp"

namespace weft::detail {

/// Without native atomics, a GPU's atomics in the other's memory are atomic only with its own.
inline bool hasNativeAtomics(PeerLink link) { return link <= PeerLink::NvLink; }

GpuUuid uuidOfGpu(int device);
/// Empty if this process does not see that GPU.
std::optional<int> findGpuByUuid(const GpuUuid& uuid);
PeerLink linkBetween(int device, const GpuUuid& peer);

inline constexpr std::string_view kLinkLostData =
    "the link between their GPUs has lost data; `weft doctor` says what to change";

/// What a proof with data has found. That a link loses data holds for the rest of the process's life.
void noteProof(int device, const GpuUuid& peer, bool hasArrived);
bool hasHadProof(int device, const GpuUuid& peer);
/// Throws if the link has lost data. It costs one load as long as none has.
void requireNoLostData(int device, const GpuUuid& peer);

}  // namespace weft::detail
