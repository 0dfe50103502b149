#pragma once

#include <weft/experts.hpp>
#include <weft/symmetric_heap.hpp>

#include "experts/space.hpp"

namespace weft::detail::experts {

/// A buffer's heap, and what lies where in it.
struct BufferMemory {
  /// Collective. All ranks throw if the options differ, or make no sense.
  BufferMemory(const Team& team, const ExpertOptions& options);

  SymmetricHeap heap;
  Space space{};
  size_t bytes = 0;
};

}  // namespace weft::detail::experts
