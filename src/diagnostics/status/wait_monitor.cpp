#include "diagnostics/status/wait_monitor.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "platform/device.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

enum class MonitorFrame : uint16_t { Notice };

/// A wait is long, and is logged, after this share of the time limit.
constexpr int kLongWaitsInLimit = 10;
/// Ranks review their waits at different moments, so a notice may take more than one period.
constexpr int64_t kLeastSilentReviews = 5;

/// Only on the service thread.
std::vector<WaitMonitor*>& monitorsOfProcess() { return perProcess<std::vector<WaitMonitor*>>(); }

Token monitorHandlerOf(const MemberAddress& member) {
  return deriveToken(member.service.key, asText(member.handlerId));
}

}  // namespace

WaitMonitor::WaitMonitor(const Membership& membership, Mesh& mesh, FaultDomain& domain, const Journal& journal,
                         Device device)
    : membership_(membership),
      mesh_(mesh),
      domain_(domain),
      journal_(journal),
      device_(device),
      limit_(domain.timeout()),
      period_(std::clamp<Duration>(limit_ / 60, 200ms, 10s)),
      handlerId_(monitorHandlerOf(membership.ownAddress())),
      name_(membership.names().describe(membership.rank())),
      linkOptions_(Service::linkOptions({})) {
  loop_->call([this] {
    service_->addHandler(handlerId_, *this);
    monitorsOfProcess().push_back(this);
    timer_ = loop_->after(period_, [this] { askWaits(); });
  });
}

WaitMonitor::~WaitMonitor() {
  loop_->tearDown([this] {
    loop_->cancel(timer_);
    query_.reset();
    std::erase(monitorsOfProcess(), this);
    service_->removeHandler(handlerId_, *this);
    for (const auto& [peer, link] : std::exchange(toAwaited_, {})) link->leave();
    for (const auto& [key, link] : std::exchange(fromWaiters_, {})) link->leave();
  });
}

void WaitMonitor::askWaits() {
  const Duration timeToAnswer = std::min<Duration>(period_ / 2, 500ms);
  query_ = domain_.askWaits();
  timer_ = loop_->after(timeToAnswer, [this, timeToAnswer] {
    timer_ = loop_->after(period_ - timeToAnswer, [this] { askWaits(); });
    review();
  });
}

std::vector<WaitMonitor::Wait> WaitMonitor::collectWaits() {
  const std::shared_ptr<const uint64_t> query = std::move(query_);
  domain_.failOverdueWaits(*query);
  if (domain_.hasFault()) return {};
  std::vector<Wait> waits;
  for (const FaultDomain::Wait& wait : domain_.waitsSince(*query)) {
    const bool namesCall = wait.awaited == Awaited::Call || wait.awaited == Awaited::Transfer;
    waits.push_back(
        {wait.peer.rank, wait.duration, namesCall ? domain_.options().nameOfCall(wait.expected) : "a call"});
  }
  for (const auto& [peer, duration] : mesh_.waitList()->read())
    waits.push_back({peer, duration, "a collective call of the host"});
  std::ranges::sort(waits, std::greater(), &Wait::duration);
  return waits;
}

void WaitMonitor::review() {
  const Duration longWait = limit_ / kLongWaitsInLimit;
  std::vector<Wait> waits = collectWaits();
  isWaiting_ = !waits.empty() && waits.front().duration >= longWait / 10;
  std::erase_if(waits, [&](const Wait& wait) { return wait.duration < longWait; });
  // A thread that has not had its turn on a core or a GPU has not answered.
  hasMissedAnswer_ = waits.empty() && !waits_.empty() && !hasMissedAnswer_;
  if (hasMissedAnswer_) return;
  const bool isSameWait = !waits.empty() && !waits_.empty() && waits.front().duration > waits_.front().duration;
  waits_ = std::move(waits);
  if (!isSameWait) {
    hasLogged_ = false;
    silentReviews_ = 0;
    latestBySender_.clear();
  }
  linkToAwaited();
  if (waits_.empty()) return notifyWaiters();

  const int64_t mostSilentReviews = std::max(kLeastSilentReviews, (limit_ - longWait) / period_);
  if (++silentReviews_ <= mostSilentReviews || waits_.front().duration < limit_) return;
  domain_.raise({ErrorCode::Timeout, text("the ranks are waiting for each other: {}, and every rank that this depends "
                                          "on waits too, in this team or in another",
                                          describeWait())});
}

void WaitMonitor::linkToAwaited() {
  std::map<int, std::shared_ptr<Link>> former = std::exchange(toAwaited_, {});
  for (const Wait& wait : waits_) {
    toAwaited_.insert(former.extract(wait.peer));
    if (toAwaited_.contains(wait.peer)) continue;
    const MemberAddress& member = membership_.addresses().at(wait.peer);
    LinkOptions options = linkOptions_;
    options.key = member.service.key;
    const std::shared_ptr<Link> link = Link::dial(*loop_, member.addressFrom(membership_.ownAddress()), options, *this);
    link->send(ServiceFrame::ToHandler, Writer().put(monitorHandlerOf(member)).take());
    toAwaited_[wait.peer] = link;
  }
  for (const auto& [peer, link] : former) link->leave();
}

void WaitMonitor::notifyWaiters() {
  bool isHeldUp = false;
  bool isIdle = !isWaiting_;
  for (const WaitMonitor* other : monitorsOfProcess()) {
    if (!other->holdsUp(*this)) continue;
    isHeldUp = isHeldUp || !other->waits_.empty();
    isIdle = isIdle && !other->isWaiting_;
  }
  // The other teams have reviewed their waits by the second time.
  const bool wasIdle = std::exchange(wasIdle_, isIdle && !fromWaiters_.empty());
  if (!isHeldUp) send({handlerId_, ++noticesMade_, isIdle && wasIdle ? name_ : ""});
}

/// A team's next call is taken to be made like its latest: by the same thread, and in the same stream.
bool WaitMonitor::holdsUp(const WaitMonitor& other) const {
  if (&other == this || !other.waits_.empty()) return false;
  const Journal::Caller own = journal_.latestCaller();
  const Journal::Caller theirs = other.journal_.latestCaller();
  if (!isGpu(device_)) return own.thread == theirs.thread;
  constexpr uintptr_t kStreamPerThread = 2;  // In CUDA and in HIP.
  return isGpu(other.device_) && other.device_.id == device_.id && own.stream && own.stream == theirs.stream &&
         (own.stream != kStreamPerThread || own.thread == theirs.thread);
}

void WaitMonitor::take(const Notice& notice) {
  uint64_t& latest = latestBySender_[notice.sender];
  if (waits_.empty() || notice.number <= latest) return;
  latest = notice.number;
  silentReviews_ = 0;
  if (!notice.name.empty() && !std::exchange(hasLogged_, true)) {
    log(LogLevel::Warning,
        text("{} is late: {}, and goes on waiting (in team {})", notice.name, describeWait(), domain_.names().team()));
  }
  if (!nextForwarding_.passed()) return;
  nextForwarding_ = Deadline(period_ / 2);
  send(notice);
  constexpr std::string_view kElsewhere = "another team's ";
  Notice foreign = notice;
  if (!foreign.name.empty() && !foreign.name.starts_with(kElsewhere)) foreign.name.insert(0, kElsewhere);
  for (WaitMonitor* other : monitorsOfProcess()) {
    if (holdsUp(*other)) other->send(foreign);
  }
}

void WaitMonitor::send(const Notice& notice) {
  for (const auto& [key, link] : fromWaiters_) {
    link->send(MonitorFrame::Notice, Writer().put(notice.sender).put(notice.number).putBytes(notice.name).take());
  }
}

std::string WaitMonitor::describeWait() const {
  const Wait& wait = waits_.front();
  return text("{} has waited {:.0f} s for {} in {}", domain_.options().ownName, toSeconds(wait.duration),
              domain_.names().of(wait.peer), wait.call);
}

void WaitMonitor::onFrame(Link& link, Frame frame) {
  if (frame.payload.empty()) {  // A waiting rank has opened this link.
    fromWaiters_[&link] = link.shared_from_this();
    return;
  }
  Reader reader(frame.payload, "notice of a late rank");
  take({reader.get<Token>(), reader.get<uint64_t>(), printable(reader.getString(1024))});
}

void WaitMonitor::onEnd(Link& link, const LinkEnd& /*end*/) {
  fromWaiters_.erase(&link);
  const auto awaited = std::ranges::find(toAwaited_, &link, [](const auto& each) { return each.second.get(); });
  if (awaited == toAwaited_.end()) return;
  const int peer = awaited->first;
  toAwaited_.erase(awaited);
  // Such a rank has a time limit of its own, or it is gone, which the team's own links find out.
  take({handlerId_, ++noticesMade_, domain_.names().describe(peer)});
}

}  // namespace weft::detail
