#pragma once

// How rocSHMEM's teams, contexts and PE numbers become those of the heap.

#include <rocshmem/types.hpp>
#include <weft/device/symmetric_heap.hpp>

namespace weft::detail::rocshmem {

using ::rocshmem::rocshmem_ctx_t;
using ::rocshmem::rocshmem_team_t;

static_assert(kWorldTeam == HeapTeamDeviceHandle::kAllRanks);

WEFT_DEVICE_INLINE rocshmem_ctx_t makeContext(uint32_t index, rocshmem_team_t team) {
  return {reinterpret_cast<void*>(uintptr_t{index} + 1), team};  // NOLINT(performance-no-int-to-ptr): never followed
}
WEFT_DEVICE_INLINE HeapContext contextOf(rocshmem_ctx_t ctx) {
  return {static_cast<uint32_t>(addressOf(ctx.ctx_opaque) - 1)};
}
WEFT_DEVICE_INLINE rocshmem_team_t teamOf(rocshmem_ctx_t ctx) { return static_cast<rocshmem_team_t>(ctx.team_opaque); }

/// All that a device needs of the running job.
struct JobView {
  WEFT_DEVICE_INLINE HeapTeamDeviceHandle team(rocshmem_team_t handle) const {
    return heap.team(addressOf(handle) == kSharedTeam ? sharedTeam : addressOf(handle));
  }
  /// The heap's rank of a member. If there is none, that is a fault.
  WEFT_DEVICE_INLINE int rankOf(rocshmem_team_t handle, int pe) const {
    return addressOf(handle) == kWorldTeam ? pe : findRank(handle, pe);
  }
  WEFT_DEVICE_INLINE void* pointerTo(const void* symmetric, rocshmem_team_t handle, int pe) const {
    const int rank = addressOf(handle) == kWorldTeam ? pe : team(handle).heapRankOf(pe);
    return heap.pointerTo(const_cast<void*>(symmetric), rank);
  }

  SymmetricHeapDeviceHandle heap;
  uint64_t sharedTeam;

 private:
  WEFT_DEVICE_OUTLINE int findRank(rocshmem_team_t handle, int pe) const {
    const HeapTeamDeviceHandle members = team(handle);
    const int rank = members.heapRankOf(pe);
    if (rank < 0) recordFault(heap.watch_, FaultCause::NoSuchRank, Awaited::Nothing, pe, larger(members.size(), 0));
    return rank;
  }
};

}  // namespace weft::detail::rocshmem
