#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "diagnostics/status/messages.hpp"

namespace weft::detail {

namespace {

using Presence = RankStatus::Presence;
using State = TeamStatus::State;

/// Shorter waits are part of a job's work.
constexpr double kLongWaitSeconds = 0.5;

std::vector<RankStatus::Wait> longWaitsOf(const TeamStatus& team, int rank) {
  std::vector<RankStatus::Wait> waits = team.ranks[rank].waits;
  std::erase_if(waits, [&](const RankStatus::Wait& wait) {
    return wait.seconds < kLongWaitSeconds || wait.peer < 0 || wait.peer >= std::ssize(team.ranks);
  });
  std::ranges::stable_partition(waits, [](const RankStatus::Wait& wait) { return !wait.call.empty(); });
  return waits;
}

/// "rank 5", or "ranks 2, 5 and 7".
std::string nameRanks(const TeamStatus& team, const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 8;
  std::string names = text("rank{} {}", ranks.size() > 1 ? "s" : "", team.ranks[ranks.front()].jobRank);
  for (size_t index = 1; index < ranks.size(); ++index) {
    if (index == kMostNamed) return text("{} and {} more", names, ranks.size() - index);
    names += text("{} {}", index + 1 == ranks.size() ? " and" : ",", team.ranks[ranks[index]].jobRank);
  }
  return names;
}

/// "all-reduce", from "allReduce(count ...)".
std::string kindOf(std::string_view call) {
  if (call.starts_with("allocate")) return "allocation";
  std::string kind;
  for (const char letter : call.substr(0, call.find('('))) {
    kind += letter >= 'A' && letter <= 'Z' ? "-" + lowerCase({&letter, 1}) : std::string(1, letter);
  }
  return kind;
}

/// Completes a sentence about a rank that holds up `waiter`, and waits for nobody in this team.
std::string describeDelay(const TeamStatus& team, int culprit, int waiter, const RankStatus::Wait& wait) {
  const RankStatus& late = team.ranks[culprit];
  if (late.presence == Presence::Gone) return "has left or died";
  if (late.presence == Presence::Silent) return "does not answer, so it is frozen or cut off";
  if (wait.call.starts_with("send(") || wait.call.starts_with("recv(")) {
    return text("has not matched {}'s {}", team.nameOf(waiter), wait.call);
  }
  if (wait.awaited == kSetUpWait) return text("has not done {}", kSetUpWait);
  const std::vector<RankStatus::Call>& calls = team.ranks[waiter].calls;
  const std::string kind = wait.call.empty() ? "collective" : kindOf(wait.call);
  const uint64_t next = late.collectives + 1;
  // On a GPU the waiter's host may be ahead, and its kernel in an earlier call or in a replay.
  const auto known = std::ranges::find(calls, next, &RankStatus::Call::number);
  const bool isThatCall = known == calls.end() || wait.call.empty() || known->text == wait.call;
  if (team.ranks[waiter].collectives >= next && isThatCall && !late.isInCall) {
    return text("has not entered {} {}", known != calls.end() ? kindOf(known->text) : kind, next);
  }
  if (!team.onGpu) return text("is slow within {} {}", kind, late.collectives);
  return text("has not reached the {} on its GPU, whose stream has other work first, or no replay of the graph", kind);
}

std::string describeCycle(const TeamStatus& team, const std::map<int, std::vector<RankStatus::Wait>>& waits) {
  constexpr size_t kMostNamed = 4;
  std::set<int> seen;
  int rank = waits.begin()->first;
  while (seen.insert(rank).second) rank = waits.at(rank).front().peer;
  std::string cycle = "the ranks wait for each other";
  for (seen.clear(); seen.insert(rank).second; rank = waits.at(rank).front().peer) {
    if (seen.size() > kMostNamed) return cycle + ", and so on";
    const RankStatus::Wait& wait = waits.at(rank).front();
    const std::vector<RankStatus::Call>& calls = team.ranks[rank].calls;
    const std::string call = wait.call.empty() && !calls.empty() ? calls.back().text : wait.call;
    cycle += text("{} {} for {} in {}", seen.size() == 1 ? ":" : ";", team.nameOf(rank), team.nameOf(wait.peer), call);
  }
  return cycle;
}

void diagnoseWaits(TeamStatus& team, const std::map<int, std::vector<RankStatus::Wait>>& waits) {
  std::map<int, std::string> delays;
  for (const auto& [waiter, list] : waits) {
    for (const RankStatus::Wait& wait : list) {
      if (!waits.contains(wait.peer)) delays.try_emplace(wait.peer, describeDelay(team, wait.peer, waiter, wait));
    }
  }
  team.state = State::Waiting;
  if (delays.empty()) {
    team.verdict = describeCycle(team, waits);
    return;
  }
  for (const auto& [rank, delay] : delays) team.culprits.push_back(rank);
  const std::vector<int> further(team.culprits.begin() + 1, team.culprits.end());
  team.verdict = text("{} {}", team.nameOf(team.culprits.front()), delays.begin()->second);
  if (!further.empty())
    team.verdict += text(", and {} {} behind too", nameRanks(team, further), further.size() > 1 ? "are" : "is");

  std::vector<int> waiters;
  waiters.reserve(waits.size());
  for (const auto& [waiter, list] : waits) waiters.push_back(waiter);
  const bool areAllOthers = waiters.size() > 1 && waiters.size() + delays.size() == team.ranks.size();
  team.verdict +=
      text("; {} wait{} for {}", areAllOthers ? text("the other {}", waiters.size()) : nameRanks(team, waiters),
           waiters.size() > 1 ? "" : "s", further.empty() ? "it" : "them");
}

void diagnoseTeam(TeamStatus& team) {
  std::map<int, std::vector<RankStatus::Wait>> waits;
  std::vector<int> silent;
  for (int rank = 0; rank < std::ssize(team.ranks); ++rank) {
    if (team.ranks[rank].jobRank < 0) team.ranks[rank].jobRank = rank;
    if (team.ranks[rank].presence == Presence::Silent) silent.push_back(rank);
    if (auto list = longWaitsOf(team, rank); !list.empty()) waits[rank] = std::move(list);
  }
  const auto failed = std::ranges::find_if(team.ranks, [](const RankStatus& each) { return !each.fault.empty(); });
  const uint64_t latest = std::ranges::max(team.ranks, {}, &RankStatus::collectives).collectives;
  if (failed != team.ranks.end()) {
    team.state = State::Failed;
    team.verdict = "the team has failed: " + failed->fault;
  } else if (!waits.empty()) {
    diagnoseWaits(team, waits);
  } else if (!silent.empty()) {
    team.state = State::Waiting;
    team.verdict = text("no answer comes from {}: frozen or cut off, though nobody waits yet", nameRanks(team, silent));
    team.culprits = silent;
  } else if (std::ranges::any_of(team.ranks, [](const RankStatus& each) { return each.isMoving || each.isInCall; })) {
    team.state = State::Running;
    team.verdict = text("the team is running, at collective {}", latest);
  } else {
    team.state = State::Idle;
    team.verdict = text("no rank waits for another, after {} collective{}", latest, latest == 1 ? "" : "s");
  }
}

/// Another team in which the process of this team's culprit waits; null if there is none.
const TeamStatus* findUpstream(const TeamStatus& team, const std::vector<TeamStatus>& teams) {
  if (team.culprits.empty()) return nullptr;
  const RankStatus& culprit = team.ranks[team.culprits.front()];
  for (const TeamStatus& other : teams) {
    for (int rank = 0; &other != &team && rank < std::ssize(other.ranks); ++rank) {
      const RankStatus& each = other.ranks[rank];
      if (each.process == culprit.process && each.host == culprit.host && !longWaitsOf(other, rank).empty())
        return &other;
    }
  }
  return nullptr;
}

}  // namespace

void diagnoseTeams(std::vector<TeamStatus>& teams) {
  for (TeamStatus& team : teams) diagnoseTeam(team);
  std::set<std::string> downstream;
  for (TeamStatus& team : teams) {
    const TeamStatus* upstream = findUpstream(team, teams);
    if (upstream == nullptr) continue;
    team.verdict += text(". Its process waits in team {}", upstream->name);
    downstream.insert(team.id);
  }
  std::ranges::stable_sort(teams, {}, [&](const TeamStatus& team) {
    const bool hasWaits = std::ranges::any_of(team.ranks, [](const RankStatus& each) { return !each.waits.empty(); });
    return std::tuple(team.state, downstream.contains(team.id), !hasWaits);
  });
}

}  // namespace weft::detail
