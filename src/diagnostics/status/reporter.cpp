#include "diagnostics/status/reporter.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"

namespace weft::detail {
namespace {

/// Asks every rank of a team for its report, and passes each on to the client. It lives on the service thread.
class Survey {
 public:
  /// `client` outlives it.
  Survey(EventLoop& loop, const Membership& membership, Link& client)
      : loop_(loop),
        own_(membership.ownAddress()),
        addresses_(membership.addresses()),
        names_(membership.names()),
        client_(client) {
    askMore();
  }

 private:
  void askMore() {
    using Presence = RankStatus::Presence;
    constexpr size_t kMostAtOnce = 512;
    for (; asked_ < std::ssize(addresses_) && queries_.size() < kMostAtOnce; ++asked_) {
      const auto done = [this, rank = asked_](const Frame* answer, const LinkEnd* end) {
        const bool isGone = end != nullptr && (end->isRefused || end->kind == LinkEnd::Kind::Left);
        Writer reply;
        names_.identityOf(rank).write(reply.put(rank));
        reply.put(answer != nullptr ? Presence::Answered : isGone ? Presence::Gone : Presence::Silent);
        client_.send(StatusFrame::Rank, reply.putRaw(answer != nullptr ? answer->payload : Bytes()).take());
        queries_.erase(rank);
        askMore();
      };
      const MemberAddress& member = addresses_[asked_];
      queries_.try_emplace(asked_, loop_, member.addressFrom(own_),
                           LinkOptions{member.service.key, kStatusSilenceLimit, kMaxReportBytes / 2},
                           ServiceFrame::ToHandler, member.requestFor(kStatusTopic), done);
    }
  }

  EventLoop& loop_;
  const MemberAddress own_;
  const std::vector<MemberAddress> addresses_;
  const RankNames names_;
  Link& client_;
  int32_t asked_ = 0;
  std::map<int, Query> queries_;
};

/// Where `weft status` finds the teams of this process. It lives on the service thread, and listens while there are
/// any.
class StatusServer final : private Link::Owner {
 public:
  void add(EventLoop& loop, const Membership& membership, bool onGpu) {
    loop_ = &loop;
    teams_[&membership] = headingOf(membership, onGpu);
    try {
      if (!listener_) listener_ = Listener::open(loop, statusAddress(ownProcess()), statusOptions(), *this);
    } catch (const SysError& error) {
      log(LogLevel::Warning, text("weft status cannot see this process: {}", error.what()));
    }
  }

  void remove(const Membership& membership) {
    teams_.erase(&membership);
    if (!teams_.empty()) return;
    if (listener_) std::exchange(listener_, nullptr)->close();
    for (const auto& [link, client] : std::exchange(clients_, {})) link->leave();
  }

 private:
  struct Client {
    std::shared_ptr<Link> link;
    std::unique_ptr<Survey> survey;
  };

  void onFrame(Link& link, Frame frame) override {
    Client& client = clients_[&link];
    client.link = link.shared_from_this();
    Reader request(frame.payload, "request for status");
    request.require(!client.survey && frame.as<StatusFrame>() <= StatusFrame::Survey);
    if (frame.as<StatusFrame>() == StatusFrame::List) {
      Writer list;
      for (const auto& [membership, heading] : teams_) list.put(heading);
      return link.send(StatusFrame::List, list.take());
    }

    const auto id = request.get<TeamId>();
    const auto team = std::ranges::find(teams_, id, [](const auto& each) { return each.second.id; });
    request.require(team != teams_.end());
    client.survey = std::make_unique<Survey>(*loop_, *team->first, link);
  }

  void onEnd(Link& link, const LinkEnd& /*end*/) override { clients_.erase(&link); }

  EventLoop* loop_ = nullptr;
  std::shared_ptr<Listener> listener_;
  std::map<const Membership*, TeamHeading> teams_;
  std::map<Link*, Client> clients_;
};

}  // namespace

TeamHeading headingOf(const Membership& membership, bool onGpu) {
  TeamHeading heading{membership.teamId(), static_cast<int32_t>(membership.addresses().size()), onGpu ? 1 : 0, {}};
  membership.names().team().copy(heading.name.data(), kMaxTeamNameBytes);
  return heading;
}

Reporter::Reporter(Membership& membership, FaultDomain& domain, const Journal& journal, std::function<bool()> isInCall,
                   bool onGpu)
    : membership_(membership), domain_(domain), journal_(journal), isInCall_(std::move(isInCall)) {
  loop_->call([&] {
    membership_.setStatusSource(this);
    perProcess<StatusServer>().add(*loop_, membership_, onGpu);
  });
}

Reporter::~Reporter() {
  loop_->tearDown([this] {
    perProcess<StatusServer>().remove(membership_);
    membership_.setStatusSource(nullptr);
    while (!clients_.empty()) dismiss(*clients_.begin()->first);
  });
}

void Reporter::reportTo(Link& link) {
  constexpr std::chrono::milliseconds kWatchingTime{200};
  link.handOver(*this);
  const auto answer = [this, &link] {
    link.send(StatusFrame::Report, report(clients_.at(&link)));
    dismiss(link);
  };
  clients_[&link] = {link.shared_from_this(), domain_.askWaits(), journal_.calls(),
                     loop_->after(kWatchingTime, answer)};
}

void Reporter::dismiss(Link& link) {
  link.leave();
  loop_->cancel(clients_.extract(&link).mapped().timer);
}

Bytes Reporter::report(const Client& client) {
  RankStatus status;
  // Until its root cause is found, a time-out shows as the wait that it ended.
  if (!domain_.awaitsVerdict()) status.fault = domain_.peekFault().value_or(Fault()).message;
  status.collectives = journal_.collectives();
  status.isInCall = isInCall_();
  status.isMoving = journal_.calls() != client.callsBefore;

  const DomainOptions& options = domain_.options();
  for (const auto& [signature, place] : journal_.latest()) {
    status.calls.push_back({static_cast<uint64_t>(std::max<int64_t>(place, 0)),
                            place < 0 ? static_cast<int>(~place) : -1, options.nameOfCall(signature)});
  }
  for (const FaultDomain::Wait& wait : domain_.waitsSince(*client.query)) {
    if (status.waits.size() == kMaxReportedWaits) break;
    const bool namesCall = wait.awaited == Awaited::Call || wait.awaited == Awaited::Transfer;
    const std::string call = namesCall ? options.nameOfCall(wait.expected) : "";
    status.waits.push_back(
        {wait.peer.rank, toSeconds(wait.duration),
         namesCall ? "its part in " + call : describeAwaited(wait.awaited, wait.expected, wait.seen, options), call});
  }
  for (const auto& [peer, duration] : options.hostWaits()) {
    if (status.waits.size() < kMaxReportedWaits)
      status.waits.push_back({peer, toSeconds(duration), std::string(kSetUpWait), ""});
  }
  return serializeReport(status);
}

}  // namespace weft::detail
