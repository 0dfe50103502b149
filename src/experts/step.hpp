#pragma once

// The arguments of a buffer's kernels.

#include <weft/device/symmetric_heap.hpp>

#include "experts/counting.hpp"
#include "experts/space.hpp"

namespace weft::detail::experts {

/// The parts of a call, in their order. A kernel runs some that follow each other.
enum Phase : uint32_t {
  kOpen = 1,    ///< Gives the peers credit, and waits for theirs.
  kSend = 2,    ///< Sends the rows, and then sets the flags.
  kWait = 4,    ///< For the peers' flags. Every block does if the kernel also finishes, and else only one.
  kFinish = 8,  ///< Writes the output.
};

struct Step {
  static constexpr uint32_t kMostOutputs = 9;

  WEFT_DEVICE_INLINE bool has(Phase phase) const { return (phases & phase) != 0; }
  /// Where a row's scales or weights travel.
  WEFT_DEVICE_INLINE uint32_t tailOffset() const { return roundUp(rowBytes, 4U); }

  WEFT_DEVICE_INLINE HandleHeader* handleHeader() const { return static_cast<HandleHeader*>(handle); }
  WEFT_DEVICE_INLINE int32_t* handleIndices() const { return reinterpret_cast<int32_t*>(handleHeader() + 1); }
  WEFT_DEVICE_INLINE Origin* origins() const {
    return reinterpret_cast<Origin*>(handleIndices() + routing.tokens * routing.choices);
  }

  SymmetricHeapDeviceHandle heap;
  Space space;
  uint32_t phases;
  /// After a call of the same kind, the credit comes only once the peers begin this call, which may be late.
  bool mayWaitForCredit;
  Shape shape;
  bool wantsWeights;
  bool isInPlace;  ///< It is a combine whose rows are in the inbox.

  RoutingView routing;
  ExpertLayout layout;
  DataType type;
  uint32_t hidden;
  uint32_t rowBytes;  ///< As they travel, without the tail.
  bool isAligned;     ///< All the rows that the caller has given are, to `kWordBytes`.
  const char* in;
  const float* inWeights;

  void* handle;
  uint32_t capacity;
  bool keepsAllWeights;
  char* out;
  float* outWeights;
  int64_t* waits;
  Range outputs[kMostOutputs];  ///< What a fault poisons.
};

struct DispatchStep : Step {
  /// Whether each block can have its own, in shared memory.
  WEFT_DEVICE_INLINE bool hasSmallPlan() const {
    return Plan::wordsFor(space.ranks, routing.expertsPerRank) <= SharedMemory::kWords;
  }

  Quantization quantization;
  uint32_t scaleWords;
  const char* inScales;

  bool onlyCounts;  ///< The call stays open.
  ExpertCounts counts;
  void* outIndices;
  uint32_t* outScales;
  int32_t* outTokens;
  int32_t* ranges;
  uint32_t scaleRun;
  uint32_t alignment;
  uint32_t rowsPerExpert;
  bool zeroesGaps;
};

struct CombineStep : Step {
  WEFT_DEVICE_INLINE bool sendsRows() const { return !isInPlace || space.spansIslands() || inWeights != nullptr; }

  const char* biases[2];
  const float* factors;
  const void* keptIndices;
  DataType keptIndexType;
};

}  // namespace weft::detail::experts
