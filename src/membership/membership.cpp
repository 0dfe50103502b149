#include "membership/membership.hpp"

#include <list>
#include <numeric>

#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "membership/leader.hpp"
#include "platform/identity.hpp"

namespace weft::detail {
namespace {

using namespace std::chrono_literals;

/// A rank's part in a proposal while its caller waits, on the service thread: it follows a leader for as long as there
/// is one, and else leads.
class Round {
 public:
  /// All outlive it.
  Round(EventLoop& loop, const std::vector<MemberAddress>& addresses, const RankNames& names, int rank,
        const Proposal& proposal, Acceptor& acceptor, Duration silenceLimit, Leader::Exits exits)
      : rank_(rank),
        culprit_(proposal.cause && proposal.cause->culprit < std::ssize(addresses) ? proposal.cause->culprit : -1),
        context_{loop,
                 addresses,
                 names,
                 proposal,
                 acceptor,
                 [this](int other) { return isLate(other); },
                 [=, this](int other) {
                   return isSuspect(other) ? std::min<Duration>(AcceptorLink::kGrace, silenceLimit) : silenceLimit;
                 },
                 std::move(exits)},
        end_(std::min<Duration>(kForever, proposal.timeout + silenceLimit) * 2 + 10s + delayBeforeLeading()) {
    acceptor.setValue(proposal.value);
  }

  /// To be called every millisecond or so, until the acceptor's part is over.
  void advance() {
    Acceptor& acceptor = context_.own;
    if (end_.passed()) return acceptor.withdraw({ErrorCode::Timeout, "the ranks have come to no decision in time"});
    highest_ = std::max({highest_, acceptor.promised(), leader_ ? leader_->highestBallot() : Ballot()});
    if (leader_ && leader_->ballot() == highest_) return leader_->advance();
    if (leader_) {
      for (const int rank : leader_->silentRanks()) silent_.insert(rank);
      leader_.reset();
      ++lostAttempts_;
    }
    if (acceptor.hasLeader()) return untilLeading_.reset();
    if (!untilLeading_) untilLeading_.emplace(delayBeforeLeading());
    if (!untilLeading_->passed()) return;
    untilLeading_.reset();
    leader_.emplace(context_, Ballot{highest_.attempt + 1, rank_});
  }

 private:
  /// A host that has lost its power or its cable takes all its ranks along.
  bool isSuspect(int rank) const {
    if (rank == rank_) return false;
    if (rank == culprit_ || silent_.contains(rank) || context_.own.lostLeaders().contains(rank)) return true;
    const uint64_t host = context_.addresses[rank].host;
    return culprit_ >= 0 && host == context_.addresses[culprit_].host && host != context_.addresses[rank_].host;
  }

  bool isLate(int rank) const {
    const Proposal& proposal = context_.proposal;
    const bool wasLate =
        rank == culprit_ && !proposal.needsAll && proposal.cause && proposal.cause->code == ErrorCode::Timeout;
    return Clock::now() - start_ >
           (wasLate ? std::min<Duration>(AcceptorLink::kGrace, proposal.timeout) : proposal.timeout);
  }

  /// Ranks try to lead in order, more slowly than a leader invites them. Competing leaders back off at random.
  Duration delayBeforeLeading() const {
    const std::vector<int>& acceptors = context_.proposal.acceptors;
    const auto ahead = std::ranges::count_if(acceptors, [&](int other) { return other < rank_ && other != culprit_; });
    const auto jitter = makeRandom<std::array<uint8_t, 1>>().front();
    return ahead * 5ms + ((1 << std::min(lostAttempts_, 8)) - 1) * jitter * 50us;
  }

  const int rank_;
  const int culprit_;
  const Leader::Context context_;
  const Clock::time_point start_ = Clock::now();
  std::set<int> silent_;
  Ballot highest_{};
  int lostAttempts_ = 0;
  const Deadline end_;
  std::optional<Deadline> untilLeading_;
  std::optional<Leader> leader_;
};

/// Replaces a `Membership` as its id's handler until the process ends. Otherwise a stopped rank that resumes would find
/// the others gone, count them as exited, and make a second team.
struct Tombstone final : Link::Owner {
  /// Keeps a client until it leaves, since a goodbye from here would count as an exit.
  struct IdleClients final : Link::Owner {
    void onFrame(Link& /*link*/, Frame /*frame*/) override {}
    void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override {}
  };

  void onFrame(Link& link, Frame frame) override {
    const auto tombstoneFrame = frames.find(Reader(frame.payload, "visit").get<uint64_t>());
    if (tombstoneFrame == frames.end()) return link.leave();
    link.send(tombstoneFrame->second);
    link.allowPayloads(kMaxPaxosBytes);
    link.handOver(idleClients);
  }
  void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override {}

  IdleClients idleClients;
  std::shared_ptr<ExitWatches> exitWatches;  ///< Keeps the service too.
  std::map<uint64_t, PaxosFrame> frames;
};

}  // namespace

Membership::Membership(const Key& secret, const Address& interface)
    : secret_(secret),
      silenceLimit_(settings::kHeartbeatTimeout.seconds()),
      own_{hostHash(), service_->address(), makeRandom<Token>(),
           interface.empty() ? Address() : service_->listenOn(interface), exitWatches_->handlerId()} {
  loop_->call([this] {
    service_->addHandler(own_.handlerId, *this);
    measureStall();
  });
}

Membership::~Membership() {
  loop_->tearDown([this] {
    loop_->cancel(stallTimer_);
    service_->removeHandler(own_.handlerId, *this);
    watches_.clear();
    std::map<uint64_t, PaxosFrame> frames;
    for (const auto& [id, acceptor] : std::exchange(acceptors_, {})) {
      if (const std::optional<PaxosFrame> tombstoneFrame = acceptor.tombstoneFrame()) frames[id] = *tombstoneFrame;
    }
    if (frames.empty()) return;
    Tombstone& tombstone = perProcess<std::list<Tombstone>>().emplace_back();
    tombstone.frames = std::move(frames);
    tombstone.exitWatches = exitWatches_;
    service_->addHandler(own_.handlerId, tombstone);
  });
}

void Membership::setRanks(int rank, std::vector<MemberAddress> addresses, RankNames names) {
  names_ = std::move(names);
  rank_ = rank;
  addresses_ = std::move(addresses);
  members_.resize(addresses_.size());
  std::iota(members_.begin(), members_.end(), 0);
  // After a partition, a rank can hold a decision that the others have replaced with their own, for the same addresses.
  // Its proposals must not be taken for theirs.
  Writer handlerIds;
  for (const MemberAddress& member : addresses_) handlerIds.put(member.handlerId);
  const Bytes bytes = handlerIds.take();
  rounds_ = hashOf({bytes.data(), bytes.size()}) >> 2U;
  if (!own_.tcp.empty()) loop_->call([this] { watchForExits(); });
}

/// The proofs matter only once half of the team has exited, and then all are needed. A large team does without them.
void Membership::watchForExits() {
  constexpr size_t kMostWatches = 64;
  if (addresses_.size() - std::ranges::count(addresses_, own_.host, &MemberAddress::host) > kMostWatches) return;
  for (const int rank : members_) {
    if (addresses_[rank].host != own_.host) watches_[rank] = exitWatches_->watch(addresses_[rank], silenceLimit_);
  }
}

TeamId Membership::teamId(const MemberAddress& first) const {
  TeamId id{};
  std::copy_n(authenticate(keyFor("name"), asText(first.handlerId)).begin(), id.size(), id.begin());
  return id;
}

Address Membership::interfaceFor(const std::vector<int>& ranks) const {
  const bool spansHosts = std::ranges::any_of(ranks, [&](int rank) { return addresses_[rank].host != own_.host; });
  return spansHosts ? own_.tcp.withoutPort() : Address();
}

void Membership::onFrame(Link& link, Frame frame) {
  const auto topic = Reader(frame.payload, "visit").get<uint64_t>();
  if (topic != kStatusTopic) return acceptors_[topic].accept(link);
  if (statusSource_ != nullptr) {
    statusSource_->reportTo(link);
  } else {
    link.leave();
  }
}

void Membership::measureStall() {
  const Clock::time_point now = Clock::now();
  const Duration gap = now - std::exchange(lastTick_, now);
  // Had the others given this rank up, that would be a fault by now.
  const bool isHarmless = now - gapEnd_ > silenceLimit_ + gap && statusSource_ != nullptr && statusSource_->isHealthy();
  if (gap >= longestGap_ || isHarmless) {
    longestGap_ = gap;
    gapEnd_ = now;
  }
  loop_->cancel(stallTimer_);
  stallTimer_ = loop_->after(std::min<Duration>(silenceLimit_ / 8, 500ms), [this] { measureStall(); });
}

bool Membership::hasStalledFor(Duration duration) {
  measureStall();
  return longestGap_ >= duration;
}

Proposal Membership::nextByMajority() const {
  if (exclusion_) exclusion_->raise();
  return {rounds_ + 1, members_, false, {}, {}, {}};
}

Proposal Membership::nextAmong(std::vector<int> ranks) {
  const uint64_t list = hashOf({reinterpret_cast<const char*>(ranks.data()), ranks.size() * sizeof(int)});
  return {(list + ++roundsByList_[list]) | uint64_t{1} << 63U, std::move(ranks), true, {}, {}, {}};
}

void Membership::forget(uint64_t proposal) {
  loop_->call([&] { acceptors_.erase(proposal); });
}

RankValues Membership::decide(const Proposal& proposal, const std::function<std::optional<Fault>()>& findFault) {
  // After so long the others may have made a team, and ended its work.
  const auto trustsExits = [&] { return !hasStalledFor(std::min(silenceLimit_, proposal.timeout + 1s)); };
  const auto proofOf = [&](int rank) {
    const auto watch = watches_.find(rank);
    return watch != watches_.end() ? watch->second->proofFor(proposal.id) : ExitWatch::Proof::None;
  };
  std::optional<Round> round;
  const std::shared_ptr<void> ending(nullptr, [&](void*) { loop_->tearDown([&] { round.reset(); }); });
  std::optional<Decision> decision;
  std::optional<Fault> failure;
  for (Duration pause = 100us; !decision && !failure; pause = std::min<Duration>(pause + pause / 16, 10ms)) {
    std::this_thread::sleep_for(pause);
    InterruptCheck::poll();
    const std::optional<Fault> interruption = findFault();
    loop_->call([&] {
      Acceptor& acceptor = acceptors_[proposal.id];
      if (interruption) acceptor.withdraw(*interruption);
      if (!round)
        round.emplace(*loop_, addresses_, names_, rank_, proposal, acceptor, silenceLimit_,
                      Leader::Exits{trustsExits, proofOf});
      if (!acceptor.isOver()) round->advance();
      decision = acceptor.decision();
      failure = acceptor.withdrawal();
      if (decision && !decision->isKnownToAll && decision->values.contains(rank_)) exitWatches_->announce(proposal.id);
    });
  }

  if (decision && decision->values.contains(rank_)) {
    if (!proposal.needsAll) {
      if (decision->values.size() == addresses_.size()) forget(rounds_);
      rounds_ = proposal.id;
      std::erase_if(members_, [&](int rank) { return !decision->values.contains(rank); });
    }
    return std::move(decision->values);
  }
  Fault fault = failure.value_or(Fault{ErrorCode::RemoteError, "the other ranks have gone on without it"});
  fault = names_.attribute(fault, fault.culprit);
  if (proposal.needsAll) fault.raise();
  fault.message = text("{} is out of its team: {}", names_.of(rank_), fault.message);
  exclusion_ = fault;
  fault.raise();
}

}  // namespace weft::detail
