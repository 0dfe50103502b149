#include "algorithms/signature.hpp"

#include <array>
#include <bit>
#include <weft/device/heap_call.hpp>

#include "algorithms/registry.hpp"
#include "base/text.hpp"

namespace weft {

namespace {

constexpr std::array kTypeNames{"Int8",    "UInt8",    "Int32",   "UInt32",  "Int64",      "UInt64",
                                "Float16", "BFloat16", "Float32", "Float64", "Float8E4M3", "Float8E5M2"};
constexpr std::array kOpNames{"Sum", "Product", "Min", "Max", "Average", "And", "Or", "Xor"};

template <class Enum, size_t kCount>
std::string nameAmong(Enum value, const std::array<const char*, kCount>& names) {
  const auto index = static_cast<size_t>(value);
  return index < kCount ? names[index] : std::to_string(static_cast<int>(value));
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DataType type) { return out << detail::nameOf(type); }

std::ostream& operator<<(std::ostream& out, ReduceOp op) { return out << detail::nameOf(op); }

namespace detail {

namespace {

struct Signature {
  /// Without a root: the count, and 12 bits for the collective and its operation. With one: the count, the root modulo
  /// 16,384, and 4 bits, which hold the operation of a `Reduce` or else 8 plus the place after `Broadcast`.
  uint64_t fields : 56;
  uint64_t hasRoot : 1;
  uint64_t type : 4;
  uint64_t rejected : Rejections::kBits;
};

constexpr uint64_t kOps = kOpNames.size();
constexpr uint64_t kRoots = 1 << 14;
constexpr auto kFirstRooted = static_cast<uint64_t>(Collective::Broadcast);
static_assert(kMaxCollectives * kOps <= 1 << 12);

/// The width of the field, of which a norm's count fills only a part.
unsigned countFieldBits(bool hasRoot) { return countBits(hasRoot ? Collective::Reduce : Collective::AllReduce); }

}  // namespace

// From the top: the place of the hidden size's highest bit, the tokens, and its lower bits. The last two together are
// no wider than the count.
uint64_t packRows(uint64_t count, uint64_t hidden) {
  const uint64_t place = std::bit_width(hidden) - 1;
  return place << countBits(Collective::AllReduceRmsNorm) | count / hidden << place | (hidden - std::bit_floor(hidden));
}

uint64_t signatureOf(Collective collective, uint64_t count, DataType type, ReduceOp op, uint64_t rejected, int root) {
  const auto index = static_cast<uint64_t>(collective);
  const auto how = static_cast<uint64_t>(op);
  const bool hasRoot = hasRootInSignature(collective);
  const uint64_t rootedKind = collective == Collective::Reduce ? how : kOps + index - kFirstRooted;
  const uint64_t high = hasRoot ? rootedKind * kRoots + root % kRoots : index * kOps + how;
  return std::bit_cast<uint64_t>(
      Signature{high << countFieldBits(hasRoot) | count, hasRoot, static_cast<uint64_t>(type), rejected});
}

std::optional<CallFacts> readSignature(uint64_t word) {
  const auto signature = std::bit_cast<Signature>(word);
  const unsigned bits = countFieldBits(signature.hasRoot != 0);
  const uint64_t high = uint64_t{signature.fields} >> bits;
  const uint64_t kind = signature.hasRoot != 0 ? high / kRoots : high;
  auto collective = static_cast<Collective>(kind / kOps);
  if (signature.hasRoot != 0) {
    collective = kind < kOps ? Collective::Reduce : static_cast<Collective>(kind - kOps + kFirstRooted);
  }
  const CollectiveInfo* info = findCollective(collective);
  if (info == nullptr) return std::nullopt;
  CallFacts facts{.collective = collective,
                  .info = *info,
                  .count = signature.fields - (high << bits),
                  .type = static_cast<DataType>(signature.type),
                  .op = static_cast<ReduceOp>(kind % kOps),
                  .root = high % kRoots,
                  .rejected = signature.rejected};
  if (collective == Collective::AllReduceRmsNorm) {
    const uint64_t limit = uint64_t{1} << countBits(collective);
    const uint64_t highest = uint64_t{1} << facts.count / limit;
    facts.hidden = highest + facts.count % highest;
    facts.count = facts.count % limit / highest * facts.hidden;
  }
  return facts;
}

std::string CallFacts::describe() const {
  if (!hasElements()) return info.name;
  if (hidden != 0) return text("{}(shape [{}, {}], {})", info.name, count / hidden, hidden, nameOf(type));
  return text("{}(count {}, {}{}{})", info.name, count, nameOf(type), info.reduces ? ", " + nameOf(op) : "",
              hasRootInSignature(collective) ? text(", root {}", root) : "");
}

std::string describeSignature(uint64_t word) {
  const std::optional<CallFacts> call = readSignature(word);
  if (!call) return "an unknown call";
  return call->describe() + (call->rejected == 0 ? "" : text(" after {} that it rejected", call->rejected));
}

std::string nameOf(DataType type) { return nameAmong(type, kTypeNames); }
std::string nameOf(ReduceOp op) { return nameAmong(op, kOpNames); }

std::string describeHeapCall(uint64_t signature) {
  using Kind = HeapCall::Kind;
  constexpr std::array kNames{"sync",     "barrier",   "broadcast", "allGather",
                              "allToAll", "allToAllV", "allReduce", "reduceScatter"};
  const HeapCall call = HeapCall::of(signature);
  const char* name = kNames[static_cast<size_t>(call.kind)];
  if (call.kind <= Kind::Barrier) return name;
  if (call.bytes == HeapCall::of(UINT64_MAX).bytes) return text("{} with a negative or enormous count", name);
  if (call.kind == Kind::Broadcast) return text("{}({} bytes, root {})", name, call.bytes, call.detail);
  if (call.kind == Kind::AllToAllV) return text("{}(elements of {} bytes)", name, call.bytes);
  if (call.kind < Kind::AllReduce) return text("{}({} bytes each)", name, call.bytes);
  const uint32_t type = call.detail % HeapCall::kTypes;
  return text("{}({} bytes, {}, {})", name, call.bytes,
              type == HeapCall::kInt16    ? "Int16"
              : type == HeapCall::kUInt16 ? "UInt16"
                                          : nameOf(static_cast<DataType>(type)),
              nameOf(static_cast<ReduceOp>(call.detail / HeapCall::kTypes)));
}

}  // namespace detail

}  // namespace weft
