#include "collective/signature.hpp"

#include <array>
#include <bit>

#include "base/text.hpp"

namespace weft {

namespace {

template <class Enum, size_t kCount>
std::ostream& printName(std::ostream& out, Enum value, const std::array<const char*, kCount>& names) {
  const auto index = static_cast<size_t>(value);
  return index < kCount ? out << names[index] : out << static_cast<int>(value);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DataType type) {
  return printName(out, type,
                   std::array{"Int8", "UInt8", "Int32", "UInt32", "Int64", "UInt64", "Float16", "BFloat16", "Float32",
                              "Float64", "Float8E4M3", "Float8E5M2"});
}

std::ostream& operator<<(std::ostream& out, ReduceOp op) {
  return printName(out, op, std::array{"Sum", "Product", "Min", "Max", "Average"});
}

namespace detail {

namespace {

constexpr uint64_t kScaledSum = static_cast<uint64_t>(ReduceOp::Average) + 1;
constexpr uint64_t kOps = kScaledSum + 1;
constexpr uint64_t kReducers = static_cast<uint64_t>(Collective::Reduce) + 1;

struct Signature {
  /// Above the count lies the root, modulo 16,384.
  uint64_t countAndRoot : 52;
  uint64_t type : 4;
  uint64_t kind : 5;  ///< The collective, with the operation if it has one.
  uint64_t rejected : Rejections::kBits;
};

std::string nameOfOp(uint64_t op) { return op == kScaledSum ? "PreMulSum" : printed(static_cast<ReduceOp>(op)); }

}  // namespace

uint64_t signatureOf(Collective collective, uint64_t count, DataType type, ReduceOp op, uint64_t rejected, int root,
                     bool isScaled) {
  const auto index = static_cast<uint64_t>(collective);
  const uint64_t how = isScaled ? kScaledSum : static_cast<uint64_t>(op);
  const uint64_t kind = reduces(collective) ? index * kOps + how : index + kReducers * (kOps - 1);
  const uint64_t high = hasRoot(collective) ? static_cast<uint64_t>(root) << countBits(collective) : 0;
  return std::bit_cast<uint64_t>(Signature{high | count, static_cast<uint64_t>(type), kind, rejected});
}

std::string describeSignature(uint64_t word) {
  constexpr std::array kNames{"allReduce",
                              "reduceScatter",
                              "reduce",
                              "allGather",
                              "allToAll",
                              "broadcast",
                              "gather",
                              "scatter",
                              "barrier",
                              "allToAllV",
                              "send",
                              "recv",
                              "allocate or registerBuffer",
                              "split"};
  const auto signature = std::bit_cast<Signature>(word);
  const uint64_t kind = signature.kind;
  const uint64_t index = kind < kReducers * kOps ? kind / kOps : kind - kReducers * (kOps - 1);
  if (index >= kNames.size()) return "an unknown call";
  const auto collective = static_cast<Collective>(index);

  std::string call = kNames[index];
  if (collective != Collective::Barrier && collective < Collective::RegisterBuffer) {
    const uint64_t root = uint64_t{signature.countAndRoot} >> countBits(collective);
    call +=
        text("(count {}, {}{}{})", signature.countAndRoot - (root << countBits(collective)),
             printed(static_cast<DataType>(signature.type)), reduces(collective) ? ", " + nameOfOp(kind % kOps) : "",
             hasRoot(collective) ? text(", root {}", root) : "");
  }
  return signature.rejected == 0 ? call : text("{} after {} that it rejected", call, uint64_t{signature.rejected});
}

}  // namespace detail

}  // namespace weft
