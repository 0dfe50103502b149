#include "channel/port_queue.hpp"

namespace weft::detail {

namespace {

constexpr uint32_t kKindOfTransfer = PortOrder::kPut | PortOrder::kGet | PortOrder::kInline;
// These let the other connections have their turn. The second bounds the copies that the proxy's own thread makes.
constexpr int kOperationsPerTurn = 32;
constexpr uint64_t kHostBytesPerTurn = 4 << 20;
/// Connections share a GPU's queue, so each keeps no more than two such copies in it.
constexpr uint64_t kGpuBytesPerCopy = 128 << 20;

bool hasSameRoute(const PortOrder& one, const PortOrder& other) {
  return ((one.actions ^ other.actions) & kKindOfTransfer) == 0 && one.remote == other.remote &&
         one.local == other.local;
}

Segment segmentOf(const PortOrder& order) {
  if ((order.actions & PortOrder::kGet) != 0) return {order.localOffset, order.remoteOffset, order.bytes};
  return {order.remoteOffset, order.localOffset, order.bytes};
}

}  // namespace

void appendMerged(std::vector<Segment>& segments, const Segment& next) {
  if (next.size == 0) return;
  Segment* last = segments.empty() ? nullptr : &segments.back();
  if (last != nullptr && last->dstOffset + last->size == next.dstOffset &&
      last->srcOffset + last->size == next.srcOffset) {
    last->size += next.size;
  } else {
    segments.push_back(next);
  }
}

uint64_t PortRing::made() const {
  // All slots, because another thread may not yet have filled an earlier one.
  uint64_t end = 0;
  for (uint64_t index = 0; index < size(); ++index) end = std::max(end, loadRelaxed(&slot(index).filledFor));
  return end;
}

PortQueue::PortQueue(Connection connection, const PortTables& tables, uint64_t size)
    : held_(std::move(connection)),
      connection_(inside(held_)),
      tables_(tables),
      ring_(std::make_shared<PortRing>(held_.localDevice(), size)) {
  connection_.follow(ring_);
}

const PortOrder* PortQueue::orderAt(uint64_t position) const {
  const PortSlot& slot = ring_->slot(position);
  return loadAcquire(&slot.filledFor) == position + 1 ? &slot.order : nullptr;
}

bool PortQueue::advance() {
  if (failed_ || (inFlight_.empty() && orderAt(next_.position) == nullptr)) return false;
  FaultDomain& domain = connection_.peer.domain();
  try {
    connection_.check();
    const bool started = startSome();
    connection_.carrier().dispatch();
    return retire() || started;
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    domain.raise({own != nullptr ? own->getErrorCode() : ErrorCode::SystemError,
                  text("a request on {}'s port channel to {} failed: {}", domain.options().ownName,
                       connection_.peer.name(), messageOf(error))});
  }
  connection_.carrier().stop();
  failed_ = true;
  return true;
}

bool PortQueue::retire() {
  std::optional<uint64_t> tail;
  for (; !inFlight_.empty() && connection_.carrier().reached(inFlight_.front().ticket); inFlight_.pop_front()) {
    tail = inFlight_.front().position;
    bytesInFlight_ -= inFlight_.front().bytes;
  }
  if (tail) ring_->advance(*tail);
  return tail.has_value();
}

bool PortQueue::startSome() {
  hostBytesLeft_ = kHostBytesPerTurn;
  int started = 0;
  for (; started < kOperationsPerTurn && hostBytesLeft_ > 0; ++started) {
    const PortOrder* order = orderAt(next_.position);
    if (order == nullptr) break;
    if (order->actions == 0) {  // A trigger that only syncs.
      noteStarted({next_.position + 1}, connection_.carrier().latest());
      continue;
    }
    const bool onlySignals = (order->actions & kKindOfTransfer) == 0 || next_.awaitsSignal;
    const bool changesWord = order->actions >= PortOrder::kStore;
    if (!(changesWord ? startWord(*order) : onlySignals ? startSignal(*order) : startTransfer(*order))) break;
  }
  return started > 0;
}

bool PortQueue::startTransfer(const PortOrder& first) {
  Operation operation{.verb = (first.actions & PortOrder::kGet) != 0 ? Verb::Read : Verb::Write,
                      .remote = &inside(tables_.memories.at(first.remote)),
                      .local = &inside(tables_.memories.at(first.local)),
                      .kernelWaits = true};
  const Memory& remote = *operation.remote;
  const Memory& local = *operation.local;
  const bool overNetwork = crossesHosts(connection_.transport);
  const bool pageable = remote.kind() == MemoryKind::Pageable || local.kind() == MemoryKind::Pageable;
  const bool copiesHere = !overNetwork && (pageable || (!remote.onGpu() && !local.onGpu()));
  if (!overNetwork && bytesInFlight_ > kGpuBytesPerCopy) return false;
  const uint64_t granted = overNetwork ? UINT64_MAX : copiesHere ? hostBytesLeft_ : kGpuBytesPerCopy;
  uint64_t allowance = granted;
  const Cursor after = collect(first, operation, allowance);
  operation.segments = segments_;
  operation.payload = payload_;

  const std::optional<Ticket> ticket =
      segments_.empty() ? connection_.carrier().latest() : connection_.tryStart(operation);
  if (!ticket) return false;
  if (copiesHere) hostBytesLeft_ = allowance;
  noteStarted(after, *ticket, granted - allowance);
  return true;
}

/// Gathers the transfers that go the same way as the next, up to a signal, and takes their bytes off `allowance`.
PortQueue::Cursor PortQueue::collect(const PortOrder& first, Operation operation, uint64_t& allowance) {
  segments_.clear();
  payload_.clear();
  Cursor cursor = next_;
  for (const PortOrder* order = &first; order != nullptr && hasSameRoute(*order, first) && allowance > 0;) {
    // Each is checked whole and alone, so that a fault names it and nothing of it moves.
    const Segment whole = segmentOf(*order);
    operation.segments = {&whole, 1};
    connection_.validate(operation);

    const uint64_t size = std::min(whole.size - cursor.bytes, allowance);
    appendMerged(segments_, {whole.dstOffset + cursor.bytes, whole.srcOffset + cursor.bytes, size});
    if ((order->actions & PortOrder::kInline) != 0) {
      if (whole.size > PortSlot::kInlineBytes) throwInvalid("it is damaged");
      std::copy_n(ring_->slot(cursor.position).payload + cursor.bytes, size, std::back_inserter(payload_));
    }
    allowance -= size;
    cursor.bytes += size;
    cursor.awaitsSignal = cursor.bytes == whole.size && (order->actions & PortOrder::kSignal) != 0;
    if (cursor.bytes < whole.size || cursor.awaitsSignal) break;
    cursor = {cursor.position + 1};
    order = orderAt(cursor.position);
  }
  return cursor;
}

bool PortQueue::startSignal(const PortOrder& first) {
  SemaphoreState& semaphore = inside(tables_.semaphores.at(first.semaphore)->semaphore());
  if (&inside(semaphore.connection) != &connection_) {
    throwInvalid("the semaphore with id {} belongs to another connection", first.semaphore);
  }
  // Signals that follow each other travel as one count.
  uint64_t end = next_.position + 1;
  for (const PortOrder* order = orderAt(end);
       order != nullptr && order->actions == PortOrder::kSignal && order->semaphore == first.semaphore;) {
    order = orderAt(++end);
  }

  const std::unique_lock lock(semaphore.hostSignalMutex, std::try_to_lock);
  if (!lock) return false;
  const std::optional<Ticket> ticket = connection_.tryStart(semaphore.signalMore(end - next_.position));
  if (!ticket) return false;
  semaphore.hostSignals += end - next_.position;
  noteStarted({end}, *ticket);
  return true;
}

bool PortQueue::startWord(const PortOrder& order) {
  const WordOrder& word = ring_->slot(next_.position).word;
  const Verb verb = order.actions == PortOrder::kStore      ? Verb::Store
                    : order.actions == PortOrder::kFetchAdd ? Verb::FetchAdd
                                                            : Verb::CompareSwap;
  Operation operation{.verb = verb,
                      .remote = &inside(tables_.memories.at(order.remote)),
                      .offset = order.remoteOffset,
                      .value = word.value,
                      .expected = word.expected,
                      .form = word.form};
  if (isAtomic(verb)) {
    operation.result =
        word.result != nullptr ? std::shared_ptr<uint64_t>(ring_, word.result) : std::make_shared<uint64_t>();
  }
  connection_.validate(operation);
  const std::optional<Ticket> ticket = connection_.tryStart(operation);
  if (ticket) noteStarted({next_.position + 1}, *ticket);
  return ticket.has_value();
}

void PortQueue::noteStarted(Cursor after, Ticket ticket, uint64_t bytes) {
  inFlight_.push_back({after.position, ticket, bytes});
  bytesInFlight_ += bytes;
  next_ = after;
}

}  // namespace weft::detail
