#pragma once

// A call of a team as a value, and the collectives that there are.

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>
#include <weft/data_type.hpp>
#include <weft/vendor.hpp>

namespace weft {

/// A `cudaStream_t` or a `hipStream_t`, named without the toolkit's headers.
using Stream = detail::StreamObject*;

/// Values from `FirstRegistered` on come from `registerCollective`.
enum class Collective : uint16_t {
  AllReduce,
  ReduceScatter,
  Reduce,
  AllGather,
  AllToAll,
  Broadcast,
  Gather,
  Scatter,
  Barrier,
  AllReduceRmsNorm,  ///< Its `count` is that of all tokens' elements, and its `arguments` an `RmsNorm`, which is
                     ///< copied.
  AllToAllV,
  Send,
  Recv,
  // Weft makes these itself, and they cannot be submitted.
  RegisterBuffer,
  Split,
  Grow,
  Heap,
  Suspend,
  Exchange,
  FirstRegistered,
};

/// How many times `count` elements a buffer holds.
enum class Parts : uint8_t { None, One, PerRank, OneOnRoot, PerRankOnRoot };

/// What Weft must know of a collective to check its arguments and to name it.
struct CollectiveInfo {
  std::string name;
  Parts input = Parts::One;
  Parts output = Parts::One;
  bool reduces = false;

  bool hasRoot() const { return input >= Parts::OneOnRoot || output >= Parts::OneOnRoot; }
  static uint64_t count(Parts parts, int ranks, bool isRoot) {
    if (parts == Parts::None || (parts >= Parts::OneOnRoot && !isRoot)) return 0;
    return parts == Parts::One || parts == Parts::OneOnRoot ? 1 : ranks;
  }
};

/// Throws if there is no such collective.
WEFT_API const CollectiveInfo& infoOf(Collective collective);

/// A part of a buffer, in elements.
struct ElementRange {
  size_t offset = 0;
  size_t count = 0;
};

/// One element of the call's type.
struct Scalar {
  /// Memory of the team's device, which is read when the call runs. If it is null, the value is in `bits`.
  const void* address = nullptr;
  uint64_t bits = 0;

  /// `value` must have the call's element type.
  template <class Element>
  static Scalar of(Element value) {
    static_assert(sizeof(Element) <= sizeof(bits));
    Scalar scalar;
    std::memcpy(&scalar.bits, &value, sizeof(value));
    return scalar;
  }
};

/// The arguments of one of `Team`'s calls, with the meanings that they have there.
struct TeamCall {
  Collective collective{};
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;
  DataType type{};
  ReduceOp op{};
  int root = 0;  ///< Or the peer.
  Stream stream = nullptr;
  /// Makes a `Sum` pre-multiplied: this rank's input is first multiplied by it, and rounded to its type. Ranks may give
  /// different ones, or none.
  std::optional<Scalar> scalar{};
  /// Only for `AllToAllV`.
  const std::vector<ElementRange>* sent = nullptr;
  const std::vector<ElementRange>* received = nullptr;
  /// For a registered collective: a value on which the ranks must agree, and whatever else its algorithm needs.
  uint32_t parameter = 0;
  const void* arguments = nullptr;

  bool isMessage() const { return collective == Collective::Send || collective == Collective::Recv; }
};

}  // namespace weft
