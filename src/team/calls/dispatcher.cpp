#include "team/calls/dispatcher.hpp"

#include "algorithms/hierarchical/rows.hpp"
#include "platform/upload.hpp"

namespace weft::detail {

namespace {

CheckedCall onlyInto(char* out, uint64_t bytes, Stream stream) {
  return {{Collective::Recv, nullptr, out, bytes}, 0, bytes, 0, {}, {}, stream};
}

}  // namespace

Dispatcher::Dispatcher(const TeamInfo& teamInfo, const Island& island, NetworkProxy* networkProxy, Executor& executor,
                       const WindowIndex& windows, FaultDomain& domain)
    : island_(island),
      networkProxy_(networkProxy),
      executor_(executor),
      windows_(windows),
      domain_(domain),
      layout_{island.topology(), teamInfo.rank, island.shape(), {}, nullptr},
      transfers_(teamInfo.device, island, networkProxy, executor) {
  executor.keepPastEnd(island.scratch());
  if (networkProxy == nullptr) return;
  constexpr size_t kTemporaryBytes = 32 << 20;
  const std::span<const uint32_t> ranksByRow = island.topology().ranksByRow();
  temporary_ = Buffer(teamInfo.device, kTemporaryBytes + ranksByRow.size_bytes());
  executor.keepPastEnd(temporary_);
  char* start = static_cast<char*>(temporary_.data());
  copyWith(teamInfo.device, start + kTemporaryBytes, ranksByRow.data(), ranksByRow.size_bytes());
  layout_.temporary = {start, kTemporaryBytes};
  layout_.ranksByRow = reinterpret_cast<const uint32_t*>(start + kTemporaryBytes);
}

void Dispatcher::run(const CheckedCall& call) {
  steps_.clear();
  schedule(layout_, call.task, steps_);
  // On a GPU all steps after a fault fail too, so the last can poison the output for them.
  for (Step& step : steps_) {
    if (!hasFault()) std::visit([&](auto& each) { take(each, call, &step == &steps_.back()); }, step);
  }
  if (hasFailed_) poison(call.task.out, call.outBytes, call.stream);
}

void Dispatcher::transfer(std::span<Transfer> transfers, PipeKind kind, Stream stream) {
  const auto isWithPeer = [&](const Transfer& each) { return each.peer != layout_.rank; };
  const std::span own(std::ranges::stable_partition(transfers, isWithPeer));
  const auto ownReceives = std::ranges::stable_partition(own, &Transfer::sends);
  for (size_t index = 0; index < ownReceives.size() && !hasFault(); ++index) {
    const Transfer& received = ownReceives[index];
    take(Rows{received.data, own[index].data, received.bytes, 0, nullptr, 1, false},
         onlyInto(received.data, received.bytes, stream), true);
  }
  runTransfers(transfers.first(transfers.size() - own.size()), kind, requestFor(onlyInto(nullptr, 0, stream), false),
               false);
  for (const Transfer& each : transfers) {
    if (hasFailed_ && !each.sends) poison(each.data, each.bytes, stream);
  }
}

bool Dispatcher::hasFault() { return hasFailed_ = hasFailed_ || domain_.hasFault(); }

void Dispatcher::start(Executor::Request& request) {
  hasFailed_ = !executor_.run(request) || hasFailed_;
  ++stepsStarted_;
}

void Dispatcher::poison(char* out, uint64_t bytes, Stream stream) { take(Rows{}, onlyInto(out, bytes, stream), true); }

void Dispatcher::meet(Collective collective) {
  if (networkProxy_ != nullptr && !island_.shape().onGpu) {
    run({{Collective::Barrier, nullptr, nullptr, 0}, 0, 0, signatureOf(collective, 0, {}, {}, 0), {}, {}, nullptr});
    return domain_.check();
  }
  Executor::Request request = requestFor(onlyInto(nullptr, 0, nullptr), false);
  request.call.signature = signatureOf(collective, 0, {}, {}, 0);
  request.plan = planAllReduce(island_.shape(), 0);
  executor_.meet(request);
}

Executor::Request Dispatcher::requestFor(const CheckedCall& call, bool poisons, Coverage coverage) const {
  Executor::Request request;
  request.type = call.type;
  request.stream = call.stream;
  request.call = {call.task.in,
                  poisons ? call.task.out : nullptr,
                  call.outBytes,
                  call.signature,
                  Rule::of(call.type, call.op, coverage, layout_.topology.ranks()),
                  0,
                  false,
                  hasFailed_};
  return request;
}

void Dispatcher::take(const AllReduceStep& step, const CheckedCall& call, bool poisons) {
  Executor::Request request = requestFor(call, poisons, {.ranks = island_.shape().ranks});
  request.plan = planAllReduce(island_.shape(), step.bytes);
  request.call.sliceBytes = request.plan.sliceBytes;
  request.call.in = step.in;
  request.call.out = step.out;
  request.call.bytes = step.bytes;
  if (request.plan.algorithm == Algorithm::Bulk) {
    const bool mayBeDirect = call.task.collective == Collective::AllReduce;
    place(mayBeDirect ? step.in : nullptr, step.bytes, request.placement);
    request.placement.sliceBytes = request.plan.directSliceBytes;
  }
  start(request);
}

void Dispatcher::take(const ExchangeStep& step, const CheckedCall& call, bool poisons) {
  Executor::Request request = requestFor(call, poisons, step.coverage);
  request.exchange = &step.parts;
  request.plan = planExchange(island_.shape(), step.parts);
  request.call.sliceBytes = request.plan.sliceBytes;
  if (request.plan.algorithm == Algorithm::Bulk) {
    // Peers read the input, so it must be the call's own, on every rank, and stay as it is.
    const Task& task = call.task;
    const bool mayBeDirect = networkProxy_ == nullptr && !hasRoot(task.collective) &&
                             (task.collective != Collective::AllToAll || task.in != task.out);
    place(mayBeDirect ? task.in : nullptr, call.inBytes, request.placement);
  }
  start(request);
}

void Dispatcher::take(TransferStep& step, const CheckedCall& call, bool poisons) {
  runTransfers(step.transfers, PipeKind::Collective, requestFor(call, poisons, step.coverage), step.sendsFirst);
}

void Dispatcher::runTransfers(std::span<Transfer> transfers, PipeKind kind, Executor::Request request,
                              bool sendsFirst) {
  if (hasFault() || (transfers.empty() && request.call.out == nullptr)) return;
  transfers_.prepare(transfers, kind, sendsFirst, request);
  for (const Upload& upload : transfers_.uploads()) {
    Executor::Request storing = requestFor(onlyInto(nullptr, 0, request.stream), false);
    storing.plan = {Algorithm::Auto, 1, kBulkThreads, 0};
    storing.upload = &upload;
    start(storing);
  }
  start(request);
}

void Dispatcher::take(const Rows& rows, const CheckedCall& call, bool poisons) {
  Executor::Request request = requestFor(call, poisons);
  request.rows = &rows;
  const uint64_t passes = divideUp<uint64_t>(divideUp<uint64_t>(rows.bytes, kRowPieceBytes) * rows.count, kRowPieces);
  request.plan = {Algorithm::Auto, static_cast<uint32_t>(std::clamp<uint64_t>(passes, 1, island_.shape().maxBlocks)),
                  kBulkThreads, 0};
  start(request);
}

void Dispatcher::place(const char* in, uint64_t bytes, Placement& placement) const {
  placement = {};
  const std::shared_ptr<const Window> window = in != nullptr ? windows_.around(in, bytes) : nullptr;
  if (!window) return;
  placement.window = window->id();
  placement.offset = in - window->data();
  for (int rank = 0; rank < island_.shape().ranks; ++rank) placement.base[rank] = window->base(rank);
}

}  // namespace weft::detail
