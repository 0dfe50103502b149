#include "team/calls/arguments.hpp"

#include "bootstrap/checks.hpp"

namespace weft::detail {

namespace {

/// How many times `count` elements a rank's input and output hold.
std::pair<uint64_t, uint64_t> partsOf(Collective collective, uint64_t ranks, bool isRoot) {
  using enum Collective;
  const uint64_t atRoot = isRoot ? 1 : 0;
  switch (collective) {
    case ReduceScatter:
      return {ranks, 1};
    case Reduce:
      return {1, atRoot};
    case AllGather:
      return {1, ranks};
    case AllToAll:
      return {ranks, ranks};
    case Broadcast:
      return {atRoot, 1};
    case Gather:
      return {1, atRoot * ranks};
    case Scatter:
      return {atRoot * ranks, 1};
    case Send:
      return {1, 0};
    case Recv:
      return {0, 1};
    default:
      return {1, 1};
  }
}

}  // namespace

CheckedCall ArgumentChecker::check(const TeamCall& call, uint64_t rejected) const {
  const Collective kind = call.collective;
  if (sizeOf(call.type) == 0) throwInvalid("{} is not a DataType", static_cast<int>(call.type));
  if (call.op < ReduceOp::Sum || call.op > ReduceOp::Average)
    throwInvalid("{} is not a ReduceOp", static_cast<int>(call.op));
  checkRank(call.root, ranks_);
  const uint64_t bytes = call.count * sizeOf(call.type);
  const auto [inParts, outParts] = partsOf(kind, ranks_, call.root == rank_);
  if (call.count >> countBits(kind) != 0 || bytes > UINT64_MAX / ranks_) {
    throwInvalid("a count of {} is out of range: the limit is 2^{} - 1", call.count, countBits(kind));
  }

  const Task task{kind, inParts * bytes > 0 ? static_cast<const char*>(call.in) : nullptr,
                  outParts * bytes > 0 ? static_cast<char*>(call.out) : nullptr, bytes, call.root};
  const CheckedCall checked{task,
                            inParts * bytes,
                            outParts * bytes,
                            signatureOf(kind, call.count, call.type, call.op, rejected, call.root),
                            call.type,
                            call.op,
                            call.stream};
  checkBuffer(task.in, checked.inBytes, "the input", call.stream);
  if (task.in != task.out || checked.inBytes != checked.outBytes)
    checkBuffer(task.out, checked.outBytes, "the output", call.stream);
  if (!call.mayOverlap) checkOverlap(checked);
  return checked;
}

void ArgumentChecker::checkBuffer(const void* pointer, uint64_t bytes, const char* role, Stream stream) const {
  if (bytes == 0) return;
  if (pointer == nullptr) throwInvalid("{} is a null pointer", role);
  if (!fits(addressOf(pointer), bytes, UINT64_MAX)) throwInvalid("the range of {} wraps around", role);
  executor_.checkBuffer(pointer, bytes, role, stream);
  windows_.checkRange(pointer, bytes, role);
}

void ArgumentChecker::checkOverlap(const CheckedCall& call) const {
  if (!overlap(call.task.in, call.inBytes, call.task.out, call.outBytes)) return;
  const uintptr_t in = addressOf(call.task.in);
  const uintptr_t out = addressOf(call.task.out);
  if (call.inBytes == call.outBytes) {
    if (in != out) throwInvalid("the input and the output overlap; they must be the same or disjoint");
    return;
  }
  if ((call.inBytes < call.outBytes ? in - out : out - in) == rank_ * call.task.bytes) return;
  throwInvalid(
      "the input and the output overlap; the smaller must be this rank's part of the larger, or disjoint from it");
}

}  // namespace weft::detail
