#pragma once

// A thread's row, and the loop over those of its block.

#include "algorithms/rms_norm/norm_call.hpp"
#include "algorithms/rms_norm/row_vectors.hpp"

namespace weft::detail {

template <class Layout, bool kIsWhole>
struct Row {
  using Part = RowPart<Layout::kHeld, kIsWhole>;
  using Held = typename Part::Held;
  /// Whether a thread has registers for the weights while it waits for the sum.
  static constexpr bool kLoadsEarly = Layout::kHeld <= 2;

  WEFT_DEVICE_INLINE RowThreads<Layout> threads() const { return RowThreads<Layout>(arguments.sharing); }
  WEFT_DEVICE_INLINE uint32_t lastSegment() const { return threads().lastSegment(arguments.rowBytes); }
  WEFT_DEVICE_INLINE Part partOf(uint32_t segment) const {
    const uint32_t first = threads().offsetIn(segment);
    const bool hasAny = (WEFT_ON_NVIDIA || exists) && first < arguments.rowBytes;
    return {first, hasAny ? arguments.rowBytes - first : 0, arguments.isWhole};
  }

  const NormArguments& arguments;
  uint64_t offset;  ///< In the call's arrays.
  bool exists;      ///< If not, the thread only joins the block's barriers.
};

WEFT_DEVICE_INLINE uint32_t passBytesOf(const NormArguments& arguments) {
  return WEFT_ON_GPU ? arguments.sharing.passBytes : arguments.rowBytes;
}

/// For the whole block, whose passes begin `step` bytes apart from `first` to `end`. Calls `visit` with this thread's
/// row of each.
template <class Layout, bool kIsWhole, class Visit>
WEFT_DEVICE_INLINE void forEachRow(const NormArguments& arguments, uint64_t first, uint64_t step, uint64_t end,
                                   Visit visit) {
  const RowThreads<Layout> threads(arguments.sharing);
  const uint32_t own = threads.row() * arguments.rowBytes;
  const bool takesPart = threads.takesPart() && own < passBytesOf(arguments);
  if (WEFT_ON_AMD) {
    for (; first < end; first += step) {
      const bool exists = takesPart && first + own < end;
      visit(Row<Layout, kIsWhole>{arguments, exists ? first + own : first, exists});
    }
  } else if (takesPart) {
    WEFT_NO_UNROLL
    for (first += own; first < end; first += step) visit(Row<Layout, kIsWhole>{arguments, first, true});
  }
}

/// The same where the blocks take the call's passes in turn.
template <class Layout, bool kIsWhole, class Visit>
WEFT_DEVICE_INLINE void forEachRow(const NormArguments& arguments, const KernelCall& call, Visit visit) {
  const uint64_t pass = passBytesOf(arguments);
  forEachRow<Layout, kIsWhole>(arguments, Block::index() * pass, Block::count() * pass, call.bytes, visit);
}

}  // namespace weft::detail
