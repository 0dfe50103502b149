#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cli/bench/elements.hpp"

namespace weft::cli {

enum class Collective {
  AllReduce,
  AllGather,
  ReduceScatter,
  AllToAll,
  Broadcast,
  Reduce,
  Gather,
  Scatter,
  SendRecv,  ///< Each rank sends to the next, in a ring.
  Barrier
};

inline constexpr std::array<const char*, 10> kCollectiveNames{
    "all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast",
    "reduce",     "gather",     "scatter",        "send-recv",  "barrier"};
inline constexpr int kRoot = 0;

inline const char* nameOf(Collective collective) { return kCollectiveNames[static_cast<size_t>(collective)]; }
/// Whether its input or its output has a part for each rank.
bool hasParts(Collective collective);
bool reduces(Collective collective);

/// The reductions that NCCL has too.
enum class Operation { Sum, Product, Min, Max, Average, PremultipliedSum };

inline constexpr std::array<const char*, 6> kOperationNames{"sum", "product", "min",
                                                            "max", "average", "premultiplied-sum"};
/// Every rank's, in a pre-multiplied sum.
inline constexpr int kScalar = 2;

inline const char* nameOf(Operation operation) { return kOperationNames[static_cast<size_t>(operation)]; }

/// What is timed at each size.
struct Workload {
  Collective collective;
  DataType type;
  Operation operation;  ///< `Sum` unless the collective reduces.
};

/// Elements of a buffer whose values repeat. Inputs are small whole numbers, so that every order of reducing is exact.
struct Pattern {
  static constexpr size_t kPeriod = 61;

  static Pattern uniform(size_t count, DataType type, uint64_t bits);

  size_t offset;
  size_t count;
  size_t elementBytes;
  uint64_t tolerance;      ///< In units of the last place.
  uint64_t bits[kPeriod];  // NOLINT(modernize-avoid-c-arrays): kernels index it
};

/// One rank's part in a collective, and the data that shows whether it worked. Each `round` has other data.
struct Call : Workload {
  int rank;
  int ranks;
  size_t count;  ///< As `Team` takes it.
  void* in;
  void* out;

  int next() const { return (rank + 1) % ranks; }
  int previous() const { return (rank + ranks - 1) % ranks; }

  Pattern input(uint32_t round) const;
  /// What this rank's output must hold afterwards.
  std::vector<Pattern> output(uint32_t round) const;
};

}  // namespace weft::cli
