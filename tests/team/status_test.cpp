// What `weft status` makes of a team. tests/cli/test_status.py runs the command itself.

#include <thread>
#include <weft/internal/status.hpp>

#include "diagnostics/status/journal.hpp"
#include "diagnostics/status/messages.hpp"
#include "net/blocking_link.hpp"
#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using detail::TeamStatus;

class Verdicts : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(Verdicts);
LABEL_SUITE(Verdicts, "no-tsan@processes");

/// Asks until the job's verdict has all of `values`, since a wait counts only once it is long.
TeamStatus awaitVerdict(const std::vector<std::string>& values) {
  TeamStatus first;
  detail::Deadline(15s).poll([&] {
    first = detail::surveyProcesses({getpid()}).teams.at(0);
    return static_cast<bool>(mentions(first.verdict, values));
  });
  EXPECT_TRUE(mentions(first.verdict, values));
  return first;
}

TEST_P(Verdicts, NameTheRankThatHasNotEnteredACallAndDisturbNothing) {
  run(4, [](Rank& self) {
    Team team = teamOf(self);
    Workbench bench(self, team, 200'000);
    for (int call = 0; call < 40; ++call) team.barrier(self.stream);
    self.settle();
    if (self.rank == 0) awaitVerdict({"no rank waits for another, after 40 collectives"});
    self.settle();

    if (self.rank == 2) {
      const TeamStatus status = awaitVerdict({"rank 2 has not entered all-reduce 41; the other 3 wait for it"});
      EXPECT_EQ(status.culprits, std::vector{2});
      EXPECT_EQ(status.onGpu, self.stream != nullptr);
      EXPECT_EQ(status.ranks[1].calls.size(), detail::Journal::kLength);
      EXPECT_TRUE(mentions(status.ranks[1].calls.back().text, {"allReduce(count 100000"}));
    }
    EXPECT_TRUE(bench.solve({100'000}));
    self.settle();

    if (self.rank == 1) team.abort(), awaitVerdict({"the team has failed", "rank 1 aborted"});
    self.settle();
  });
}

TEST_P(Verdicts, NameAnUnmatchedReceiveAndACircle) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const Block block = Block::plain(self, 8);
    std::jthread watcher;
    if (self.rank == 1) {
      awaitVerdict({"rank 1 has not matched rank 0's recv("});
      watcher = std::jthread([&] {
        awaitVerdict({"wait for each other", "rank 0 for rank 1 in recv(", "rank 1 for rank 0 in recv("});
        team.abort();
      });
    }
    const auto receive = [&] { team.recv(block.data(), 8, DataType::Int8, 1 - self.rank, self.stream); };
    EXPECT_TRUE(mentions(faultAfter(self, team, receive, ErrorCode::Aborted), {"rank 1 aborted"}));
    self.settle();
  });
}

TEST(CpuVerdicts, FollowAWaitIntoAnotherTeam) {
  runRanks(kCpuProcesses, 3, [](Rank& self) {
    Team all = teamOf(self);
    Team pair = all.split(self.rank == 0 ? -1 : 0, 0);
    // Rank 0 waits for rank 1 in one team, and rank 1 for rank 2 in the other.
    if (self.rank == 2) {
      const auto isTraced = [] {
        const std::vector<TeamStatus> teams = detail::surveyProcesses({getpid()}).teams;
        return teams.at(0).verdict == "rank 2 has not entered barrier 1; rank 1 waits for it" &&
               teams.at(1).verdict.ends_with("Its process waits in team " + teams[0].name);
      };
      EXPECT_TRUE(detail::Deadline(15s).poll(isTraced));
    }
    char byte = 0;
    if (pair) pair.barrier();
    if (self.rank == 0) all.recv(&byte, 1, DataType::Int8, 1);
    if (self.rank == 1) all.send(&byte, 1, DataType::Int8, 0);
    self.settle();
  });
}

TEST(CpuVerdicts, TellTheTeamsOfOneSplitApart) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    const Team own = teamOf(self).split(self.rank, 0);
    self.settle();
    EXPECT_EQ(detail::surveyProcesses({getpid()}).teams.size(), 2);
    self.settle();
  });
}

TEST(CpuVerdicts, AreOnlyForTheJobsOwnUser) {
  if (geteuid() != 0) GTEST_SKIP() << "skipped: it needs root, to become another user";
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const Team team = teamOf(self);
    pid_t first = getpid();
    self.bootstrap->broadcast(&first, sizeof first, 0);
    const auto isAnswered = [address = detail::statusAddress(first)] {
      detail::LinkOptions options = detail::statusOptions();
      options.needsOwnUser = false;  // So that only the job's side can refuse.
      detail::BlockingLink link(address, options);
      link.send(detail::StatusFrame::List);
      return link.receive(detail::Deadline(10s)).has_value();
    };
    if (self.rank == 1) {
      EXPECT_TRUE(isAnswered());
      ASSERT_EQ(seteuid(65534), 0);
      EXPECT_FALSE(isAnswered());
      ASSERT_EQ(seteuid(0), 0);
    }
    self.settle();
  });
}

TEST(Journals, GiveOnlyWholeEntriesWhileTheyAreWritten) {
  detail::Journal journal;
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) journal.addCollective(3 * (journal.collectives() + 1));
  });
  while (journal.calls() < 200'000) {
    for (const auto& [signature, place] : journal.latest()) ASSERT_EQ(signature, 3U * place);
  }
}

}  // namespace
}  // namespace weft::test
