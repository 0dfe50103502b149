#include "collective/dispatcher.hpp"

#include "collective/protocol/rows.hpp"
#include "collective/schedule/waves.hpp"
#include "platform/upload.hpp"

namespace weft::detail {

namespace {

CheckedCall onlyInto(char* out, uint64_t bytes, Stream stream) {
  return {{Collective::Recv, nullptr, out, bytes}, 0, bytes, 0, {}, {}, stream};
}

bool tryAbridge(const Transfers& work, size_t messages, BriefTransfers& brief) {
  if (messages == 0 || messages > BriefTransfers::kMaxMessages) return false;
  if (work.queueCount > BriefTransfers::kMaxQueues) return false;
  brief = {work.sendingQueues, work.queueCount, work.type, false, {}, {}};
  std::copy_n(work.queues, work.queueCount, brief.queues);
  std::copy_n(work.messages, messages, brief.messages);
  return std::all_of(work.queues, work.queues + work.queueCount, [&](const TransferQueue& queue) {
    return std::all_of(work.messages + queue.first, work.messages + queue.end,
                       [&](const TransferMessage& message) { return isBrief(queue.pipe.shape, message.bytes); });
  });
}

}  // namespace

Dispatcher::Dispatcher(const Census& census, const Island& island, Relay* relay, Executor& executor,
                       const WindowIndex& windows, FaultDomain& domain)
    : island_(island),
      relay_(relay),
      executor_(executor),
      windows_(windows),
      domain_(domain),
      seating_{island.topology(), census.rank, island.shape(), {}, nullptr} {
  executor.keepPastEnd(island.scratch());
  if (relay == nullptr) return;
  constexpr size_t kTemporaryBytes = 32 << 20;
  const std::span<const uint32_t> ranksByRow = island.topology().ranksByRow();
  temporary_ = Buffer(census.device, kTemporaryBytes + ranksByRow.size_bytes());
  executor.keepPastEnd(temporary_);
  char* start = static_cast<char*>(temporary_.data());
  copyWith(census.device, start + kTemporaryBytes, ranksByRow.data(), ranksByRow.size_bytes());
  seating_.temporary = {start, kTemporaryBytes};
  seating_.ranksByRow = reinterpret_cast<const uint32_t*>(start + kTemporaryBytes);
}

void Dispatcher::run(const CheckedCall& call) {
  steps_.clear();
  schedule(seating_, call.task, steps_);
  // On a GPU all steps after a fault fail too, so the last can spoil the output for them.
  for (Step& step : steps_) {
    if (!hasFault()) std::visit([&](auto& each) { take(each, call, &step == &steps_.back()); }, step);
  }
  if (isDoomed_) spoil(call.task.out, call.outBytes, call.stream);
}

void Dispatcher::transfer(std::span<Transfer> transfers, Stream stream) {
  const auto isWithPeer = [&](const Transfer& each) { return each.peer != seating_.rank; };
  const std::span own(std::ranges::stable_partition(transfers, isWithPeer));
  const auto ownReceives = std::ranges::stable_partition(own, &Transfer::sends);
  for (size_t index = 0; index < ownReceives.size() && !hasFault(); ++index) {
    const Transfer& received = ownReceives[index];
    take(Rows{received.data, own[index].data, received.bytes, 0, nullptr, 1, false},
         onlyInto(received.data, received.bytes, stream), true);
  }
  runWaves(transfers.first(transfers.size() - own.size()), onlyInto(nullptr, 0, stream), false);
  for (const Transfer& each : transfers) {
    if (isDoomed_ && !each.sends) spoil(each.data, each.bytes, stream);
  }
}

bool Dispatcher::hasFault() { return isDoomed_ = isDoomed_ || domain_.hasFault(); }

void Dispatcher::start(Executor::Request& request) {
  isDoomed_ = !executor_.run(request) || isDoomed_;
  ++stepsStarted_;
}

void Dispatcher::spoil(char* out, uint64_t bytes, Stream stream) { take(Rows{}, onlyInto(out, bytes, stream), true); }

void Dispatcher::meet(Collective collective) {
  if (relay_ != nullptr && !island_.shape().onGpu) {
    run({{Collective::Barrier, nullptr, nullptr, 0}, 0, 0, signatureOf(collective, 0, {}, {}, 0), {}, {}, nullptr});
    return domain_.check();
  }
  Executor::Request request = requestFor(onlyInto(nullptr, 0, nullptr), false, false);
  request.call.signature = signatureOf(collective, 0, {}, {}, 0);
  request.plan = planAllReduce(island_.shape(), 0);
  executor_.meet(request);
}

Executor::Request Dispatcher::requestFor(const CheckedCall& call, bool spoils, bool divides) const {
  Executor::Request request;
  request.type = call.type;
  request.stream = call.stream;
  request.call = {call.task.in,
                  spoils ? call.task.out : nullptr,
                  call.outBytes,
                  call.signature,
                  Rule::of(call.type, call.op, divides ? seating_.topology.ranks() : 1),
                  0,
                  false,
                  isDoomed_};
  return request;
}

void Dispatcher::take(const AllReduceStep& step, const CheckedCall& call, bool spoils) {
  Executor::Request request = requestFor(call, spoils, true);
  request.plan = planAllReduce(island_.shape(), step.bytes);
  request.call.sliceBytes = request.plan.sliceBytes;
  request.call.in = step.in;
  request.call.out = step.out;
  request.call.bytes = step.bytes;
  if (request.plan.algorithm == Algorithm::Bulk) {
    const bool mayBeDirect = call.task.collective == Collective::AllReduce;
    place(mayBeDirect ? step.in : nullptr, step.bytes, step.out, step.bytes, request.placement);
  }
  start(request);
}

void Dispatcher::take(const ExchangeStep& step, const CheckedCall& call, bool spoils) {
  Executor::Request request = requestFor(call, spoils, step.divides);
  request.exchange = &step.parts;
  request.plan = planExchange(island_.shape(), step.parts);
  request.call.sliceBytes = request.plan.sliceBytes;
  if (request.plan.algorithm == Algorithm::Bulk) {
    // Peers read the input, so it must be the call's own, on every rank, and stay as it is.
    const Task& task = call.task;
    const bool mayBeDirect = relay_ == nullptr && !hasRoot(task.collective) &&
                             (task.collective != Collective::AllToAll || task.in != task.out);
    place(mayBeDirect ? task.in : nullptr, call.inBytes, task.in, call.inBytes, request.placement);
  }
  start(request);
}

void Dispatcher::take(TransferStep& step, const CheckedCall& call, bool spoils) {
  runWaves(step.transfers, call, spoils, step.divides, step.sendsFirst);
}

void Dispatcher::runWaves(std::span<Transfer> transfers, const CheckedCall& call, bool spoils, bool divides,
                          bool sendsFirst) {
  const std::vector<size_t> ends = cutIntoWaves(transfers, seating_.rank, seating_.topology.ranks());
  size_t begin = 0;
  for (const size_t end : ends) {
    if (hasFault()) return;
    runWave(transfers.subspan(begin, end - begin), requestFor(call, spoils && end == ends.back(), divides), sendsFirst);
    begin = end;
  }
}

void Dispatcher::runWave(std::span<const Transfer> wave, Executor::Request request, bool sendsFirst) {
  if (wave.empty() && request.call.out == nullptr) return;
  Transfers work;
  work.sendingQueues = work.queueCount = 0;
  work.type = request.type;
  work.sendsFirst = sendsFirst;
  request.plan = {Algorithm::Auto, 1, kBulkThreads, 0};
  for (uint32_t index = 0; index < wave.size(); ++index) {
    const Transfer& each = wave[index];
    const Pipe pipe = island_.has(each.peer) ? island_.pipeWith(each.peer, each.sends)
                                             : relay_->pipeFor(each.peer, each.sends, each.bytes);
    if (index == 0 || wave[index - 1].peer != each.peer || wave[index - 1].sends != each.sends) {
      work.queues[work.queueCount++] = {pipe, index, index};
      work.sendingQueues += each.sends ? 1 : 0;
    }
    ++work.queues[work.queueCount - 1].end;
    const bool isOwnCall = each.signature != 0;
    work.messages[index] = {each.data, each.addend, each.bytes, isOwnCall ? each.signature : request.call.signature,
                            isOwnCall ? each.ownCall : request.call.signature};
    request.plan.blocks = std::max(request.plan.blocks, pipe.shape.lanesFor(each.bytes));
    request.combines = request.combines || each.addend != nullptr;
  }
  request.transfers = &work;
  BriefTransfers brief;
  if (island_.shape().onGpu && !request.combines && tryAbridge(work, wave.size(), brief)) {
    request.briefTransfers = &brief;
    request.plan.threads = brief.queueCount * kWarpLanes;
  }
  start(request);
}

void Dispatcher::take(const Rows& rows, const CheckedCall& call, bool spoils) {
  Executor::Request request = requestFor(call, spoils, false);
  request.rows = &rows;
  const uint64_t passes = divideUp<uint64_t>(divideUp<uint64_t>(rows.bytes, kRowPieceBytes) * rows.count, kRowPieces);
  request.plan = {Algorithm::Auto, static_cast<uint32_t>(std::clamp<uint64_t>(passes, 1, island_.shape().maxBlocks)),
                  kBulkThreads, 0};
  start(request);
}

void Dispatcher::place(const char* in, uint64_t inBytes, const char* out, uint64_t outBytes,
                       Placement& placement) const {
  placement = {};
  const std::shared_ptr<const Window> source = in != nullptr ? windows_.around(in, inBytes) : nullptr;
  const std::shared_ptr<const Window> target = source ? windows_.around(out, outBytes) : nullptr;
  if (!target) return;
  placement.windows = uint64_t{source->id()} << 32U | target->id();
  placement.inOffset = in - source->data();
  placement.outOffset = out - target->data();
  for (int rank = 0; rank < island_.shape().ranks; ++rank) {
    placement.inBase[rank] = source->base(rank);
    placement.outBase[rank] = target->base(rank);
  }
}

}  // namespace weft::detail
