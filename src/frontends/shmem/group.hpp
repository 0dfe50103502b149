#pragma once

#include <weft/symmetric_heap.hpp>

#include "frontends/shmem/reduction.hpp"

namespace weft::shmem {

/// One of OpenSHMEM's teams or active sets, and its collectives.
class Group {
 public:
  struct Elements {
    size_t count;
    size_t bytesEach;

    /// Of that many such runs. Throws if there cannot be so many.
    size_t bytes(size_t runs = 1) const;
  };

  /// `members` are the PEs, in the order of their ranks in `team`.
  Group(Team team, std::vector<int> members, const SymmetricHeapDeviceHandle& heap);

  Team& team() { return team_; }
  int rank() const { return team_.rank(); }
  int size() const { return static_cast<int>(members_.size()); }
  /// These two give -1 if there is none.
  int peOf(int rank) const { return rank >= 0 && rank < size() ? members_[rank] : -1; }
  int rankOf(int pe) const;
  /// Collective. Null for a negative color.
  std::unique_ptr<Group> split(int color, int key);

  void sync() { team_.barrier(); }
  void barrier();
  void broadcast(void* dest, const void* source, Elements elements, int root, bool fillsRoot);
  void allGather(void* dest, const void* source, Elements elements);
  /// The same, where each gives another number of them.
  void collect(void* dest, const void* source, Elements elements);
  void allToAll(void* dest, const void* source, ptrdiff_t destStride, ptrdiff_t sourceStride, Elements elements);
  void reduce(void* dest, const void* source, ptrdiff_t count, const Reduction& reduction);

  int contexts = 0;  ///< Only to be given back.

 private:
  Team team_;
  const std::vector<int> members_;
  const SymmetricHeapDeviceHandle& heap_;
};

}  // namespace weft::shmem
