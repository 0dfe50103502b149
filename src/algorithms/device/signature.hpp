#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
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
  Grow,
  Heap,
  Suspend,
};

inline bool reduces(Collective collective) { return collective <= Collective::Reduce; }
inline bool hasRoot(Collective collective) {
  return collective == Collective::Reduce || (collective >= Collective::Broadcast && collective <= Collective::Scatter);
}

/// A root takes some of the count's bits.
inline unsigned countBits(Collective collective) { return hasRoot(collective) ? 38 : 44; }

/// Counts calls that have thrown for their arguments: a rank that goes on after one, while its peers made theirs, is a
/// call behind, and would add the wrong buffers.
class Rejections {
 public:
  static constexpr unsigned kBits = 3;  ///< In a signature.

  /// A long run of them skips the number at which it would look like none.
  uint64_t count() const { return settled_ + (run_ == 0 ? 0 : 1 + (run_ - 1) % ((1U << kBits) - 1)); }
  void add(uint64_t calls) { run_ += calls; }
  /// A call has been started, which shows whether the ranks agree so far.
  void settle() { settled_ = count(), run_ = 0; }

 private:
  uint64_t settled_ = 0;
  uint64_t run_ = 0;
};

/// What tells calls apart, in one word.
uint64_t signatureOf(Collective collective, uint64_t count, DataType type, ReduceOp op, uint64_t rejected,
                     int root = 0);

/// A signature, taken apart.
struct CallFacts {
  Collective collective;
  std::string_view name;
  uint64_t count;
  DataType type;
  std::string_view op;  ///< Only if it reduces.
  uint64_t root;        ///< Only if it has one.
  uint64_t rejected;

  bool hasElements() const { return collective != Collective::Barrier && collective < Collective::RegisterBuffer; }
  /// Such as "reduce(count 8, Int32, Sum, root 1)".
  std::string describe() const;
};

/// Empty for a word that is no call's.
std::optional<CallFacts> readSignature(uint64_t word);
std::string describeSignature(uint64_t word);
std::string nameOf(DataType type);

}  // namespace weft::detail
