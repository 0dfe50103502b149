// Calls that can never finish: a rank aborts, or dies.

#include <deque>
#include <thread>

#include "base/deadline.hpp"
#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class StuckCalls : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(StuckCalls);

TEST_P(StuckCalls, EndOnAllRanksWithinASecondOfAnAbort) {
  run(3, [](Rank& self) {
    // Rank 2 never makes its call, and the others need it.
    for (const Problem& problem : {Problem{100},
                                   {.count = 1'000'000, .call = Call::AllGather},
                                   {.count = 1000, .call = Call::Broadcast, .root = 2},
                                   {.count = 1'000'000, .call = Call::Shift, .root = 1}}) {
      SCOPED_TRACE(problem);
      Team team = teamOf(self);
      Workbench bench(self, team, 2 * problem.widest(self.size));
      bench.prepare(problem);
      self.settle();
      EXPECT_TRUE(team.idle());

      std::array<detail::Clock::time_point, 3> aborted{};
      std::jthread other([&] {
        if (self.rank != 0) return;
        EXPECT_TRUE(detail::Deadline(10s).poll([&] { return !team.idle(); }));
        std::this_thread::sleep_for(50ms);
        EXPECT_FALSE(team.idle());
        aborted[0] = detail::Clock::now();
        team.abort();
      });
      const auto call = [&] { self.rank == 2 ? void() : bench.start(problem); };
      EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::Aborted), {"rank 0", "abort"}));
      other.join();
      const auto ended = detail::Clock::now();
      self.bootstrap->allGather(aborted.data(), sizeof ended);
      EXPECT_LT(detail::toSeconds(ended - aborted[0]), 1);
      EXPECT_TRUE(detail::Deadline(1s).poll([&] { return team.idle(); }));
      if (self.rank != 2) {
        EXPECT_TRUE(self.rank == 1 && problem.call == Call::Shift ? bench.verifyPoisonedOrExact(problem)
                                                                  : bench.verifyPoisoned(problem));
      }
      team.abort();
      EXPECT_FAILS(team.barrier(self.stream), "rank 0", "abort");
    }

    // The device is still of use.
    const Team team = teamOf(self);
    EXPECT_TRUE(Sequence(self, team, Inventor(self, 0).everyCall({1000})).solve());
    EXPECT_TRUE(detail::Deadline(1s).poll([&] { return team.idle(); }));
  });
}

TEST_P(StuckCalls, NameAKilledRankOnAllSurvivorsWhoThenAbort) {
  // Each team has a thread, and a call that needs rank 1.
  const std::vector<Problem> problems{{100},
                                      {.count = 500'000, .call = Call::ReduceScatter},
                                      {.count = 100, .call = Call::AllToAll},
                                      {.count = 500'000, .call = Call::Broadcast, .root = 1},
                                      {.count = 100, .call = Call::Gather, .root = 2},
                                      {.count = 500'000, .call = Call::Shift, .root = 1}};
  const auto body = [&](Rank& self) {
    // MPS gives a process few hardware queues, so on a GPU the calls take turns.
    const bool onGpu = self.stream != nullptr;
    std::vector<Team> teams;
    std::deque<Workbench> benches;
    for (const Problem& problem : problems) {
      Workbench& bench = benches.emplace_back(self, teams.emplace_back(teamOf(self)), 2 * problem.widest(self.size));
      // Half of them have yet to open their connections.
      EXPECT_TRUE(teams.size() % 2 == 0 || bench.solve(problem));
      bench.prepare(problem);
    }
    self.settle();
    if (self.rank == 1) std::this_thread::sleep_for(200ms), die();
    const auto survive = [&](int index) {
      const Problem& problem = problems[index];
      const auto call = [&] { benches[index].start(problem); };
      EXPECT_TRUE(mentions(faultAfter(self, teams[index], call, ErrorCode::RemoteError), {"rank 1 died"})) << problem;
      EXPECT_TRUE(benches[index].verifyPoisonedOrExact(problem));
    };
    for (int index = 0; onGpu && index < std::ssize(problems); ++index) survive(index);
    if (!onGpu) runThreads(static_cast<int>(problems.size()), survive);

    const detail::Deadline deadline(1s);
    for (Team& team : teams) team.abort();
    EXPECT_FALSE(deadline.passed());
    const Rank alone{0, 1, self.device, meet(randomId(), 0, 1), self.stream};
    EXPECT_TRUE(Workbench(alone, teamOf(alone), 200).solve({100}));
  };
  run(4, body, 1);
}

TEST_P(StuckCalls, OfTheHostEndWithAnAbortToo) {
  run(2, [](Rank& self) {
    for (const bool splits : {false, true}) {
      Team team = teamOf(self);
      const auto call = [&] {
        if (self.rank == 1) return std::this_thread::sleep_for(30ms), team.abort();
        splits ? void(team.split(0, 0)) : void(team.allocate(8));
      };
      EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::Aborted), {"rank 1 aborted"}));
      self.settle();
    }
  });
}

TEST_P(StuckCalls, NameAPeerThatIsLateOrHasLeft) {
  run(2, [](Rank& self) {
    for (const bool leaves : {false, true}) {
      for (const Problem& problem : {Problem{.count = 100, .call = Call::Send, .root = 1},
                                     {.count = 4'000'000, .call = Call::Broadcast},
                                     {.count = 100, .call = Call::ReduceScatter}}) {
        Team team(self.bootstrap, {self.device, leaves ? 20s : 100ms});
        const Block block = Block::plain(self, 8'000'000);
        const auto call = [&] { makeCall(team, problem, block.data(), block.data(), self.stream); };
        if (self.rank == 0) {
          EXPECT_TRUE(
              mentions(faultAfter(self, team, call, leaves ? ErrorCode::RemoteError : ErrorCode::Timeout),
                       {leaves ? "rank 1 has left" : "rank 1 is late", "(count " + std::to_string(problem.count)}));
        } else if (leaves) {
          team = Team();
        }
        self.settle();
      }
    }
  });
}

TEST_P(StuckCalls, AreNotWhatARankCausesByLeavingRightAfterItsOwn) {
  run(3, [](Rank& self) {
    for (const Problem& problem : Inventor(self, 0).everyCall({self.stream != nullptr ? 20'000U : 300'000U})) {
      std::optional<Team> team = teamOf(self);
      const Block block = Block::plain(self, 2'000'000);
      self.settle();
      if (self.rank == (problem.root + 1) % self.size) std::this_thread::sleep_for(20ms);
      makeCall(*team, problem, block.data(), block.data() + 1'000'000, self.stream);
      self.finish();
      team->check();
      team.reset();
    }
  });
}

TEST(CpuTeams, AreNotIdleBetweenTheStepsOfABatch) {
  constexpr int kBarriers = 2000;
  std::atomic<bool> mayEnd = false;
  runRanks(kCpuThreads, 2, [&](Rank& self) {
    Team team = teamOf(self);
    const auto barriers = [&](int count) {
      while (count-- > 0) team.barrier();
    };
    if (self.rank == 1) return barriers(kBarriers - 1), mayEnd = true, team.barrier();
    const std::jthread watcher([&] {
      while (team.idle() && !mayEnd) std::this_thread::yield();
      while (!team.idle()) std::this_thread::yield();
      EXPECT_TRUE(mayEnd);
    });
    team.batch([&] { barriers(kBarriers); });
  });
}

// Not on a GPU, where a client of MPS that is killed while its kernels run can take the others with it.
TEST(CpuTeams, AreNeverWrongWhenARankIsKilledInTheMiddleOfACall) {
  const auto body = [](Rank& self) {
    const Team team = teamOf(self);
    Workbench bench(self, team, 2'100'000);
    std::jthread killer([&] { self.rank == 2 ? (std::this_thread::sleep_for(150ms), die()) : void(); });
    Inventor inventor(self, 0);
    Problem problem{};
    const auto calls = [&] {
      for (size_t index = 0;; ++index) {
        problem = inventor.invent(allCalls()[index % allCalls().size()], 2'000'000);
        bench.prepare(problem);
        bench.start(problem);
        ASSERT_TRUE(bench.verify(problem));
      }
    };
    EXPECT_TRUE(mentions(faultAfter(self, team, calls, ErrorCode::RemoteError), {"rank 2 died"}));
    EXPECT_TRUE(bench.verifyPoisonedOrExact(problem));
  };
  for (const Layout layout : {kCpuProcesses, kCpuHosts}) runRanks(layout, 3, body, 2);
}

TEST(GpuGraphs, GiveNanWhenAPeerOnAnotherHostDies) {
  WEFT_NEEDS_GPU();
  const auto body = [](Rank& self) {
    const Team team = teamOf(self);
    Sequence sequence(self, team, Inventor(self, 0).everyCall({1000, 1'000'000}));
    const auto replay = gpu::capture(self.stream, [&] { sequence.start(); });
    sequence.prepare();
    replay();
    EXPECT_TRUE(sequence.verify());
    self.settle();
    if (self.rank == 1) std::this_thread::sleep_for(300ms), die();
    for (int round = 0; round < 2; ++round) {
      sequence.prepare();
      EXPECT_TRUE(mentions(faultAfter(self, team, replay, ErrorCode::RemoteError), {"rank 1 died"}));
      EXPECT_TRUE(sequence.verifyPoisoned());
    }
  };
  runRanks(kGpuHosts, 3, body, 1);
}

}  // namespace
}  // namespace weft::test
