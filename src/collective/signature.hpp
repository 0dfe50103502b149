#pragma once

#include <cstdint>
#include <string>
#include <weft/data_type.hpp>

namespace weft::detail {

enum class Collective : uint8_t {
  // These three reduce.
  AllReduce,
  ReduceScatter,
  Reduce,

  AllGather,
  AllToAll,
  Broadcast,
  Gather,
  Scatter,
  Barrier,
  AllToAllV,
  Send,
  Recv,
  RegisterBuffer,
  Split,
};

inline bool reduces(Collective collective) { return collective <= Collective::Reduce; }
inline bool hasRoot(Collective collective) {
  return collective == Collective::Reduce || (collective >= Collective::Broadcast && collective <= Collective::Scatter);
}

/// A root takes some of the count's bits.
inline unsigned countBits(Collective collective) { return hasRoot(collective) ? 38 : 44; }

/// What tells calls apart, in one word. `rejected` counts calls that have thrown for their arguments: a rank that goes
/// on after one, while its peers made theirs, is a call behind, and would add the wrong buffers.
uint64_t signatureOf(Collective collective, uint64_t count, DataType type, ReduceOp op, uint64_t rejected,
                     int root = 0);

std::string describeSignature(uint64_t word);

}  // namespace weft::detail
