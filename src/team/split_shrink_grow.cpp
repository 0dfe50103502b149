// A team's `Membership` decides a shrink or a grow, so that all ranks that go on do so in the same team.

#include "team/split_shrink_grow.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "bootstrap/collectives.hpp"

namespace weft::detail {

namespace {

class AbortOnInterruption final : InterruptCheck {
 public:
  explicit AbortOnInterruption(TeamState& team) : team_(team) {}

 private:
  bool isInterruptRequested() noexcept override {
    poll();
    if (!isInterrupted()) return false;
    team_.abort();
    return true;
  }

  TeamState& team_;
};

/// `CallQueue::beginHostCollective`. A collective cannot be taken back, so an interruption of the caller's
/// `InterruptCheck` aborts the team.
uint64_t beginUnlessInterrupted(TeamState& team, Collective collective) {
  const AbortOnInterruption interruptCheck(team);
  return team.calls().beginHostCollective(collective);
}

Bytes valueFor(Choice choice, const std::optional<PendingTeam>& pending) {
  return Writer().put(choice).putRaw(pending ? pending->contact() : Bytes()).take();
}

TeamPointer formPart(const RankValues& values, const TeamInfo& parent, Choice choice, PendingTeam& pending,
                     const Mesh* origin, const TeamOptions& options, const Interrupter::Scope& scope) {
  std::map<std::pair<int, int>, Bytes> contactsByKeyAndRank;
  for (const auto& [other, value] : values) {
    Reader reader(value, "rank's choice");
    const auto theirs = reader.get<Choice>();
    if (theirs.color == choice.color)
      contactsByKeyAndRank[{theirs.key, other}] = {reader.rest().begin(), reader.rest().end()};
  }
  std::vector<int> formerRanks;
  std::vector<Bytes> contacts;
  for (auto& [place, contact] : contactsByKeyAndRank)
    formerRanks.push_back(place.second), contacts.push_back(std::move(contact));
  const TeamLinks links = pending.join(
      static_cast<int>(std::ranges::find(formerRanks, parent.rank) - formerRanks.begin()), contacts, options.name);
  scope.cover(links);
  return TeamState::form(links, origin, options, std::move(formerRanks), &parent);
}

/// The first byte of a rank's value. A fault can end `grow` on one rank before another has entered it, so they may mix.
enum class Intent : char { Shrink, KeepGrownTeam, DropGrownTeam };

Intent intentOf(const Bytes& value) { return Reader(value, "rank's word").getEnum(Intent::DropGrownTeam); }

struct Survivors {
  TeamLinks links;
  std::vector<int> formerRanks;
};

Survivors agreeOnSurvivors(Membership& membership, Duration timeout, const std::optional<Fault>& cause,
                           std::string_view name, const Interrupter::Scope& scope) {
  while (true) {
    Proposal proposal = membership.nextByMajority();
    PendingTeam pending(membership, text("motion {}", proposal.id), proposal.acceptors);
    proposal.value = Writer().put(Intent::Shrink).putRaw(pending.contact()).take();
    proposal.timeout = timeout;
    proposal.cause = cause;
    std::vector<int> ranks;
    std::vector<Bytes> contacts;
    for (const auto& [rank, value] : membership.decide(proposal, [&] { return scope.fault(); })) {
      ranks.push_back(rank);
      if (intentOf(value) == Intent::Shrink) contacts.emplace_back(value.begin() + 1, value.end());
    }
    if (contacts.size() < ranks.size()) continue;
    return {pending.join(static_cast<int>(std::ranges::find(ranks, membership.rank()) - ranks.begin()), contacts, name),
            ranks};
  }
}

UniqueId shareId(TeamState& team, int size, const std::optional<UniqueId>& id) {
  struct GrowRequest {
    int32_t size;
    int32_t hasId;
    UniqueId id;
  };

  const int ranks = team.teamInfo().ranks();
  std::vector<GrowRequest> requests(ranks);
  requests[team.teamInfo().rank] = {size, id ? 1 : 0, id.value_or(UniqueId())};
  team.links().bootstrap->allGather(requests.data(), sizeof(GrowRequest));
  const auto given = std::ranges::find(requests, 1, &GrowRequest::hasId);
  if (given == requests.end()) throwInvalid("no rank has given grow the id under which the newcomers join");
  for (int rank = 0; rank < ranks; ++rank) {
    const GrowRequest& request = requests[rank];
    if (request.size != given->size || (request.hasId != 0 && request.id != given->id)) {
      throwInvalid("rank {} and rank {} have given grow different {}", given - requests.begin(), rank,
                   request.size != given->size ? "sizes" : "ids");
    }
  }
  if (size <= ranks || size > kMaxBootstrapRanks) {
    throwInvalid("a team of {} ranks can grow to between {} and {}, not to {}", ranks, ranks + 1, kMaxBootstrapRanks,
                 size);
  }
  return given->id;
}

RendezvousInfo rendezvousToGrow(const UniqueId& id) {
  RendezvousInfo rendezvousInfo = RendezvousInfo::underId(id);
  // This id is always passed on, so no rank may wait at WEFT_COMM_ID once its rendezvous has failed.
  rendezvousInfo.atCommId = {};
  rendezvousInfo.isOwnId = false;
  return rendezvousInfo;
}

/// `scope` is null for a newcomer.
TeamPointer formWithNewcomers(const RendezvousInfo& rendezvousInfo, int rank, int size, Duration timeout,
                              const TeamOptions& options, const Interrupter::Scope* scope) {
  const auto bootstrap = std::make_shared<TcpBootstrap>(joinMesh(rendezvousInfo, rank, size, Deadline(timeout)));
  if (scope != nullptr) scope->cover({nullptr, bootstrap});
  const TeamLinks links = linkRanks(*bootstrap, options.name);
  if (scope != nullptr) scope->cover(links);
  return TeamState::form(links, meshOf(*bootstrap), options);
}

/// A fault in the last moment leaves some ranks with the grown team and others without. Throws unless all have it.
void agreeToKeep(TeamState& team, const std::optional<Fault>& failure, const Interrupter::Scope& scope) {
  Membership& membership = *team.links().membership;
  Proposal proposal = membership.nextByMajority();
  Writer value;
  if (failure) {
    value.put(Intent::DropGrownTeam).putFault(*failure);
  } else {
    value.put(Intent::KeepGrownTeam);
  }
  proposal.value = value.take();
  // Another rank may have to wait for the rendezvous, the links and the team before it proposes.
  proposal.timeout = bounded(3.0 * team.domain().timeoutForRanks() + std::chrono::seconds(5));
  proposal.cause = team.domain().fault();
  bool hasProposed = false;
  const auto findFault = [&]() -> std::optional<Fault> {
    if (!failure) return scope.fault();
    if (std::exchange(hasProposed, true))
      team.check();  // It knows the outcome, and `shrink` takes the proposal up again.
    return std::nullopt;
  };
  for (const auto& [rank, theirs] : membership.decide(proposal, findFault)) {
    if (intentOf(theirs) == Intent::KeepGrownTeam) continue;
    team.check();
    if (intentOf(theirs) == Intent::Shrink)
      throwInvalid("rank {} called shrink, and rank {} grow", rank, membership.rank());
    Reader(ByteView(theirs).subspan(1), "rank's word").getFault().raise();
  }
  if (failure) failure->raise();
}

/// Sets `id` once this rank knows it.
TeamPointer growWith(TeamState& team, int size, std::optional<UniqueId>& id, const TeamOptions& options) {
  const Interrupter::Scope scope(team.interrupter());
  const TeamInfo& teamInfo = team.teamInfo();
  // Until the id is shared, no other rank may be able to tell the newcomers of this one's death.
  const std::shared_ptr<void> expected = id ? announceArrival(*id, teamInfo.rank) : nullptr;
  beginUnlessInterrupted(team, Collective::Grow);
  id = shareId(team, size, id);
  TeamPointer grown;
  std::optional<Fault> failure;
  try {
    RendezvousInfo rendezvousInfo = rendezvousToGrow(*id);
    rendezvousInfo.findFault = [&] { return team.domain().fault(); };
    grown = formWithNewcomers(rendezvousInfo, teamInfo.rank, size, team.domain().timeoutForRanks(), options, &scope);
    team.check();
  } catch (const Error& error) {
    failure = Fault::of(error);
  } catch (const BaseError& error) {
    failure = failureToJoin(team.links().mesh(), error);
  }

  try {
    agreeToKeep(team, failure, scope);
  } catch (const Error& error) {
    if (grown) grown->cancel(Fault::of(error));
    throw;
  }
  try {
    grown->confirm();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is the new team's fault, and that is the team now
  }
  return grown;
}

}  // namespace

TeamPointer splitTeam(TeamState& team, Choice choice, const TeamOptions& options) {
  const Interrupter::Scope scope(team.interrupter());
  const uint64_t call = beginUnlessInterrupted(team, Collective::Split);
  const TeamInfo& teamInfo = team.teamInfo();
  Bootstrap& bootstrap = *team.links().bootstrap;
  std::vector<int> colors(teamInfo.ranks());
  colors[teamInfo.rank] = choice.color;
  bootstrap.allGather(colors.data(), sizeof(int));
  // All wait for this rank in the next step.
  if (teamInfo.shape.onGpu) unpinDroppedViews(team.links().membership->teamId());
  std::vector<int> sameColor;
  for (int rank = 0; rank < teamInfo.ranks(); ++rank) {
    if (colors[rank] == choice.color) sameColor.push_back(rank);
  }

  const Membership& membership = *team.links().membership;
  std::optional<PendingTeam> pending;
  RankValues values;
  for (Bytes& value : gatherBytes(bootstrap, "listen for its new team", [&] {
         if (choice.color >= 0) pending.emplace(membership, text("split {}", call), sameColor);
         return valueFor(choice, pending);
       })) {
    values.emplace(values.size(), std::move(value));
  }
  return pending ? formPart(values, teamInfo, choice, *pending, &team.links().mesh(), options, scope) : nullptr;
}

TeamPointer splitAmong(TeamState& team, std::vector<int> ranks, Choice choice, const TeamOptions& options) {
  const Interrupter::Scope scope(team.interrupter());
  // A team without a fault stays in use, and must hold its streams after a later one.
  const auto releaseIfFailed = [&team] {
    if (team.domain().hasFault()) team.releaseStreams();
  };
  releaseIfFailed();
  Membership& membership = *team.links().membership;
  Proposal proposal = membership.nextAmong(std::move(ranks));
  std::optional<PendingTeam> pending;
  if (choice.color >= 0) pending.emplace(membership, text("motion {}", proposal.id), proposal.acceptors);
  proposal.value = valueFor(choice, pending);
  proposal.timeout = team.domain().timeoutForRanks();
  const RankValues values = membership.decide(proposal, [&] {
    const std::optional<Fault> fault = scope.fault();
    return fault ? fault : interruption(membership.names().numberOf(membership.rank()));
  });
  releaseIfFailed();
  if (!pending) return nullptr;
  TeamPointer part = formPart(values, team.teamInfo(), choice, *pending, nullptr, options, scope);
  if (part->formerRanks().size() == values.size()) membership.forget(proposal.id);
  return part;
}

TeamPointer shrinkTeam(TeamState& team, const TeamOptions& options) {
  constexpr int kMostRetries = 3;
  team.beginShrinking();
  const Interrupter::Scope scope(team.interrupter());
  std::shared_ptr<Membership> membership = team.links().membership;
  std::optional<Fault> cause = team.domain().fault();
  std::vector<int> formerRanks;
  // Some ranks may have got the new team before it failed. They shrink it, so the others go on with its `Membership`
  // too.
  for (int retries = 0;;) {
    auto [links, ranks] = agreeOnSurvivors(*membership, team.domain().timeoutForRanks(), cause, options.name, scope);
    if (ranks.size() == formerRanks.size()) ++retries;
    if (!formerRanks.empty()) std::ranges::transform(ranks, ranks.begin(), [&](int rank) { return formerRanks[rank]; });
    formerRanks = std::move(ranks);
    membership = links.membership;
    scope.cover(links);
    try {
      return TeamState::form(links, nullptr, options, formerRanks, &team.teamInfo());
    } catch (const Error& error) {
      if (error.getErrorCode() == ErrorCode::InvalidUsage || retries == kMostRetries) throw;
      cause = links.mesh().fault();
    }
  }
}

TeamPointer growTeam(TeamState& team, int size, const std::optional<UniqueId>& id, const TeamOptions& options) {
  std::optional<UniqueId> known = id;
  try {
    return growWith(team, size, known, options);
  } catch (const Error&) {
    // The team's links may have heard of a death before its calls have.
    if (const std::optional<Fault> fault = team.links().mesh().fault()) team.cancel(*fault);
    // A fault of the team is the root cause, and newcomers would otherwise wait for it until their time is up.
    const std::optional<Fault> fault = team.domain().fault();
    if (!fault) throw;
    if (known) cancelRendezvous(*known, *fault);
    fault->raise();
  }
}

TeamPointer joinTeam(const UniqueId& id, int rank, int size, const TeamOptions& options) {
  configureLog();
  if (size < 2 || size > kMaxBootstrapRanks)
    throwInvalid("a grown team has from 2 to {} ranks, not {}", kMaxBootstrapRanks, size);
  checkRank(rank, size);
  if (rank == 0) throwInvalid("a newcomer cannot be rank 0; the team's own ranks keep their numbers");
  const TeamPointer team = formWithNewcomers(rendezvousToGrow(id), rank, size, timeoutOf(options), options, nullptr);
  team->confirm();  // The others enter this barrier once they have decided to keep the team.
  return team;
}

}  // namespace weft::detail
