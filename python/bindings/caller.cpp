#include "caller.hpp"

#include <algorithm>
#include <memory>
#include <unordered_set>

#include "platform/stream_mark.hpp"
#include "team/calls/team_call.hpp"

namespace weft::python {

namespace {

using Size = Form::Size;

std::unordered_set<Caller*>& liveCallers() {
  static auto& callers = *new std::unordered_set<Caller*>;
  return callers;
}

/// The elements in one rank's part.
size_t partOf(const Array& array, Size size, size_t ranks, const char* role) {
  if (size != Size::PartForEach) return array.count();
  if (array.count() % ranks != 0) {
    reject(std::string(role) + " has " + std::to_string(array.count()) + " elements, which do not divide among " +
           std::to_string(ranks) + " ranks");
  }
  return array.count() / ranks;
}

void checkAlike(const Operands& operands, Form form, size_t ranks) {
  const auto& [in, out] = std::tie(operands.in, operands.out);
  if (in.type() != out.type()) reject("the input holds " + in.typeName() + ", but the output " + out.typeName());
  const size_t needed = partOf(in, form.in, ranks, "the input") * (form.out == Size::PartForEach ? ranks : 1);
  if (form.in != Size::Any && out.count() != needed) {
    reject("the output has " + std::to_string(out.count()) + " elements, but for an input of " +
           std::to_string(in.count()) + " it needs " + std::to_string(needed));
  }
}

}  // namespace

Caller::Caller(Team team) : team_(std::move(team)) { liveCallers().insert(this); }

Caller::~Caller() {
  liveCallers().erase(this);
  dropWithoutGil(team_);
}

void Caller::finishAll() {
  for (Caller* caller : liveCallers()) {
    // A daemon thread may be in a call.
    if (caller->team_ && !caller->isBusy_) caller->team_ = {};
  }
}

Caller::Turn::Turn(Caller& caller) : caller_(caller) {
  if (std::exchange(caller.isBusy_, true)) reject("this team is in a call already; one thread at a time may call it");
}

Team& Caller::team() {
  if (!team_) reject("this team is closed");
  return team_;
}

void Caller::close() {
  if (isInherited(team_)) return;  // A forked child may leave its parent's `with` block.
  const Turn turn(*this);
  if (!team_) return;
  // Also after Ctrl-C: the team takes the wait as its last, so no call may follow it.
  const std::unique_ptr<Team, void (*)(Team*)> dropped(&team_, [](Team* team) { dropWithoutGil(*team); });
  // The wait comes first, while Ctrl-C and other threads can still abort the team.
  waitOn(team_, [this] { detail::finishCalls(team_); });
  inUse_.clear();
}

Operands Caller::operandsOf(Form form, ArrayArgument in, ArrayArgument out, OpArgument op, StreamArgument stream) {
  const Device& device = team().device();
  const size_t ranks = team_.size();
  Operands operands;
  if (op.is_valid()) operands.op = opOf(op);
  operands.stream = streamFor(stream, in.is_none() ? out : in, device);
  const bool mixesLibraries = !in.is_none() && !out.is_none() && !in.type().is(out.type());
  operands.isForeignStream = device.type == DeviceType::GPU && (!stream.is_none() || mixesLibraries || isJax(in));
  const auto borrow = [&](ArrayArgument array, const char* role, Access access) {
    return Array(array, role, access, &device, operands.stream);
  };
  const bool isInPlace = form.mayBeInPlace && out.is_none() && form.out != Size::Unused;
  if (isInPlace) {
    operands.out = borrow(in, "the array", Access::Write);
  } else {
    if (form.in != Size::Unused) operands.in = borrow(in, "the input", Access::Read);
    if (form.out != Size::Unused) operands.out = borrow(out, "the output", Access::Write);
  }
  operands.to = operands.out.data();
  operands.from = isInPlace ? operands.to : operands.in.data();
  if (!operands.in && !operands.out) return operands;
  if (operands.in && operands.out) checkAlike(operands, form, ranks);

  const Array& either = operands.in ? operands.in : operands.out;
  const std::optional<DataType> type = either.dataType();
  if (!type && op.is_valid()) {
    reject("Weft cannot reduce " + either.typeName() + ", only integers of 8, 32 and 64 bits and real floats");
  }
  operands.type = type.value_or(DataType::UInt8);
  const size_t elements = partOf(either, operands.in ? form.in : form.out, ranks, "the array");
  operands.count = elements * either.elementBytes() / sizeOf(operands.type);
  return operands;
}

void Caller::openBatch() {
  team();
  marks_.push_back(pending_.size());
}

void Caller::closeBatch(bool isDropped) {
  if (marks_.empty()) reject("no batch is open");
  const auto first = pending_.begin() + static_cast<ptrdiff_t>(marks_.back());
  marks_.pop_back();
  if (!isDropped && !marks_.empty()) return;
  std::vector<Pending> calls(std::make_move_iterator(first), std::make_move_iterator(pending_.end()));
  pending_.erase(first, pending_.end());
  if (isDropped) return noteRejected(std::ranges::count(calls, false, &Pending::isMessage));
  const auto startAll = [&](Team& team) {
    team.batch([&] {
      for (const Pending& each : calls) each.start(team, each.operands);
    });
  };
  launch(startAll, [&] {
    for (Pending& each : calls) keepWhileInUse(each.operands);
  });
}

void Caller::keepWhileInUse(Operands& operands) {
  if (operands.isForeignStream) {
    std::function<bool()> isFinished = detail::markStream(operands.stream, team_.device().id);
    if (isFinished) inUse_.push_back({std::move(operands), std::move(isFinished)});
  }
  while (!inUse_.empty() && inUse_.front().isFinished()) {
    const InUse finished = std::move(inUse_.front());  // Dropping an array may run Python code that calls the team.
    inUse_.pop_front();
  }
}

/// A team counts the collectives that it drops, so that this rank's next does not pair up with the others' present one.
void Caller::noteRejected(size_t collectives) {
  struct Dropped : std::exception {};
  if (!team_ || isBusy_) return;
  try {
    team_.batch([&] {
      for (size_t each = 0; each < collectives; ++each) team_.barrier();
      throw Dropped();
    });
  } catch (const Dropped&) {  // NOLINT(bugprone-empty-catch): that is how a batch is dropped
  }
}

}  // namespace weft::python
