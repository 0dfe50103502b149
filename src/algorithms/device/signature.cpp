#include "algorithms/device/signature.hpp"

#include <array>
#include <bit>

#include "base/text.hpp"

namespace weft {

namespace {

constexpr std::array kTypeNames{"Int8",    "UInt8",    "Int32",   "UInt32",  "Int64",      "UInt64",
                                "Float16", "BFloat16", "Float32", "Float64", "Float8E4M3", "Float8E5M2"};
constexpr std::array kOpNames{"Sum", "Product", "Min", "Max", "Average"};

template <class Enum, size_t kCount>
std::string nameAmong(Enum value, const std::array<const char*, kCount>& names) {
  const auto index = static_cast<size_t>(value);
  return index < kCount ? names[index] : std::to_string(static_cast<int>(value));
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DataType type) { return out << detail::nameOf(type); }

std::ostream& operator<<(std::ostream& out, ReduceOp op) { return out << nameAmong(op, kOpNames); }

namespace detail {

namespace {

constexpr uint64_t kOps = kOpNames.size();
constexpr uint64_t kReducers = static_cast<uint64_t>(Collective::Reduce) + 1;

struct Signature {
  /// Above the count lies the root, modulo 16,384.
  uint64_t countAndRoot : 52;
  uint64_t type : 4;
  uint64_t kind : 5;  ///< The collective, with the operation if it has one.
  uint64_t rejected : Rejections::kBits;
};

}  // namespace

uint64_t signatureOf(Collective collective, uint64_t count, DataType type, ReduceOp op, uint64_t rejected, int root) {
  const auto index = static_cast<uint64_t>(collective);
  const auto how = static_cast<uint64_t>(op);
  const uint64_t kind = reduces(collective) ? index * kOps + how : index + kReducers * (kOps - 1);
  const uint64_t high = hasRoot(collective) ? static_cast<uint64_t>(root) << countBits(collective) : 0;
  return std::bit_cast<uint64_t>(Signature{high | count, static_cast<uint64_t>(type), kind, rejected});
}

std::optional<CallFacts> readSignature(uint64_t word) {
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
                              "split",
                              "grow",
                              "a heap's collective call",
                              "suspend"};
  const auto signature = std::bit_cast<Signature>(word);
  const uint64_t kind = signature.kind;
  const uint64_t index = kind < kReducers * kOps ? kind / kOps : kind - kReducers * (kOps - 1);
  if (index >= kNames.size()) return std::nullopt;
  const auto collective = static_cast<Collective>(index);
  const uint64_t root = uint64_t{signature.countAndRoot} >> countBits(collective);
  return CallFacts{collective,
                   kNames[index],
                   signature.countAndRoot - (root << countBits(collective)),
                   static_cast<DataType>(signature.type),
                   kOpNames[kind % kOps],
                   root,
                   signature.rejected};
}

std::string CallFacts::describe() const {
  if (!hasElements()) return std::string(name);
  return text("{}(count {}, {}{}{})", name, count, nameOf(type), reduces(collective) ? text(", {}", op) : "",
              hasRoot(collective) ? text(", root {}", root) : "");
}

std::string describeSignature(uint64_t word) {
  const std::optional<CallFacts> call = readSignature(word);
  if (!call) return "an unknown call";
  return call->describe() + (call->rejected == 0 ? "" : text(" after {} that it rejected", call->rejected));
}

std::string nameOf(DataType type) { return nameAmong(type, kTypeNames); }

}  // namespace detail

}  // namespace weft
