#pragma once

#include <map>
#include <mutex>
#include <rocshmem/job_view.hpp>
#include <weft/symmetric_heap.hpp>

namespace weft::detail::rocshmem {

/// A PE's teams, by their handles. Any thread may use it.
class Teams {
 public:
  /// Collective. Ranks with the same color map each other's heap.
  Teams(const SymmetricHeap& heap, int sharedColor);

  static rocshmem_team_t handleOf(const HeapTeam& team);
  uint64_t sharedId() const { return shared_.deviceHandle().id(); }

  /// Empty if there is none.
  HeapTeam find(rocshmem_team_t handle) const;
  /// Throws if there is none.
  HeapTeam get(rocshmem_team_t handle) const;

  // Collective in the parent, and they throw on all its members.
  rocshmem_team_t splitStrided(rocshmem_team_t parent, int start, int stride, int size);
  /// The row and the column.
  std::pair<rocshmem_team_t, rocshmem_team_t> splitInGrid(rocshmem_team_t parent, int width);

  void destroy(rocshmem_team_t handle);

 private:
  rocshmem_team_t add(const HeapTeam& team);

  const HeapTeam world_;
  const HeapTeam shared_;
  mutable std::mutex mutex_;
  std::map<rocshmem_team_t, HeapTeam> split_;
};

}  // namespace weft::detail::rocshmem
