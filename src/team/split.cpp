#include "team/regroup.hpp"
#include "team/setup/gather_bytes.hpp"

namespace weft::detail {

namespace {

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
  const TeamLinks links =
      pending.join(static_cast<int>(std::ranges::find(formerRanks, parent.rank) - formerRanks.begin()), contacts);
  scope.cover(links);
  return TeamState::form(links, origin, options, std::move(formerRanks), &parent);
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
  std::vector<int> fellows;
  for (int rank = 0; rank < teamInfo.ranks(); ++rank) {
    if (colors[rank] == choice.color) fellows.push_back(rank);
  }

  const Membership& membership = *team.links().membership;
  std::optional<PendingTeam> pending;
  RankValues values;
  for (Bytes& value : gatherBytes(bootstrap, "listen for its new team", [&] {
         if (choice.color >= 0)
           pending.emplace(membership.keyFor(text("split {}", call)), membership.interfaceFor(fellows));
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
  if (choice.color >= 0)
    pending.emplace(membership.keyFor(text("motion {}", proposal.id)), membership.interfaceFor(proposal.acceptors));
  proposal.value = valueFor(choice, pending);
  proposal.timeout = team.teamInfo().timeout;
  const RankValues values = membership.decide(proposal, [&] {
    const std::optional<Fault> fault = scope.fault();
    return fault ? fault : InterruptCheck::interruption(membership.rank());
  });
  releaseIfFailed();
  if (!pending) return nullptr;
  TeamPointer part = formPart(values, team.teamInfo(), choice, *pending, nullptr, options, scope);
  if (part->formerRanks().size() == values.size()) membership.forget(proposal.id);
  return part;
}

}  // namespace weft::detail
