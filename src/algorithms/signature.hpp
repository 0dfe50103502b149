#pragma once

#include <weft/team_call.hpp>

namespace weft::detail {

/// A signature has room for this many, those of users included.
inline constexpr size_t kMaxCollectives = 512;

/// The root of a built-in collective takes some of the count's bits.
inline bool hasRootInSignature(Collective collective) {
  return collective == Collective::Reduce || (collective >= Collective::Broadcast && collective <= Collective::Scatter);
}
/// So does the hidden size of a norm.
inline unsigned countBits(Collective collective) {
  return hasRootInSignature(collective) ? 38 : collective == Collective::AllReduceRmsNorm ? 39 : 44;
}
/// What `signatureOf` takes as the count of such a call.
uint64_t packRows(uint64_t count, uint64_t hidden);

/// Counts calls that have thrown for their arguments: a rank that goes on after one, while its peers made theirs, is a
/// call behind, and would add the wrong buffers.
class Rejections {
 public:
  static constexpr unsigned kBits = 3;  ///< In a signature.

  /// A long run of them skips the number at which it would look like none.
  uint64_t count() const { return settled_ + (run_ == 0 ? 0 : 1 + (run_ - 1) % ((1U << kBits) - 1)); }
  void add(uint64_t calls) { run_ += calls; }
  /// A call has been started, which shows whether the ranks agree so far.
  void settle() {
    settled_ = count();
    run_ = 0;
  }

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
  const CollectiveInfo& info;
  uint64_t count;
  DataType type;
  ReduceOp op;    ///< Only if it reduces.
  uint64_t root;  ///< Only if the signature has one.
  uint64_t rejected;
  uint64_t hidden = 0;  ///< Only for a norm.

  bool hasElements() const {
    return collective == Collective::AllToAllV || info.input != Parts::None || info.output != Parts::None;
  }
  /// Such as "reduce(count 8, Int32, Sum, root 1)".
  std::string describe() const;
};

/// Empty for a word that is no call's.
std::optional<CallFacts> readSignature(uint64_t word);
std::string describeSignature(uint64_t word);
/// That of a `HeapCall`, such as "allReduce(1024 bytes, Float32, Sum)".
std::string describeHeapCall(uint64_t signature);
std::string nameOf(DataType type);
std::string nameOf(ReduceOp op);

}  // namespace weft::detail
