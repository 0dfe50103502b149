// Schedules, checked without running them.

#include "algorithms/hierarchical/schedule.hpp"

#include <random>
#include <set>

#include "algorithms/simulation.hpp"
#include "team/problem.hpp"

namespace weft::test {
namespace {

using Ending = Simulation::Ending;

constexpr int kMostRanks = 16'384;
constexpr std::array<std::pair<Call, Collective>, 9> kScheduled{{
    {Call::AllReduce, Collective::AllReduce},
    {Call::ReduceScatter, Collective::ReduceScatter},
    {Call::Reduce, Collective::Reduce},
    {Call::AllGather, Collective::AllGather},
    {Call::Broadcast, Collective::Broadcast},
    {Call::Gather, Collective::Gather},
    {Call::Scatter, Collective::Scatter},
    {Call::Barrier, Collective::Barrier},
    {Call::AllToAll, Collective::AllToAll},
}};

constexpr uint64_t kInputAddress = uint64_t{1} << 44;
constexpr uint64_t kOutputAddress = 2 * kInputAddress;
constexpr uint64_t kTemporaryAddress = 3 * kInputAddress;

char* fakePointer(Extent extent) {
  return reinterpret_cast<char*>(extent.bytes == 0 ? 0 : extent.begin);  // NOLINT(performance-no-int-to-ptr)
}

Problem bytesCall(Call call, size_t bytes, int root = 0, bool inPlace = false) {
  return {.count = call == Call::Barrier ? 0 : bytes,
          .type = DataType::UInt8,
          .inPlace = inPlace,
          .call = call,
          .root = root};
}

/// A team on paper.
class Cluster {
 public:
  explicit Cluster(const std::vector<int>& hosts, uint64_t temporaryBytes = 32 << 20, bool overlaps = true)
      : ranks_(static_cast<int>(hosts.size())),
        islands_(islandsOf(hosts.size(), hosts)),
        topology_(labelsOf(islands_, ranks_)),
        temporary_{kTemporaryAddress, temporaryBytes},
        overlaps_(overlaps) {}

  /// Whether every rank ends with the right output.
  testing::AssertionResult solves(const Problem& problem) const {
    return explained(problem, [&] {
      const std::vector<Role> roles = rolesIn(problem);
      Simulation simulation(islands_);
      for (int rank = 0; rank < ranks_; ++rank) seat(simulation, rank, problem, roles[rank % roles.size()]);
      simulation.play();
      const uint64_t reduction = formulaOfAll();
      Content expected;
      for (int rank = 0; rank < ranks_; ++rank) {
        if (rank < std::ssize(roles)) expected = outputOf(problem, roles[rank], reduction);
        const Simulation::Player& player = simulation.player(rank);
        if (player.memory.read(player.output) != expected)
          throw Violation("rank " + std::to_string(rank) + " has a wrong output");
      }
    });
  }

  /// Whether two ranks meet that make different calls, if those that `isOdd` picks make another than the rest.
  testing::AssertionResult notices(const Problem& usual, const Problem& odd,
                                   const std::function<bool(int)>& isOdd) const {
    const testing::AssertionResult result = explained(usual, [&] {
      Simulation simulation(islands_);
      for (int rank = 0; rank < ranks_; ++rank) {
        const Problem& own = isOdd(rank) ? odd : usual;
        seat(simulation, rank, own, Role(own, rank, ranks_));
        simulation.player(rank).call = isOdd(rank) ? 1 : 0;
      }
      require(simulation.play() == Ending::MismatchNoticed, "nobody notices");
    });
    return result ? result : testing::AssertionResult(result) << ", against " << odd;
  }

  std::vector<detail::Step> stepsOf(int rank, const Problem& problem, Extent input, Extent output) const {
    const Collective collective =
        std::ranges::find(kScheduled, problem.call, [](auto each) { return each.first; })->second;
    const CheckedCall call{collective, fakePointer(input), fakePointer(output), problem.count, problem.root};
    if (topology_.islands() == 1) return {{stepInIsland(rank, call)}};
    std::vector<detail::Step> steps;
    steps.reserve(32);
    detail::schedule(
        {topology_, rank, {fakePointer(temporary_), temporary_.bytes}, topology_.ranksByRow().data(), overlaps_}, call,
        steps);
    return steps;
  }

 private:
  /// What an island's own algorithms move. An all-reduce has no parts, so it stands as each rank's reduction of all.
  detail::Step::Work stepInIsland(int rank, const CheckedCall& call) const {
    if (call.collective == Collective::Barrier) return detail::BarrierStep{};
    detail::Exchange parts = detail::sharesReduction({ranks_, ranks_ % 2 == 0, 1}, call)
                                 ? detail::sharedReductionOf(ranks_, rank, call)
                                 : detail::exchangeOf(ranks_, rank, call);
    if (call.collective == Collective::AllReduce) parts.reduces = true;
    return detail::ExchangeStep{parts, {.ranks = ranks_}};
  }

  static std::vector<int> labelsOf(const Islands& islands, int ranks) {
    std::vector<int> labels(ranks);
    for (const std::vector<int>& members : islands) {
      for (const int rank : members) labels[rank] = -members.back();
    }
    return labels;
  }

  testing::AssertionResult explained(const Problem& problem, const std::function<void()>& check) const {
    try {
      check();
      return testing::AssertionSuccess();
    } catch (const Violation& violation) {
      return testing::AssertionFailure() << violation.what() << ": " << problem << ", on "
                                         << testing::PrintToString(islands_);
    }
  }

  /// To follow a row for each rank on each rank is too much in the largest teams. There the buffer that has these rows
  /// is thought of in the order in which the schedule packs them, which makes packing one copy.
  bool thinksInRows(const Problem& problem) const {
    return ranks_ > 1000 && (problem.call == Call::AllGather || problem.call == Call::ReduceScatter);
  }

  uint64_t placeOf(const Problem& problem, int rank) const {
    if (!thinksInRows(problem)) return rank;
    require(topology_.ranksByRow()[topology_.rowOf(rank)] == static_cast<uint32_t>(rank), "two ranks share a row");
    return topology_.rowOf(rank);
  }

  void simplifyPacking(std::vector<detail::Step>& steps, const Problem& problem) const {
    for (detail::Step& step : steps) {
      auto* exchange = std::get_if<detail::ExchangeStep>(&step.work);
      if (exchange == nullptr || exchange->parts.rows.ranks == nullptr) continue;
      detail::Exchange::ScatteredRows& rows = exchange->parts.rows;
      require(
          rows.ranks == topology_.ranksByRow().data() && rows.bytes == problem.count && rows.stride == problem.count,
          "it does not pack whole rows");
      rows.stride = 0;
    }
  }

  /// One for each rank, or one for all.
  std::vector<Role> rolesIn(const Problem& problem) const {
    std::vector<Role> roles;
    roles.reserve(ranks_);
    for (int rank = 0; rank < (problem.call == Call::AllGather ? 1 : ranks_); ++rank) {
      roles.emplace_back(problem, problem.call == Call::ReduceScatter ? placeOf(problem, rank) : rank, ranks_);
    }
    if (problem.call != Call::AllGather) return roles;
    std::ranges::sort(roles[0].pieces, {}, [&](const Role::Piece& piece) { return placeOf(problem, piece.from); });
    return roles;
  }

  /// Inputs that are only copied are parts of one formula, so that neighbours merge into one run.
  Run inputOf(const Problem& problem, int rank, uint64_t offset, uint64_t bytes) const {
    if (problem.reduces()) return {static_cast<uint64_t>(rank), offset, bytes};
    const uint64_t stride = problem.call == Call::AllToAll ? problem.widest(ranks_) : problem.count;
    return {0, placeOf(problem, rank) * stride + offset, bytes};
  }

  Content outputOf(const Problem& problem, const Role& role, uint64_t reduction) const {
    Content content;
    for (const Role::Piece& piece : role.pieces) {
      append(content, piece.from == Role::kReduction ? Run{reduction, piece.offset, piece.count}
                                                     : inputOf(problem, piece.from, piece.offset, piece.count));
    }
    return content;
  }

  uint64_t formulaOfAll() const {
    std::vector<PartialResult> ofIslands;
    for (const std::vector<int>& members : islands_) {
      const auto ranks = static_cast<int>(members.size());
      ofIslands.push_back({formulaOf({members.begin(), members.end()}, {.ranks = ranks}), ranks});
    }
    return joinIslands(ofIslands, [](PartialResult left, PartialResult right) {
      return formulaOf({left.bits, right.bits}, {.ranks = left.ranks + right.ranks, .ranksOfFirst = left.ranks});
    });
  }

  void seat(Simulation& simulation, int rank, const Problem& problem, const Role& role) const {
    Simulation::Player& player = simulation.player(rank);
    player.input = {problem.inPlace ? kOutputAddress : kInputAddress, role.inCount};
    player.output = {kOutputAddress, role.outCount};
    player.temporary = temporary_;
    if (problem.inPlace && role.inCount != role.outCount) {
      (role.inCount < role.outCount ? player.input : player.output).begin += rank * problem.count;
    }
    if (role.inCount > 0) player.memory.write(player.input.begin, {inputOf(problem, rank, 0, role.inCount)});
    std::vector<detail::Step> steps = stepsOf(rank, problem, player.input, player.output);
    if (thinksInRows(problem)) simplifyPacking(steps, problem);
    simulation.assign(rank, steps);
  }

  int ranks_;
  Islands islands_;
  detail::Topology topology_;
  Extent temporary_;
  bool overlaps_;
};

/// Every way to put that many ranks on hosts.
std::vector<std::vector<int>> allPlacements(size_t ranks) {
  if (ranks == 1) return {{0}};
  std::vector<std::vector<int>> placements;
  for (const std::vector<int>& fewer : allPlacements(ranks - 1)) {
    for (int host = 0; host <= std::ranges::max(fewer) + 1; ++host) placements.emplace_back(fewer).push_back(host);
  }
  return placements;
}

/// Hosts with `fewest` to `most` ranks each, but for the last, in an order that is shuffled half of the time.
std::vector<int> raggedPlacement(size_t ranks, size_t fewest, size_t most, std::mt19937& random) {
  std::vector<int> hosts;
  for (int host = 0; hosts.size() < ranks; ++host) {
    const size_t members = fewest + random() % (most - fewest + 1);
    hosts.resize(hosts.size() + members + fewest > ranks ? ranks : hosts.size() + members, host);
  }
  if (random() % 2 == 0) std::ranges::shuffle(hosts, random);
  return hosts;
}

LABEL_SUITE(Schedules, "no-tsan");

LABELLED_TEST(Schedules, AreRightForEveryPlacementOfASmallTeam, "slow") {
  std::mt19937 random(1);
  for (int ranks = 1; ranks <= 6; ++ranks) {
    for (const std::vector<int>& hosts : allPlacements(ranks)) {
      const Cluster cluster(hosts, 1 << 20, random() % 4 != 0);
      for (const auto& [call, collective] : kScheduled) {
        for (int root = 0; root < (bytesCall(call, 0).hasRoot() ? ranks : 1); ++root) {
          for (const size_t bytes : {0, 8, 40'008, 1'100'008}) {
            ASSERT_TRUE(cluster.solves(bytesCall(call, bytes, root, random() % 2 == 0)));
          }
        }
      }
    }
  }
}

// Larger teams take the same paths, and only cost time under a sanitizer.
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr int kRaggedTeams = 26;
constexpr uint64_t kMostEvenHosts = 25;
#else
constexpr int kRaggedTeams = 60;
constexpr uint64_t kMostEvenHosts = 67;
#endif

TEST(Schedules, AreRightForRaggedTeams) {
  std::mt19937 random(2);
  for (int round = 0; round < kRaggedTeams; ++round) {
    const size_t ranks = 6 + round;
    const size_t fewest = 1 + random() % 4;
    const Cluster cluster(raggedPlacement(ranks, fewest, fewest + random() % (round % 5 == 0 ? 20 : 3), random),
                          1 << 20, round % 4 != 0);
    for (const auto& [call, collective] : kScheduled) {
      const bool isWide = bytesCall(call, 0).parts(2) > 1;
      const size_t bytes = 8 * (random() % (size_t{2} << random() % (isWide ? 15 : 21)));
      ASSERT_TRUE(cluster.solves(bytesCall(call, bytes, random() % ranks, random() % 2 == 0)));
    }
  }
}

TEST(Schedules, SendTheLeastPossibleBetweenAnyNumberOfHostsWhileTheHostsWork) {
  constexpr uint64_t kMembers = 4;
  for (const uint64_t hosts : {2, 3, 5, 6, 7, 12, 16, 25, 67}) {
    if (hosts > kMostEvenHosts) break;
    std::vector<int> placement(hosts * kMembers);
    for (size_t rank = 0; rank < placement.size(); ++rank) placement[rank] = static_cast<int>(rank / kMembers);
    const Cluster cluster(placement);
    const uint64_t row = (256 << 20) / placement.size() / 512 * 512;
    const Extent all{kOutputAddress, row * placement.size()};
    for (const Call call : {Call::AllReduce, Call::AllGather, Call::ReduceScatter}) {
      const Problem problem = bytesCall(call, call == Call::AllReduce ? all.bytes : row);
      if (hosts <= 12 || call == Call::AllReduce) {
        ASSERT_TRUE(cluster.solves(problem));
      }
      uint64_t sent = 0;
      int overlapping = 0;
      for (const detail::Step& step : cluster.stepsOf(1, problem, all, all)) {
        const auto* copy = std::get_if<detail::Rows>(&step.work);
        EXPECT_TRUE(copy == nullptr || copy->count == 1);
        overlapping += step.overlap.startsEarly ? 1 : 0;
        if (!std::holds_alternative<Transfers>(step.work)) continue;
        for (const Transfer& each : std::get<Transfers>(step.work).list) sent += each.sends ? each.bytes : 0;
      }
      const uint64_t least = (call == Call::AllReduce ? 2 : 1) * (hosts - 1) * row;
      EXPECT_LE(sent, least + least / 50) << problem << ", " << hosts << " hosts";
      EXPECT_GT(overlapping, 4);
    }
  }
}

TEST(Schedules, BringRanksWithDifferentCallsTogether) {
  std::mt19937 random(3);
  for (int round = 0; round < 1500; ++round) {
    const size_t ranks = 2 + random() % 11;
    const std::vector<int> hosts = raggedPlacement(ranks, 1, 1 + random() % 3, random);
    const auto anyCall = [&] {
      return bytesCall(kScheduled[random() % kScheduled.size()].first, std::array{0, 8, 300'000}[random() % 3],
                       random() % ranks);
    };
    // Whole hosts differ, which no island can notice by itself.
    const uint32_t oddHosts = (random() | 1U << hosts[0]) & ~(1U << hosts[1]);
    const auto isOdd = [&](int rank) { return hosts[0] == hosts[1] ? rank == 0 : (oddHosts >> hosts[rank] & 1U) != 0; };
    const Problem usual = anyCall();
    ASSERT_TRUE(Cluster(hosts).notices(usual, anyCall(), isOdd));
  }
}

TEST(Schedules, OfBatchesNeverDeadlockWhereverTheyAreCut) {
  std::mt19937 random(4);
  for (const int ranks : {2, 3, 7, 40, 100}) {
    std::vector<Transfers> batches(ranks);
    Simulation simulation(islandsOf(ranks, {}));
    constexpr uint64_t kMessages = 2000;
    std::vector<int> receivers;
    for (uint64_t message = 0; message < kMessages; ++message) {
      // Low ranks are much busier than the rest.
      const auto from = static_cast<int>(random() % (1 + random() % ranks));
      const int to = receivers.emplace_back((from + 1 + random() % (1 + random() % (ranks - 1))) % ranks);
      batches[from].list.push_back({to, true, fakePointer({kInputAddress + message, 1}), 1});
      batches[to].list.push_back({from, false, fakePointer({kOutputAddress + message, 1}), 1});
    }
    for (int rank = 0; rank < ranks; ++rank) {
      simulation.player(rank).memory.write(kInputAddress, {{0, 0, kMessages}});
      simulation.player(rank).output = {kOutputAddress, kMessages};
      std::vector<detail::Step> steps{{batches[rank]}};
      simulation.assign(rank, steps);
    }
    ASSERT_EQ(simulation.play(), Ending::Finished);
    for (uint64_t message = 0; message < kMessages; ++message) {
      ASSERT_TRUE(simulation.player(receivers[message]).memory.read({kOutputAddress + message, 1}) ==
                  (Content{{0, message, 1}}));
    }
  }
}

TEST(Schedules, ThatAreWrongDoNotPassTheSimulation) {
  char* in = fakePointer({kInputAddress, 8});
  char* out = fakePointer({kOutputAddress, 8});
  const auto verdictOn = [&](std::vector<detail::Step> first, std::vector<detail::Step> second) -> std::string {
    Simulation simulation({{0}, {1}});
    for (const int rank : {0, 1}) {
      simulation.player(rank).memory.write(kInputAddress, {{0, 0, 16}});
      simulation.player(rank).output = {kOutputAddress, 8};
      simulation.assign(rank, rank == 0 ? first : second);
    }
    try {
      return simulation.play(), "";
    } catch (const Violation& violation) {
      return violation.what();
    }
  };
  const auto stepOf = [](std::vector<Transfer> list) { return detail::Step{Transfers{std::move(list)}}; };
  const detail::Step send = stepOf({{1, true, in, 8}});
  const auto receive = [&](char* to, uint64_t bytes, const char* addend = nullptr) {
    return stepOf({{0, false, to, bytes, addend}});
  };
  EXPECT_EQ(verdictOn({send}, {receive(out, 8)}), "");
  for (const auto& [verdict, word] : {
           std::pair{verdictOn({send, stepOf({{1, false, out, 8}})}, {stepOf({{0, true, in, 8}}), receive(out, 8)}),
                     "forever"},
           {verdictOn({send}, {receive(out + 1, 8)}), "outside"},
           {verdictOn({send}, {receive(out, 7)}), "length"},
           {verdictOn({send}, {receive(out, 8, out)}), "nobody has written"},
           {verdictOn({send}, {receive(out, 8, in + 8)}), "different elements"},
           {verdictOn({stepOf({{1, true, in, 8}, {1, false, in, 8}})}, {}), "race"},
       }) {
    EXPECT_NE(verdict.find(word), std::string::npos) << verdict;
  }
}

LABELLED_TEST(Schedules, AreRightForSixteenThousandRanks, "slow") {
  std::mt19937 random(5);
  // Halving all the way on 2,048 hosts of 8, and then with a last level of 7, and members that have no rail.
  std::vector<int> ragged;
  for (int host = 0; host < 1792; ++host) ragged.insert(ragged.end(), 2 + random() % 15, host);
  for (const std::vector<int>& hosts : {raggedPlacement(kMostRanks, 8, 8, random), ragged}) {
    const Cluster cluster(hosts);
    for (const auto& [call, collective] : kScheduled) {
      if (call == Call::AllToAll) continue;
      const size_t bytes = bytesCall(call, 0).parts(2) > 1 ? 504 : 30'000'008;
      EXPECT_TRUE(cluster.solves(bytesCall(call, bytes, random() % hosts.size())));
    }
    EXPECT_TRUE(cluster.solves(bytesCall(Call::AllReduce, 1000)));
  }
}

// 16,384 ranks would send 268 million messages. So all are played for 300 ranks, and beyond that some ranks are held to
// a rule that is enough if all keep it: in one step, each sends to and receives from every other once.
LABELLED_TEST(Schedules, OfAllToAllAreRightForSixteenThousandRanks, "slow") {
  std::mt19937 random(6);
  EXPECT_TRUE(Cluster(raggedPlacement(300, 1, 16, random)).solves(bytesCall(Call::AllToAll, 1000)));

  constexpr uint64_t kPart = 1000;
  const Cluster cluster(raggedPlacement(kMostRanks, 1, 16, random));
  for (const int rank : {0, 1, 8191, kMostRanks - 1}) {
    std::vector<detail::Step> steps =
        cluster.stepsOf(rank, bytesCall(Call::AllToAll, kPart), {kInputAddress, kPart * kMostRanks},
                        {kOutputAddress, kPart * kMostRanks});
    std::set<std::pair<int, bool>> seen;
    for (const Transfer& each : std::get<Transfers>(steps.back().work).list) {
      const Extent part{(each.sends ? kInputAddress : kOutputAddress) + each.peer * kPart, kPart};
      ASSERT_TRUE(each.data == fakePointer(part) && each.bytes == kPart && each.addend == nullptr);
      ASSERT_TRUE(each.peer != rank && seen.emplace(each.peer, each.sends).second);
    }
    EXPECT_EQ(seen.size(), 2 * (kMostRanks - 1));
  }
}

}  // namespace
}  // namespace weft::test
