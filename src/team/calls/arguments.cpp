#include "team/calls/arguments.hpp"

#include <cmath>
#include <weft/rms_norm.hpp>

#include "algorithms/signature.hpp"
#include "base/errors.hpp"

namespace weft::detail {

namespace {

void checkBuffer(const TeamParts& team, const void* pointer, uint64_t bytes, const char* role, Stream stream) {
  if (bytes == 0) return;
  if (pointer == nullptr) throwInvalid("{} is a null pointer", role);
  if (!fits(addressOf(pointer), bytes, UINT64_MAX)) throwInvalid("the range of {} wraps around", role);
  team.executor.checkBuffer(pointer, bytes, role, stream);
  team.windows.checkRange(pointer, bytes, role);
}

void checkOperation(const TeamParts& team, const TeamCall& call, const CollectiveInfo& info) {
  if (call.op < ReduceOp::Sum || call.op > ReduceOp::Xor)
    throwInvalid("{} is not a ReduceOp", static_cast<int>(call.op));
  if (info.reduces && call.op >= ReduceOp::And && call.type > DataType::UInt64) {
    throwInvalid("{} needs integers, not {}", nameOf(call.op), nameOf(call.type));
  }
  if (!call.scalar) return;
  if (!info.reduces || call.op != ReduceOp::Sum) throwInvalid("only a sum can have a scalar");
  if (call.scalar->address != nullptr)
    checkBuffer(team, call.scalar->address, sizeOf(call.type), "the scalar", call.stream);
}

void checkNorm(const TeamParts& team, const CheckedCall& call) {
  checkNormShape(call);
  const auto& norm = *static_cast<const RmsNorm*>(call.arguments);
  const uint64_t count = call.bytes / sizeOf(call.type);
  if (!std::isfinite(norm.eps) || norm.eps < 0) throwInvalid("eps must be finite and not negative, not {}", norm.eps);
  if (norm.fp8Scales > Fp8Scales::PerGroup) throwInvalid("{} is not an Fp8Scales", static_cast<int>(norm.fp8Scales));
  const bool quantizes = norm.fp8Scales != Fp8Scales::None;
  if (!quantizes && (norm.quantized != nullptr || norm.scales != nullptr))
    throwInvalid("an FP8 output needs fp8Scales");
  if (count == 0) return;

  struct Array {
    const void* data;
    uint64_t bytes;
    const char* role;
    bool isWritten;
    bool mayReplaceInput = false;  ///< It may be the very same array as an earlier one that is only read.
  };
  const std::array<Array, 7> arrays{
      {{call.in, call.bytes, "the input", false},
       {call.out, call.bytes, "the output", true},
       {norm.residual, norm.residual != nullptr ? call.bytes : 0, "the residual", false},
       {norm.residualOut, call.bytes, "the new residual", true, true},
       {norm.weight, norm.hidden * sizeOf(call.type), "the weight", false},
       {norm.quantized, quantizes ? count : 0, "the FP8 output", true},
       {norm.scales, norm.scaleBytes(count / norm.hidden), "the scales", norm.fp8Scales != Fp8Scales::Given}}};
  // The first two have been checked as those of any call.
  for (size_t index = 2; index < arrays.size(); ++index) {
    const Array& own = arrays[index];
    checkBuffer(team, own.data, own.bytes, own.role, call.stream);
    for (const Array& other : std::span(arrays).first(index)) {
      const bool isInPlace = own.mayReplaceInput && own.data == other.data && !other.isWritten;
      if (isInPlace || (!own.isWritten && !other.isWritten) || !overlap(own.data, own.bytes, other.data, other.bytes))
        continue;
      throwInvalid("{} overlaps {}", own.role, other.role);
    }
  }
}

}  // namespace

void checkNormShape(const CheckedCall& call) {
  if (call.arguments == nullptr) throwInvalid("allReduceRmsNorm needs an RmsNorm as its arguments");
  const size_t hidden = static_cast<const RmsNorm*>(call.arguments)->hidden;
  if (call.type != DataType::Float16 && call.type != DataType::BFloat16 && call.type != DataType::Float32) {
    throwInvalid("an RMSNorm takes Float16, BFloat16 or Float32, not {}", nameOf(call.type));
  }
  if (hidden < 1 || hidden > RmsNorm::kMostHidden) {
    throwInvalid("the hidden size must be from 1 to {}, not {}", RmsNorm::kMostHidden, hidden);
  }
  const uint64_t count = call.bytes / sizeOf(call.type);
  if (count % hidden != 0) throwInvalid("{} elements are no whole rows of {}", count, hidden);
}

CheckedCall checkArguments(const TeamParts& team, const TeamCall& call, uint64_t rejected) {
  const Collective kind = call.collective;
  const CollectiveInfo& info = infoOf(kind);
  const int ranks = team.info.ranks();
  if (kind > Collective::Recv && kind < Collective::FirstRegistered) throwInvalid("{} cannot be submitted", info.name);
  if (sizeOf(call.type) == 0) throwInvalid("{} is not a DataType", static_cast<int>(call.type));
  checkOperation(team, call, info);
  if (call.root < 0 || call.root >= ranks) {
    throwInvalid("the {} rank {} is out of range: there are {} ranks", call.isMessage() ? "peer" : "root", call.root,
                 ranks);
  }
  const uint64_t count = kind != Collective::Barrier && kind != Collective::AllToAllV ? call.count : 0;
  const uint64_t bytes = count * sizeOf(call.type);
  if (count >> countBits(kind) != 0 || bytes > UINT64_MAX / ranks) {
    throwInvalid("a count of {} is out of range: the limit is 2^{} - 1", call.count, countBits(kind));
  }
  const ReduceOp op = info.reduces ? call.op : ReduceOp::Sum;
  CheckedCall checked{.collective = kind,
                      .in = static_cast<const char*>(call.in),
                      .out = static_cast<char*>(call.out),
                      .bytes = bytes,
                      .root = call.root,
                      .type = call.type,
                      .op = op,
                      .stream = call.stream,
                      .scalar = call.scalar,
                      .parameter = call.parameter,
                      .arguments = call.arguments,
                      .signature = signatureOf(kind, count, call.type, op, rejected, call.root)};
  completeCall(checked, ranks, team.info.rank);
  checkBuffer(team, call.in, checked.inBytes, "the input", call.stream);
  if (call.in != call.out || checked.inBytes != checked.outBytes) {
    checkBuffer(team, call.out, checked.outBytes, "the output", call.stream);
  }
  if (kind == Collective::AllReduceRmsNorm) {
    checkNorm(team, checked);
    const uint64_t hidden = static_cast<const RmsNorm*>(call.arguments)->hidden;
    checked.signature = signatureOf(kind, packRows(count, hidden), call.type, op, rejected);
  }
  return checked;
}

void checkOverlap(const CheckedCall& call, int rank) {
  if (!overlap(call.in, call.inBytes, call.out, call.outBytes)) return;
  const uintptr_t in = addressOf(call.in);
  const uintptr_t out = addressOf(call.out);
  if (call.inBytes == call.outBytes) {
    if (in != out) throwInvalid("the input and the output overlap; they must be the same or disjoint");
    return;
  }
  if ((call.inBytes < call.outBytes ? in - out : out - in) == rank * call.bytes) return;
  throwInvalid(
      "the input and the output overlap; the smaller must be this rank's part of the larger, or disjoint from it");
}

}  // namespace weft::detail
