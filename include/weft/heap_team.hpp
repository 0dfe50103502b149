#pragma once

#include <string_view>
#include <vector>
#include <weft/device/heap_team.hpp>
#include <weft/handle.hpp>

namespace weft {

namespace detail {
class HeapMembership;
}

/// Some ranks of a `SymmetricHeap`, whose kernels make collectives among themselves. Copies share it, and it keeps its
/// heap. Dropping the last copy needs nothing of the other members, but this rank's kernels must be done with it.
class WEFT_API HeapTeam : public detail::Handle<detail::HeapMembership> {
 public:
  using DeviceHandle = HeapTeamDeviceHandle;

  HeapTeam() = default;
  explicit HeapTeam(Handle handle) : Handle(std::move(handle)) {}

  explicit operator bool() const { return hasState(); }
  int rank() const;
  int size() const;
  /// Each member's rank in the heap.
  const std::vector<int>& heapRanks() const;

  /// Collective among the members. Those with one `color` form a team, in the order of their keys and then of their
  /// ranks. A negative one gives an empty team. If the members give different texts as `agreed`, or one has no room for
  /// another team, all of them throw and the heap stays usable.
  HeapTeam split(int color, int key, std::string_view agreed = {}) const;

  /// For the heap's device. Valid while the team lives.
  DeviceHandle deviceHandle() const;
};

}  // namespace weft
