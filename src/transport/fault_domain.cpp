#include "transport/fault_domain.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"
#include "platform/gpu_queue.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

/// A device cannot call the host, so the service thread looks at its record this often.
constexpr Duration kMonitorPeriod = 20ms;
constexpr Duration kTimeToFinish = 50ms;

void announce(PeerStatus& status, uint64_t news) { __atomic_fetch_or(&status.news, news, __ATOMIC_RELAXED); }

}  // namespace

FaultDomain::Member::Member(std::shared_ptr<FaultDomain> domain, Device device, std::string name,
                            std::function<void(const Fault&)> tell)
    : domain_(std::move(domain)),
      name_(std::move(name)),
      tell_(std::move(tell)),
      status_(std::static_pointer_cast<PeerStatus>(allocateHostCell(device))),
      board_(&domain_->boardOf(device)) {
  *status_ = {0, domain_->options_.timeout.count(), board_->record.get(),
              board_->outlets ? board_->outlets->list() : nullptr};

  const std::scoped_lock lock(domain_->mutex_);
  domain_->members_.push_back(this);
  if (domain_->fault_) {
    announce(*status_, PeerStatus::kStopped);
    tell_(*domain_->fault_);
  }
}

FaultDomain::Member::~Member() {
  domain_->hasFault();  // A record may name this member.
  const std::scoped_lock lock(domain_->mutex_);
  domain_->members_.remove(this);
}

void FaultDomain::Member::markLeft(std::string how) {
  const std::scoped_lock lock(domain_->mutex_);
  howLeft_ = std::move(how);
  announce(*status_, PeerStatus::kLeft);
}

std::shared_ptr<void> FaultDomain::Member::addOutlet(uint64_t* counter, std::shared_ptr<const void> mapping) const {
  std::shared_ptr<void> outlet = board_->outlets ? board_->outlets->add(counter, std::move(mapping)) : nullptr;
  if (outlet && board_->outlets->isWalked()) domain_->awaitRecord();  // That walk may have missed it.
  domain_->check();
  return outlet;
}

FaultDomain::FaultDomain(Options options) : options_(std::move(options)) {
  loop_->call([this] { monitor(); });
}

FaultDomain::~FaultDomain() {
  loop_->tearDown([this] {
    loop_->cancel(monitoring_);
    loop_->cancel(raising_);
  });
}

const FaultDomain::Board& FaultDomain::boardOf(Device device) {
  const std::scoped_lock lock(boardsMutex_);
  for (const Board& board : boards_) {
    if (board.device.type == device.type && (!isGpu(device) || board.device.id == device.id)) return board;
  }
  boards_.push_back({device, std::static_pointer_cast<FaultRecord>(allocateHostCell(device)),
                     std::static_pointer_cast<uint64_t>(allocatePrivateCell(device)),
                     isGpu(device) ? std::make_unique<Outlets>(device) : nullptr, newestBoard_.load()});
  newestBoard_.store(&boards_.back());
  return boards_.back();
}

void FaultDomain::monitor() {
  // All domains keep one beat, so that many cost one wake-up.
  const Duration untilBeat = kMonitorPeriod - Clock::now().time_since_epoch() % kMonitorPeriod;
  if (!hasFault()) monitoring_ = loop_->after(untilBeat, [this] { monitor(); });
}

bool FaultDomain::hasFault() {
  if (raised_.load()) return true;
  for (const Board* board = newestBoard_.load(); board != nullptr; board = board->next) {
    if (loadAcquire(&board->record->complete) != 0) {  // Pairs with the release in `recordFault`.
      keep(explain(*board->record));
      return true;
    }
  }
  return false;
}

void FaultDomain::check() {
  if (!hasFault()) return;
  const std::scoped_lock lock(mutex_);
  if (fault_) fault_->raise();
}

void FaultDomain::raise(const Fault& fault) {
  if (!hasFault()) keep(fault);
}

void FaultDomain::keep(const Fault& fault) {
  const std::scoped_lock lock(mutex_);
  if (fault_) return;
  fault_ = fault;
  // Whichever rank ran out of time, the cause may lie here.
  const std::string holdUp = fault.code == ErrorCode::Timeout ? GpuQueue::describeHoldUp(options_.timeout / 2) : "";
  if (!holdUp.empty() && fault.message.find(holdUp) == std::string::npos) fault_->message += ". " + holdUp;
  raised_.store(true);
  log(LogLevel::Error, text("{}: {}", options_.ownName, fault_->message));
  // A GPU's word is set by the first of its waits that reads the news.
  for (const Board* board = newestBoard_.load(); board != nullptr; board = board->next) {
    if (!isGpu(board->device)) exchangeInDevice(board->faulted.get(), 1);
  }
  for (Member* member : members_) {
    announce(*member->status_, PeerStatus::kStopped);
    member->tell_(*fault_);
  }
}

void FaultDomain::raiseSoon(const Fault& fault) {
  if (raising_ != EventLoop::TimerId()) return;
  raising_ = loop_->after(kTimeToFinish, [this, fault] { raise(fault); });
}

void FaultDomain::fail(const Fault& fault) {
  raise(fault);
  check();
  fault.raise();
}

void FaultDomain::awaitRecord() {
  // The wait may have ended on the word of another thread, which is still writing its record.
  Deadline(10s).poll([this] { return hasFault(); });
  raise({ErrorCode::InternalError, "a wait failed and left no record"});
}

Fault FaultDomain::explain(const FaultRecord& record) {
  const std::scoped_lock lock(mutex_);
  const auto member = std::ranges::find(members_, record.peer, [](Member* each) { return each->status_.get(); });
  const std::string peer = member != members_.end() ? (*member)->name_ : "a peer";
  const std::string& self = options_.ownName;
  const auto call = [this](uint64_t word) { return options_.describeCall ? options_.describeCall(word) : "a call"; };

  std::string awaited = text("signal {} (it has sent {})", record.expected, record.seen);
  if (record.awaited == Awaited::Packet) {
    awaited = text("a packet with flag {} (the flag is {})", record.expected, record.seen);
  } else if (record.awaited == Awaited::Call) {
    awaited = text("its part in collective call {}, {}", record.seen, call(record.expected));
  } else if (record.awaited == Awaited::Transfer) {
    awaited = text("its part in {}", call(record.expected));
  } else if (record.awaited == Awaited::Proxy) {
    awaited = text("the proxy to finish request {} (it has finished {})", record.expected, record.seen);
  } else if (record.awaited == Awaited::Nic) {
    awaited = text("the NIC to finish request {} (it has finished {})", record.expected, record.seen);
  }

  switch (record.cause) {
    case FaultCause::TimedOut:
      if (record.awaited == Awaited::Context) {
        return {ErrorCode::Timeout, text("{} timed out after {} s waiting for one of a pool's {} contexts. Does each "
                                         "block release the one that it took?",
                                         self, toSeconds(options_.timeout), record.expected)};
      }
      if (record.awaited == Awaited::Proxy) {
        return {ErrorCode::Timeout, text("{} timed out after {} s waiting for {}. Was the proxy started, and does {} "
                                         "keep up?",
                                         self, toSeconds(options_.timeout), awaited, peer)};
      }
      return {ErrorCode::Timeout, text("{} is late: {} timed out after {} s waiting for {}. If it is only slow, raise "
                                       "WEFT_TIMEOUT",
                                       peer, self, toSeconds(options_.timeout), awaited)};
    case FaultCause::PeerLeft:
      return {ErrorCode::RemoteError, text("{} {}, while {} waits for {}", peer,
                                           member != members_.end() ? (*member)->howLeft_ : "has left", self, awaited)};
    case FaultCause::OutOfRange:
      return {ErrorCode::InvalidUsage,
              text("on {}'s channel to {}, the range of {} bytes at offset {} goes outside its "
                   "memory",
                   self, peer, record.seen, record.expected)};
    case FaultCause::MisalignedPackets:
      return {ErrorCode::InvalidUsage,
              text("on {}'s channel to {}, the packets at offset {} are not aligned to {} bytes", self, peer,
                   record.expected, record.seen)};
    case FaultCause::MisalignedWord:
      return {ErrorCode::InvalidUsage, text("on {}'s channel to {}, the word at offset {} is not aligned to 8 bytes",
                                            self, peer, record.expected)};
    case FaultCause::UnusableMemory:
      return {ErrorCode::InvalidUsage,
              text("on {}'s channel to {}, there is no memory with id {} for that end: {}", self, peer, record.expected,
                   record.expected >= record.seen ? text("the proxy has {}", record.seen)
                                                  : "it belongs to another process, or the NIC cannot reach it")};
    case FaultCause::WrongPeer:
      return {ErrorCode::InvalidUsage, text("a request of {} names memory of peer {} of a pool, which is not the one "
                                            "that it goes to",
                                            self, record.expected)};
    case FaultCause::NoPacketBuffer:
      return {ErrorCode::InvalidUsage, text("{}'s channel to {} has no packet buffer to unpack", self, peer)};
    case FaultCause::ReservedBit:
      return {ErrorCode::InvalidUsage, text("the trigger {:#x}, {:#x} has its reserved top bit set, or was made from a "
                                            "value that is too wide for its field",
                                            record.expected, record.seen)};
    case FaultCause::DifferentCalls:
      return {ErrorCode::InvalidUsage, text("the ranks made different calls: {} called {}, and {} called {}", self,
                                            call(record.expected), peer, call(record.seen))};
    case FaultCause::ConcurrentCalls:
      return {ErrorCode::InvalidUsage, text("two calls of one team ran at once on {}; order a graph's replays with the "
                                            "team's other calls, or give each stream a team",
                                            self)};
    case FaultCause::Stopped:
      break;
  }
  return {ErrorCode::Aborted, "a wait was stopped"};
}

}  // namespace weft::detail
