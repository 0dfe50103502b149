// Ranks that make different calls.

#include "team/drills.hpp"

namespace weft::test {
namespace {

class Mismatches : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(Mismatches);
LABEL_SUITE(Mismatches, "no-tsan");

constexpr size_t kManyElements = 600'000;

Problem callOf(Call call, size_t count, int root = 0, DataType type = DataType::Float32, ReduceOp op = ReduceOp::Sum) {
  return {.count = count, .type = type, .op = op, .call = call, .root = root};
}

/// What an error says of a collective.
std::string describedAs(const Problem& problem) {
  std::ostringstream text;
  text << nameOf(problem.call);
  if (problem.call == Call::Barrier || problem.call == Call::AllToAllV) return text.str();
  text << "(count " << problem.count << ", " << problem.type;
  if (problem.reduces()) text << ", " << problem.op;
  if (problem.hasRoot()) text << ", root " << problem.root;
  return text.str() + ")";
}

std::string rankName(int rank) { return "rank " + std::to_string(rank); }

/// Makes this rank's call on a new team. The fault must have `words`.
std::string expectMismatch(const Rank& self, const Problem& own, const std::vector<std::string>& words,
                           bool connected) {
  SCOPED_TRACE(testing::PrintToString(own) + " among " + testing::PrintToString(words));
  const Team team = teamOf(self);
  Workbench bench(self, team, std::max<size_t>(own.widest(self.size) * sizeOf(own.type), 100));
  if (connected) {
    EXPECT_TRUE(bench.solve(callOf(Call::AllToAll, 1)));
  }
  bench.prepare(own);
  self.settle();
  std::string fault = faultAfter(self, team, [&] { bench.start(own); }, ErrorCode::InvalidUsage);
  EXPECT_TRUE(mentions(fault, {"different calls"}));
  EXPECT_TRUE(mentions(fault, words));
  EXPECT_TRUE(bench.verifyPoisonedOrExact(own));

  const Problem later = callOf(Call::AllGather, 5);
  bench.prepare(later);
  EXPECT_FAILS(bench.start(later), "different calls");
  self.settle();
  EXPECT_TRUE(bench.verifyPoisoned(later));
  return fault;
}

LABELLED_TEST_P(Mismatches, OfCollectivesAreAnErrorOnEveryRank, "slow@hosts") {
  using enum Call;
  // What most ranks call, and what the odd one does.
  std::vector<std::pair<Problem, Problem>> differences{
      {callOf(AllReduce, 100), callOf(ReduceScatter, 100)},
      {callOf(AllReduce, kManyElements), callOf(Barrier, 0)},
      {callOf(Barrier, 0), callOf(AllGather, kManyElements)},
      {callOf(AllGather, 100), callOf(AllToAll, 100)},
      {callOf(Broadcast, 100), callOf(Reduce, 100)},
      {callOf(Gather, 100, 1), callOf(Scatter, 100, 1)},
      {callOf(Scatter, kManyElements, 2), callOf(AllReduce, 0)},
      {callOf(AllReduce, 100), callOf(AllReduce, kManyElements)},
      {callOf(AllGather, 100), callOf(AllGather, 0)},
      {callOf(ReduceScatter, kManyElements), callOf(ReduceScatter, kManyElements + 1)},
      {callOf(Broadcast, 0), callOf(Broadcast, 1)},
      {callOf(AllToAll, 100), callOf(AllToAll, 100, 0, DataType::Int32)},
      {callOf(Reduce, 100, 1), callOf(Reduce, 100, 1, DataType::Float32, ReduceOp::Max)},
      {callOf(Reduce, kManyElements, 0), callOf(Reduce, kManyElements, 3)},
  };
  // With another root, all of them may only send, or all only wait.
  for (const Call call : {Broadcast, Reduce, Gather, Scatter}) {
    differences.emplace_back(callOf(call, 5, 0), callOf(call, 5, 1));
  }
  run(4, [&](Rank& self) {
    for (size_t index = 0; index < differences.size(); ++index) {
      const auto& [usual, odd] = differences[index];
      // The ranks take turns at being the odd one. Across hosts it matters whether that is an island's first.
      for (size_t epoch = 0; epoch < (self.stream != nullptr || self.hosts.empty() ? 1 : 2); ++epoch) {
        const auto culprit = static_cast<int>(index + 2 * epoch) % self.size;
        const std::string fault =
            expectMismatch(self, self.rank == culprit ? odd : usual,
                           {describedAs(usual), describedAs(odd), rankName(culprit)}, (index / 2 + epoch) % 2 == 0);
        int named = 0;
        for (int rank = 0; rank < self.size; ++rank) named += mentions(fault, {rankName(rank)}) ? 1 : 0;
        EXPECT_GE(named, 2) << fault;
      }
    }
  });
}

TEST_P(Mismatches, OfSendsAndReceivesAreAnErrorOnBothRanks) {
  run(2, [](Rank& self) {
    const auto differ = [&](const Problem& first, const Problem& second, const std::string& ofFirst,
                            const std::string& ofSecond) {
      for (const bool connected : {false, true}) {
        if (self.stream != nullptr && connected) continue;
        expectMismatch(self, self.rank == 0 ? first : second, {ofFirst, ofSecond, "rank 0", "rank 1"}, connected);
      }
    };
    using enum Call;
    const Problem large = callOf(Send, 10 * kManyElements);
    differ(callOf(Send, 3), callOf(Send, 4), "send(count 3, Float32)", "recv(count 4, Float32)");
    differ(callOf(Send, 0), callOf(Send, kManyElements), "send(count 0,", "recv(count 600000,");
    differ(large, callOf(Send, 3), "send(count 6000000,", "recv(count 3,");
    differ(callOf(Send, 3, 0, DataType::Int32), callOf(Send, 3), "send(count 3, Int32)", "recv(count 3, Float32)");
    differ(callOf(Shift, 3, 1), callOf(Shift, 4, 1), "(count 3,", "(count 4,");
    differ(large, callOf(AllReduce, 100), "send(count 6000000,", "allReduce(count 100,");
    differ(callOf(AllGather, kManyElements), callOf(Send, 3), "allGather(count 600000,", "recv(count 3,");
    differ(callOf(AllToAllV, 100), callOf(AllToAll, 100), "allToAllV", "allToAll(count 100,");
  });
}

TEST_P(Mismatches, AfterABatchThatOneRankDroppedGiveNoWrongResult) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    Workbench bench(self, team, 400);
    const Problem problem = callOf(Call::AllReduce, 100);
    const auto giveUp = [&] { bench.start(problem), throw Error("never mind", ErrorCode::Aborted); };
    bench.prepare(problem);
    if (self.rank == 1) {
      EXPECT_FAILS(team.batch(giveUp), "never mind");
    }
    EXPECT_TRUE(mentions(faultAfter(
                             self, team, [&] { bench.start(problem); }, ErrorCode::InvalidUsage),
                         {"different calls", "after 1 that it rejected"}));
    EXPECT_TRUE(bench.verifyPoisoned(problem));
  });
}

TEST(GpuTeams, TellASplitFromAnAllocation) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    Team team = teamOf(self);
    const auto call = [&] { self.rank == 0 ? void(team.split(0, 0)) : void(team.allocate(8)); };
    EXPECT_TRUE(
        mentions(faultAfter(self, team, call, ErrorCode::InvalidUsage), {"different calls", "split", "allocate"}));
  });
}

TEST(CpuTeams, TellASplitFromTheCallsOfOtherHosts) {
  runRanks(kCpuHosts, 2, [](Rank& self) {
    for (const bool allocates : {false, true}) {
      Team team = teamOf(self);
      const auto call = [&] {
        self.rank == 0 ? void(team.split(0, 0)) : allocates ? void(team.allocate(8)) : team.barrier();
      };
      EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::InvalidUsage),
                           {"different calls", "split", allocates ? "allocate" : "barrier"}));
      self.settle();
    }
  });
}

TEST_P(Mismatches, OfOnePartOfAnAllToAllVAreAnErrorOnEveryRank) {
  run(3, [](Rank& self) {
    Team team = teamOf(self);
    const Block block = Block::plain(self, 60);
    block.write(Bytes(60, 1));
    const std::vector<ElementRange> sent{{0, 7}, {10, 7}, {20, 7}};
    const std::vector<ElementRange> received{{0, 7}, {10, self.rank == 2 ? 8U : 7U}, {20, 7}};
    const auto call = [&] {
      team.allToAllV(block.data(), sent, block.data() + 30, received, DataType::Int8, self.stream);
    };
    self.settle();
    EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::InvalidUsage),
                         {"different calls", "rank 1", "rank 2", "count 7", "count 8"}));
    EXPECT_TRUE(self.rank != 2 || block.read(40, 8) == Bytes(8, static_cast<char>(0xff)));
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
