#include "team/calls/arguments.hpp"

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

}  // namespace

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
