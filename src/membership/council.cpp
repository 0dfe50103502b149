#include "membership/council.hpp"

#include <list>
#include <numeric>

#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "membership/sitting.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

/// Takes a council's desk over until the process ends. Else a rank that thaws would find the others gone, count them as
/// exited, and make a second team.
struct Tombstone final : Link::Owner {
  /// Keeps a visitor until it leaves, since a goodbye from here would count as an exit.
  struct Bench final : Link::Owner {
    void onFrame(Link& /*link*/, Frame /*frame*/) override {}
    void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override {}
  };

  void onFrame(Link& link, Frame frame) override {
    const auto epitaph = epitaphs.find(Reader(frame.payload, "visit").get<uint64_t>());
    if (epitaph == epitaphs.end()) return link.leave();
    link.send(epitaph->second);
    link.allowPayloads(kMaxMotionBytes);
    link.handOver(bench);
  }
  void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override {}

  Bench bench;
  std::shared_ptr<ExitWatches> exitWatches;  ///< Keeps the service too.
  std::map<uint64_t, MotionFrame> epitaphs;
};

}  // namespace

Council::Council(const Key& secret, const Address& interface)
    : secret_(secret),
      silenceLimit_(settings::kHeartbeatTimeout.seconds()),
      own_{hostHash(), service_->address(), makeRandom<Token>(),
           interface.empty() ? Address() : service_->listenOn(interface), exitWatches_->desk()} {
  loop_->call([this] {
    service_->addHandler(own_.desk, *this);
    beat();
  });
}

Council::~Council() {
  loop_->tearDown([this] {
    loop_->cancel(beating_);
    service_->removeHandler(own_.desk, *this);
    watches_.clear();
    Tombstone tombstone;
    for (const auto& [id, voter] : std::exchange(voters_, {})) {
      if (const std::optional<MotionFrame> epitaph = voter.epitaph()) tombstone.epitaphs[id] = *epitaph;
    }
    if (tombstone.epitaphs.empty()) return;
    tombstone.exitWatches = exitWatches_;
    service_->addHandler(own_.desk, perProcess<std::list<Tombstone>>().emplace_back(std::move(tombstone)));
  });
}

void Council::seat(int rank, std::vector<Seat> seats) {
  rank_ = rank;
  seats_ = std::move(seats);
  members_.resize(seats_.size());
  std::iota(members_.begin(), members_.end(), 0);
  // After a cut, a rank can hold a decision that the others have replaced with their own, for the same seats. Its
  // motions must not be taken for theirs.
  Writer desks;
  for (const Seat& seat : seats_) desks.put(seat.desk);
  const Bytes bytes = desks.take();
  rounds_ = hashOf({bytes.data(), bytes.size()}) >> 2U;
  if (!own_.tcp.empty()) loop_->call([this] { watchForExits(); });
}

/// The proofs matter only once half of the team has exited, and then all are needed. A large team does without them.
void Council::watchForExits() {
  constexpr size_t kMostWatches = 64;
  if (seats_.size() - std::ranges::count(seats_, own_.host, &Seat::host) > kMostWatches) return;
  for (const int rank : members_) {
    if (seats_[rank].host != own_.host) watches_[rank] = exitWatches_->watch(seats_[rank], silenceLimit_);
  }
}

Address Council::interfaceFor(const std::vector<int>& ranks) const {
  const bool spansHosts = std::ranges::any_of(ranks, [&](int rank) { return seats_[rank].host != own_.host; });
  return spansHosts ? own_.tcp.withoutPort() : Address();
}

void Council::onFrame(Link& link, Frame frame) {
  const auto topic = Reader(frame.payload, "visit").get<uint64_t>();
  if (topic != kStatusTopic) return voters_[topic].welcome(link);
  witness_ != nullptr ? witness_->reportTo(link) : link.leave();
}

void Council::beat() {
  const Clock::time_point now = Clock::now();
  const Duration gap = now - std::exchange(lastBeat_, now);
  // Had the others given this rank up, that would be a fault by now.
  const bool isForgiven = now - gapEnd_ > silenceLimit_ + gap && witness_ != nullptr && witness_->isHealthy();
  if (gap >= longestGap_ || isForgiven) longestGap_ = gap, gapEnd_ = now;
  loop_->cancel(beating_);
  beating_ = loop_->after(std::min<Duration>(silenceLimit_ / 8, 500ms), [this] { beat(); });
}

bool Council::hasStoodStillFor(Duration duration) {
  beat();
  return longestGap_ >= duration;
}

Motion Council::nextByMajority() const {
  if (exclusion_) exclusion_->raise();
  return {rounds_ + 1, members_, false, {}, {}, {}};
}

Motion Council::nextAmong(std::vector<int> ranks) {
  const uint64_t list = hashOf({reinterpret_cast<const char*>(ranks.data()), ranks.size() * sizeof(int)});
  return {(list + ++roundsByList_[list]) | uint64_t{1} << 63U, std::move(ranks), true, {}, {}, {}};
}

void Council::forget(uint64_t motion) {
  loop_->call([&] { voters_.erase(motion); });
}

Words Council::decide(const Motion& motion, const std::function<std::optional<Fault>()>& findFault) {
  // After so long the others may have made a team, and ended its work.
  const auto trustsExits = [&] { return !hasStoodStillFor(std::min(silenceLimit_, motion.timeout + 1s)); };
  const auto proofOf = [&](int rank) {
    const auto watch = watches_.find(rank);
    return watch != watches_.end() ? watch->second->proofFor(motion.id) : ExitWatch::Proof::None;
  };
  std::optional<Sitting> sitting;
  const std::shared_ptr<void> ending(nullptr, [&](void*) { loop_->tearDown([&] { sitting.reset(); }); });
  std::optional<Decision> decision;
  std::optional<Fault> failure;
  for (Duration pause = 100us; !decision && !failure; pause = std::min<Duration>(pause + pause / 16, 10ms)) {
    std::this_thread::sleep_for(pause);
    Vigil::keep();
    const std::optional<Fault> interruption = findFault();
    loop_->call([&] {
      Voter& voter = voters_[motion.id];
      if (interruption) voter.withdraw(*interruption);
      if (!sitting)
        sitting.emplace(*loop_, seats_, rank_, motion, voter, silenceLimit_, Leader::Exits{trustsExits, proofOf});
      if (!voter.isOver()) sitting->advance();
      decision = voter.decision();
      failure = voter.withdrawal();
      if (decision && !decision->isKnownToAll && decision->words.contains(rank_)) exitWatches_->announce(motion.id);
    });
  }

  if (decision && decision->words.contains(rank_)) {
    if (!motion.needsAll) {
      if (decision->words.size() == seats_.size()) forget(rounds_);
      rounds_ = motion.id;
      std::erase_if(members_, [&](int rank) { return !decision->words.contains(rank); });
    }
    return std::move(decision->words);
  }
  Fault fault = failure.value_or(Fault{ErrorCode::RemoteError, "the other ranks have gone on without it"});
  if (motion.needsAll) fault.raise();
  fault.message = text("rank {} is out of its team: {}", rank_, fault.message);
  exclusion_ = fault;
  fault.raise();
}

}  // namespace weft::detail
