#include "team/regroup.hpp"
#include "team/setup/gather_bytes.hpp"

namespace weft::detail {

namespace {

Bytes wordFor(Choice choice, const std::optional<Opening>& opening) {
  return Writer().put(choice).putRaw(opening ? opening->card() : Bytes()).take();
}

TeamPointer formPart(const Words& words, const Census& parent, Choice choice, Opening& opening, const Mesh* origin,
                     const TeamOptions& options, const Interrupter::Scope& scope) {
  std::map<std::pair<int, int>, Bytes> cardsByKeyAndRank;
  for (const auto& [other, word] : words) {
    Reader reader(word, "rank's choice");
    const auto theirs = reader.get<Choice>();
    if (theirs.color == choice.color)
      cardsByKeyAndRank[{theirs.key, other}] = {reader.rest().begin(), reader.rest().end()};
  }
  std::vector<int> formerRanks;
  std::vector<Bytes> cards;
  for (auto& [place, card] : cardsByKeyAndRank) formerRanks.push_back(place.second), cards.push_back(std::move(card));
  const TeamLinks links =
      opening.join(static_cast<int>(std::ranges::find(formerRanks, parent.rank) - formerRanks.begin()), cards);
  scope.cover(links);
  return TeamState::form(links, origin, options, std::move(formerRanks), &parent);
}

}  // namespace

TeamPointer splitTeam(TeamState& team, Choice choice, const TeamOptions& options) {
  const Interrupter::Scope scope(team.interrupter());
  const uint64_t call = meetUnlessInterrupted(team, Collective::Split);
  const Census& census = team.census();
  Bootstrap& bootstrap = *team.links().bootstrap;
  std::vector<int> colors(census.ranks());
  colors[census.rank] = choice.color;
  bootstrap.allGather(colors.data(), sizeof(int));
  std::vector<int> fellows;
  for (int rank = 0; rank < census.ranks(); ++rank) {
    if (colors[rank] == choice.color) fellows.push_back(rank);
  }

  const Council& council = *team.links().council;
  std::optional<Opening> opening;
  Words words;
  for (Bytes& word : gatherBytes(bootstrap, "listen for its new team", [&] {
         if (choice.color >= 0) opening.emplace(council.keyFor(text("split {}", call)), council.interfaceFor(fellows));
         return wordFor(choice, opening);
       })) {
    words.emplace(words.size(), std::move(word));
  }
  return opening ? formPart(words, census, choice, *opening, &team.links().mesh(), options, scope) : nullptr;
}

TeamPointer splitAmong(TeamState& team, std::vector<int> ranks, Choice choice, const TeamOptions& options) {
  const Interrupter::Scope scope(team.interrupter());
  // A team without a fault stays in use, and must hold its streams after a later one.
  const auto releaseIfFailed = [&team] {
    if (team.domain().hasFault()) team.releaseStreams();
  };
  releaseIfFailed();
  Council& council = *team.links().council;
  Motion motion = council.nextAmong(std::move(ranks));
  std::optional<Opening> opening;
  if (choice.color >= 0)
    opening.emplace(council.keyFor(text("motion {}", motion.id)), council.interfaceFor(motion.voters));
  motion.word = wordFor(choice, opening);
  motion.timeout = team.census().timeout;
  const Words words = council.decide(motion, [&] {
    const std::optional<Fault> fault = scope.fault();
    return fault ? fault : Vigil::interruption(council.rank());
  });
  releaseIfFailed();
  if (!opening) return nullptr;
  TeamPointer part = formPart(words, team.census(), choice, *opening, nullptr, options, scope);
  if (part->formerRanks().size() == words.size()) council.forget(motion.id);
  return part;
}

}  // namespace weft::detail
