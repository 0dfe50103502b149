#include "caller.hpp"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <memory>
#include <unordered_set>

#include "platform/work_lifetime.hpp"

namespace weft::python {

namespace {

using Ranges = std::vector<std::pair<size_t, size_t>>;

std::unordered_set<Caller*>& liveCallers() {
  static auto& callers = *new std::unordered_set<Caller*>;
  return callers;
}

template <class Value>
Value converted(nb::handle given, const char* demand) {
  Value value{};
  if (!nb::try_cast(given, value)) throw nb::type_error(demand);
  return value;
}

/// A team knows no sizes of arrays, and counts the elements of a type that it lacks as bytes.
std::vector<ElementRange> rangesIn(const Array& array, DataType type, RangesArgument given, const char* role) {
  const size_t scale = array.elementBytes() / sizeOf(type);
  std::vector<ElementRange> scaled;
  for (const auto& [offset, count] :
       converted<Ranges>(given, "ranges must be pairs of an offset and a count, neither negative")) {
    if (offset > array.count() || count > array.count() - offset) {
      reject(std::to_string(count) + " elements at offset " + std::to_string(offset) + " lie outside " + role +
             ", which has " + std::to_string(array.count()));
    }
    scaled.push_back({offset * scale, count * scale});
  }
  return scaled;
}

/// The elements in one of its `parts`.
size_t partOf(const Array& array, size_t parts, const char* role) {
  if (array.count() % parts != 0) {
    reject(std::string(role) + " has " + std::to_string(array.count()) + " elements, which do not divide among " +
           std::to_string(parts) + " ranks");
  }
  return array.count() / parts;
}

void checkSameType(const Array& in, const Array& other, const char* role) {
  if (in.type() != other.type()) reject("the input holds " + in.typeName() + ", but " + role + " " + other.typeName());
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

Caller::BusyGuard::BusyGuard(Caller& caller) : caller_(caller) {
  if (std::exchange(caller.isBusy_, true)) reject("this team is in a call already; one thread at a time may call it");
}

Team& Caller::team() {
  if (!team_) reject("this team is closed");
  return team_;
}

void Caller::close() {
  if (isInherited(team_)) return;  // A forked child may leave its parent's `with` block.
  const BusyGuard busy(*this);
  if (!team_) return;
  // Also after Ctrl-C: the team takes the wait as its last, so no call may follow it.
  const std::unique_ptr<Team, void (*)(Team*)> dropped(&team_, [](Team* team) { dropWithoutGil(*team); });
  // The wait comes first, while Ctrl-C and other threads can still abort the team.
  waitOn(team_, [this] { team_.finish(); });
  inUse_.clear();
}

void Caller::submit(const Arguments& arguments) {
  Operands operands;
  try {
    operands = operandsOf(arguments);
  } catch (...) {
    noteRejected(TeamCall{arguments.collective}.isMessage() ? 0 : 1);
    throw;
  }
  if (marks_.empty()) return start({&operands, 1});
  pending_.push_back(std::move(operands));
}

Operands Caller::operandsOf(const Arguments& arguments) {
  const auto& [collective, in, out, stream, root, op, scalar, sent, received, norm] = arguments;
  const Device& device = team().device();
  const CollectiveInfo& info = infoOf(collective);
  const bool hasRanges = collective == Collective::AllToAllV;
  Operands operands;
  TeamCall& call = operands.call;
  call.collective = collective;
  if (root.is_valid())
    call.root = converted<int>(root, call.isMessage() ? "peer must be a rank" : "root must be a rank");
  if (op.is_valid()) call.op = opOf(op);
  call.stream = streamFor(stream, in.is_none() ? out : in, device);
  const bool mixesLibraries = !in.is_none() && !out.is_none() && !in.type().is(out.type());
  const bool hasOtherScalar = !scalar.is_none() && !scalar.type().is(in.type());
  operands.isForeignStream =
      device.type == DeviceType::GPU && (!stream.is_none() || mixesLibraries || hasOtherScalar || isJax(in));

  const auto borrow = [&](ArrayArgument array, const char* role, Access access) {
    return Array(array, role, access, &device, call.stream);
  };
  const auto partsIn = [&](Parts parts) {
    return hasRanges ? 1 : CollectiveInfo::count(parts, team_.size(), call.root == team_.rank());
  };
  const size_t inParts = partsIn(info.input);
  const size_t outParts = partsIn(info.output);
  // Without an output, the input is that too.
  const bool isInPlace =
      out.is_none() && (collective == Collective::AllReduce || collective == Collective::AllToAll ||
                        collective == Collective::Reduce || collective == Collective::Broadcast || norm != nullptr);
  if (isInPlace && outParts > 0) {
    operands.out = borrow(in, "the array", Access::Write);
    call.in = operands.out.data();
  } else {
    if (inParts > 0) operands.in = borrow(in, "the input", Access::Read);
    if (outParts > 0) operands.out = borrow(out, "the output", Access::Write);
    call.in = operands.in.data();
  }
  call.out = operands.out.data();
  if (!operands.in && !operands.out) return operands;

  const Array& either = operands.in ? operands.in : operands.out;
  const bool hasBoth = operands.in && operands.out;
  if (hasBoth) checkSameType(operands.in, operands.out, "the output");
  const size_t elements = partOf(either, operands.in ? inParts : outParts, hasBoth ? "the input" : "the array");
  if (hasBoth && !hasRanges && operands.out.count() != elements * outParts) {
    reject("the output has " + std::to_string(operands.out.count()) + " elements, but for an input of " +
           std::to_string(operands.in.count()) + " it needs " + std::to_string(elements * outParts));
  }
  const std::optional<DataType> type = either.dataType();
  if (!type && op.is_valid()) {
    reject("Weft cannot reduce " + either.typeName() + ", only integers of 8, 32 and 64 bits and real floats");
  }
  call.type = type.value_or(DataType::UInt8);
  call.count = elements * either.elementBytes() / sizeOf(call.type);
  if (!scalar.is_none()) {
    operands.scalar = borrow(scalar, "the scalar", Access::Read);
    checkSameType(either, operands.scalar, "the scalar");
    if (operands.scalar.count() != 1) reject("the scalar has " + std::to_string(operands.scalar.count()) + " elements");
    call.scalar = Scalar{operands.scalar.data()};
  }
  if (norm != nullptr) {
    operands.norm = normOperandsOf(*norm, either, operands.out, device, call.stream);
    operands.isForeignStream |= device.type == DeviceType::GPU && norm->hasOtherLibraryThan(in);
    call.arguments = &operands.norm->norm;
  }
  if (hasRanges) {
    operands.ranges = std::make_unique<std::array<std::vector<ElementRange>, 2>>(
        std::array{rangesIn(operands.in, call.type, sent, "the input"),
                   rangesIn(operands.out, call.type, received, "the output")});
    call.sent = &operands.ranges->front();
    call.received = &operands.ranges->back();
  }
  return operands;
}

void Caller::start(std::span<Operands> calls) {
  std::vector<TeamCall> several;
  if (calls.size() != 1) std::ranges::transform(calls, std::back_inserter(several), &Operands::call);
  const TeamCall* first = calls.size() == 1 ? &calls.front().call : several.data();
  const auto keepAll = [&] {
    for (Operands& each : calls) keepWhileInUse(each);
  };
  try {
    use([&](Team& team) { team.submit(first, calls.size(), {.isAsync = false}); });
  } catch (const Error&) {
    if (team_) keepAll();  // A call that fails has queued the kernel that poisons its output.
    throw;
  }
  keepAll();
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
  std::vector<Operands> calls(std::make_move_iterator(first), std::make_move_iterator(pending_.end()));
  pending_.erase(first, pending_.end());
  if (!isDropped) return start(calls);
  noteRejected(std::ranges::count_if(calls, [](const Operands& each) { return !each.call.isMessage(); }));
}

void Caller::keepWhileInUse(Operands& operands) {
  if (operands.isForeignStream) {
    std::function<bool()> isFinished = detail::markStream(operands.call.stream, team_.device().id);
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
