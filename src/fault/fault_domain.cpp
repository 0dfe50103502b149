#include "fault/fault_domain.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "bootstrap/recent_faults.hpp"
#include "fault/bare_waits.hpp"
#include "fault/open_domains.hpp"
#include "fault/root_cause_across_teams.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/identity.hpp"

namespace weft::detail {
namespace {

using namespace std::chrono_literals;

/// A device cannot call the host, so the service thread looks at its record this often.
constexpr Duration kMonitorPeriod = 20ms;
constexpr Duration kTimeToFinish = 50ms;
/// An exception may end the process. Peers that had not been told by then would blame this rank for dying.
constexpr Duration kTimeToNotifyPeers = 20ms;

static_assert(sizeof(PeerStatus) <= kCellBytes);

/// Under the domain's mutex.
void setHostFlags(PeerStatus& status, uint64_t hostFlags) {
  __atomic_fetch_or(&status.hostFlags, hostFlags, __ATOMIC_RELAXED);
}

}  // namespace

/// A fault domain's part in a `RootCauseSearch`: it asks the devices whom they wait for, and goes to those ranks'
/// services.
class DomainSearch final : private RootCauseSearch::Rank {
 public:
  DomainSearch(FaultDomain& domain, EventLoop& loop, const TimeoutReport& timeoutReport)
      : domain_(domain),
        loop_(loop),
        query_(domain.askWaits()),
        search_(loop, *this, domain.options().rank, timeoutReport, timeToAnswer(timeoutReport)) {}

  void follow(const Route& route) {
    routes_.emplace(route.rank, route);
    search_.ask(route.rank);
  }

 private:
  std::vector<int> awaitedFor(Duration least) override {
    std::vector<int> peers;
    for (const FaultDomain::Wait& wait : domain_.waitsSince(*query_)) {
      if (wait.duration < least) continue;
      routes_.emplace(wait.peer.rank, wait.peer);
      peers.push_back(wait.peer.rank);
    }
    return peers;
  }

  void passOn(int peer, const TimeoutReport& timeoutReport, Receipt receipt) override {
    const Route& route = routes_.at(peer);
    // A peer's death is reported through its own link.
    const auto done = [receipt = std::move(receipt)](const Frame* answer, const LinkEnd* end) {
      if (answer != nullptr) return receipt(answer->as<ServiceFrame>() == ServiceFrame::Done);
      if (end->kind == LinkEnd::Kind::Left || end->isRefused) receipt(true);
    };
    queries_.emplace_back(loop_, route.address, LinkOptions{route.key, RootCauseSearch::kLimit, 0},
                          ServiceFrame::TimeoutReport,
                          Writer().put(route.endpoints).putRaw(timeoutReport.serialize()).take(), done);
  }

  void conclude(const TimeoutReport& timeoutReport, int rank, std::string_view remark) override {
    if (!remark.empty()) return domain_.adopt(timeoutReport.blame(domain_.names(), rank, remark));
    const Route* route = rank == domain_.options().rank ? nullptr : &routes_.at(rank);
    const auto adopt = [this](const Fault& verdict) { domain_.adopt(verdict); };
    crossTeamSearch_ = searchAcrossTeams(loop_, timeoutReport, domain_.names(), rank, adopt, route);
  }

  FaultDomain& domain_;
  EventLoop& loop_;
  const std::shared_ptr<const uint64_t> query_;
  std::map<int, Route> routes_;
  std::list<Query> queries_;
  std::shared_ptr<void> crossTeamSearch_;
  RootCauseSearch search_;
};

FaultDomain::Member::Member(std::shared_ptr<FaultDomain> domain, Device device, std::string name,
                            std::function<void(const Fault&)> notifyPeer, const Route& route)
    : domain_(std::move(domain)),
      peerName_{std::move(name), route.rank},
      route_(route),
      notifyPeer_(std::move(notifyPeer)),
      status_(std::static_pointer_cast<PeerStatus>(allocateHostCell(device))),
      deviceState_(&domain_->stateOn(device)) {
  const std::scoped_lock lock(domain_->mutex_);
  *status_ = {.hostFlags = 0,
              .timeoutNanoseconds = domain_->options_.waitsForLateRanks
                                        ? uint64_t{kNoLimit}
                                        : static_cast<uint64_t>(domain_->timeout().count()),
              .record = deviceState_->record.get(),
              .poisonList = deviceState_->poisonList ? deviceState_->poisonList->list() : nullptr,
              .reports = {},
              .notifyHost = [](void* own) { static_cast<FaultDomain*>(own)->hasFault(); },
              .domain = domain_.get()};
  entry_ = domain_->members_.insert(domain_->members_.end(), this);
  if (domain_->fault_) setHostFlags(*status_, PeerStatus::kStopped);
  if (domain_->isFinal_) notifyPeer_(*domain_->fault_);
}

FaultDomain::Member::~Member() {
  domain_->fault();  // A record may name this member, and its peer must hear the verdict.
  const std::scoped_lock lock(domain_->mutex_);
  domain_->members_.erase(entry_);
}

void FaultDomain::Member::markLeft(std::string how) {
  const std::scoped_lock lock(domain_->mutex_);
  peerName_.howLeft = std::move(how);
  setHostFlags(*status_, PeerStatus::kLeft);
}

std::shared_ptr<void> FaultDomain::Member::addToPoisonList(uint64_t* counter,
                                                           std::shared_ptr<const void> mapping) const {
  std::shared_ptr<void> poisonEntry =
      deviceState_->poisonList ? deviceState_->poisonList->add(counter, std::move(mapping)) : nullptr;
  if (poisonEntry && deviceState_->poisonList->isWalked()) domain_->awaitRecord();  // That walk may have missed it.
  domain_->check();
  return poisonEntry;
}

FaultDomain::FaultDomain(Options options) : options_(std::move(options)), bareWaits_(perProcess<BareWaits>()) {
  loop_->call([this] {
    perProcess<OpenDomains>().add(*this);
    monitor();
  });
}

FaultDomain::~FaultDomain() {
  loop_->tearDown([this] {
    hasFault();  // Logs what a wait without a handle has just recorded.
    perProcess<OpenDomains>().remove(*this);
    loop_->cancel(monitoring_);
    loop_->cancel(raising_);
    loop_->cancel(deciding_);
    loop_->cancel(sampling_);
    sampleQuery_.reset();
    search_.reset();
  });
}

void FaultDomain::setTimeout(Duration limit) {
  {
    const std::scoped_lock lock(mutex_);
    timeout_ = limit;
    for (Member* member : members_) storeRelaxed(&member->status_->timeoutNanoseconds, limit.count());
  }
  perProcess<OpenDomains>().review();
}

FaultDomain::Options FaultDomain::currentOptions() const {
  Options options = options_;
  options.timeout = timeout();
  options.isTimeoutSetting = options_.isTimeoutSetting && options.timeout == options_.timeout;
  return options;
}

const FaultDomain::DeviceState& FaultDomain::stateOn(Device device) {
  const std::scoped_lock lock(deviceStatesMutex_);
  for (const DeviceState& deviceState : deviceStates_) {
    if (deviceState.device.type == device.type && (!isGpu(device) || deviceState.device.id == device.id))
      return deviceState;
  }
  if (isGpu(device)) perProcess<BareWaits>().connectKernels(device.id);
  deviceStates_.push_back({device, std::static_pointer_cast<FaultRecord>(allocateHostCell(device)),
                           std::static_pointer_cast<uint64_t>(allocatePrivateCell(device)),
                           isGpu(device) ? std::make_unique<PoisonList>(device) : nullptr, newestDeviceState_.load()});
  newestDeviceState_.store(&deviceStates_.back());
  return deviceStates_.back();
}

void FaultDomain::monitor() {
  // All domains poll at the same moments, so that many cost one wake-up.
  const Duration untilTick = kMonitorPeriod - Clock::now().time_since_epoch() % kMonitorPeriod;
  if (hasFault()) return perProcess<OpenDomains>().review();
  monitoring_ = loop_->after(untilTick, [this] { monitor(); });
}

bool FaultDomain::hasFault() {
  if (raised_.load()) return true;
  for (const DeviceState* deviceState = newestDeviceState_.load(); deviceState != nullptr;
       deviceState = deviceState->next) {
    if (loadAcquire(&deviceState->record->complete) != 0) {  // Pairs with the release in `recordFault`.
      take(*deviceState->record);
      return true;
    }
  }
  if (!bareWaits_.hasFault()) return false;
  const std::optional<Fault> fault = bareWaits_.fault(options_.ownName);
  const std::scoped_lock lock(mutex_);
  if (fault && !fault_) publish(*fault);
  return fault_.has_value();
}

std::optional<Fault> FaultDomain::fault() {
  if (!hasFault()) return std::nullopt;
  std::unique_lock lock(mutex_);
  // The service thread decides within the limit, unless this is that thread.
  if (!Deadline(2 * RootCauseSearch::kLimit).wait(lock, decided_, [this] { return isFinal_.load(); })) publish(*fault_);
  const std::shared_future<void> peersNotified = peersNotified_;
  lock.unlock();
  peersNotified.wait_for(kTimeToNotifyPeers);
  return fault_;  // It is final.
}

std::optional<Fault> FaultDomain::peekFault() {
  if (!hasFault()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return fault_;
}

void FaultDomain::check() {
  if (hasFault()) fault()->raise();  // NOLINT(bugprone-unchecked-optional-access)
}

void FaultDomain::raise(const Fault& fault) {
  if (hasFault()) return;
  const std::scoped_lock lock(mutex_);
  if (!fault_) publish(fault);
}

void FaultDomain::adopt(const Fault& fault) {
  hasFault();
  const std::scoped_lock lock(mutex_);
  if (!isFinal_) publish(fault);
}

void FaultDomain::abort(std::string_view what) {
  raise({ErrorCode::Aborted, text("{} aborted {}", options_.ownName, what)});
}

void FaultDomain::take(const FaultRecord& record) {
  const std::scoped_lock lock(mutex_);
  if (fault_) return;
  const auto found = std::ranges::find(members_, record.peer, [](Member* each) { return each->status_.get(); });
  const Member* member = found != members_.end() ? *found : nullptr;
  const Options options = currentOptions();
  const Fault fault = explainRecord(record, member != nullptr ? member->peerName_ : PeerName(), options);
  const bool mayBeUpstream =
      record.cause == FaultCause::TimedOut && member != nullptr && isForRank(record.awaited, *member);
  if (!mayBeUpstream || !describeStall().empty()) return publish(fault);

  // The wait that gave up has left no report, and another search may come by.
  reportWait({member->watch(), record.awaited, record.expected, record.seen}, options.timeout.count(),
             WaitReport::kLastWords);
  // The process may end before the verdict.
  log(LogLevel::Error, describeTimeOut(record, options));
  stop(fault);
  // The member keeps the domain until there is a verdict, and the domain's end comes after this task.
  loop_->post([this, route = member->route_,
               timeoutReport =
                   TimeoutReport{names().numberOf(member->rank()), options.timeout, describeTimeOut(record, options)}] {
    deciding_ = loop_->after(RootCauseSearch::kLimit, [=, this] {
      adopt(timeoutReport.blame(names(), route.rank, RootCauseSearch::kUndecided));
    });
    searchRootCause(timeoutReport, &route);
  });
}

std::string FaultDomain::describeStall() const { return GpuQueue::describeStall(timeout() / 2); }

void FaultDomain::stop(const Fault& fault) {
  fault_ = fault;
  raised_.store(true);
  // A GPU's word is set by the first of its waits that reads the host's flags.
  for (const DeviceState* deviceState = newestDeviceState_.load(); deviceState != nullptr;
       deviceState = deviceState->next) {
    if (!isGpu(deviceState->device)) exchangeInDevice(deviceState->faulted.get(), 1);
  }
  for (Member* member : members_) setHostFlags(*member->status_, PeerStatus::kStopped);
}

void FaultDomain::publish(Fault fault) {
  // Whichever rank ran out of time, the cause may lie here.
  const std::string holdUp = fault.code == ErrorCode::Timeout ? describeStall() : "";
  if (!holdUp.empty() && fault.message.find(holdUp) == std::string::npos) fault.message += ". " + holdUp;
  const int subject = fault.code == ErrorCode::Aborted && fault.culprit < 0 ? options_.rank : fault.culprit;
  fault = attributeFault(names(), fault, subject, fault.code == ErrorCode::Timeout ? timeout() : Duration());
  logFault(options_.ownName, fault);  // First: a GPU waits for that in `awaitLog`.
  if (fault.rootCause != 0) spreadRecentFault(*loop_, fault);
  if (options_.onFault) options_.onFault(fault);
  isFinal_ = true;
  stop(fault);
  for (Member* member : members_) member->notifyPeer_(fault);
  const auto notifying = std::make_shared<std::promise<void>>();
  peersNotified_ = notifying->get_future();
  loop_->post([notifying] { notifying->set_value(); });
  decided_.notify_all();
}

void FaultDomain::raiseSoon(const Fault& fault) {
  if (raising_ != EventLoop::TimerId()) return;
  raising_ = loop_->after(kTimeToFinish, [this, fault] { adopt(fault); });
}

void FaultDomain::fail(const Fault& fault) {
  raise(fault);
  check();
  fault.raise();
}

void FaultDomain::fail(const FaultRecord& record) {
  if (!hasFault()) take(record);
  fault()->raise();  // NOLINT(bugprone-unchecked-optional-access)
}

void FaultDomain::awaitRecord() {
  // The wait may have ended on the word of another thread, which is still writing its record.
  Deadline(10s).poll([this] { return hasFault(); });
  raise({ErrorCode::InternalError, "a wait failed and left no record"});
}

std::shared_ptr<const uint64_t> FaultDomain::askWaits() {
  const auto put = [this](uint64_t query) {
    const std::scoped_lock lock(mutex_);
    for (Member* member : members_) {
      uint64_t* hostFlags = &member->status_->hostFlags;
      storeRelaxed(hostFlags, loadRelaxed(hostFlags) % PeerStatus::kQueryUnit + query * PeerStatus::kQueryUnit);
    }
  };
  ++askers_;
  put(++queries_);
  return {new uint64_t(queries_), [this, put](const uint64_t* query) {
            delete query;
            if (--askers_ == 0) put(0);
          }};
}

template <class Visit>
void FaultDomain::forEachWait(uint64_t query, Visit visit) {
  const std::scoped_lock lock(mutex_);
  for (const Member* member : members_) {
    for (const WaitReport& report : member->status_->reports) {
      if (loadAcquire(&report.query) < query) continue;  // Pairs with `reportWait`.
      visit(*member, Wait{member->route_, Duration(loadRelaxed(&report.nanoseconds)),
                          static_cast<Awaited>(loadRelaxed(&report.awaited)), loadRelaxed(&report.expected),
                          loadRelaxed(&report.seen)});
    }
  }
}

std::vector<FaultDomain::Wait> FaultDomain::waitsSince(uint64_t query) {
  std::vector<Wait> waits;
  forEachWait(query, [&](const Member& member, const Wait& wait) {
    if (isForRank(wait.awaited, member)) waits.push_back(wait);
  });
  return waits;
}

std::vector<FaultDomain::Wait> FaultDomain::sampleWaits() {
  if (isFinal_) return {};
  if (!sampleQuery_) {
    sampleQuery_ = askWaits();
    sampling_ = loop_->after(RootCauseSearch::kLimit, [this] { sampleQuery_.reset(); });
  }
  std::vector<Wait> waits = waitsSince(*sampleQuery_);
  if (!options_.hostWaits) return waits;
  for (const auto& [peer, duration] : options_.hostWaits()) {
    const std::scoped_lock lock(mutex_);
    const auto member = std::ranges::find(members_, peer, &Member::rank);
    if (member != members_.end()) waits.push_back({(*member)->route_, duration, Awaited::Nothing, 0, 0});
  }
  return waits;
}

void FaultDomain::failOverdueWaits(uint64_t query) {
  std::optional<FaultRecord> overdue;
  forEachWait(query, [&](const Member& member, const Wait& wait) {
    if (isForRank(wait.awaited, member) || wait.duration < timeout()) return;
    overdue = FaultRecord{0, member.status_.get(), FaultCause::TimedOut, wait.awaited, wait.expected, wait.seen};
  });
  if (overdue && !hasFault()) take(*overdue);
}

bool FaultDomain::isForRank(Awaited awaited, const Member& member) const {
  const bool isForProgram = awaited != Awaited::Proxy && awaited != Awaited::Nic && awaited != Awaited::Context;
  return isForProgram && member.rank() >= 0 && member.rank() != options_.rank;
}

void FaultDomain::searchRootCause(const TimeoutReport& timeoutReport, const Route* lateRank) {
  if (isFinal_) return;
  if (!search_) search_ = std::make_unique<DomainSearch>(*this, *loop_, timeoutReport);
  if (lateRank != nullptr) search_->follow(*lateRank);
}

}  // namespace weft::detail
