// Teams with `waitsForLateRanks`.

#include <thread>

#include "support/log_file.hpp"
#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class LateRanks : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(LateRanks);

/// Longer than it takes to find a deadlock with the limit below.
constexpr auto kVeryLate = 2s;

Team waitingTeam(const Rank& self) {
  return Team(self.bootstrap, {.device = self.device, .timeout = 200ms, .waitsForLateRanks = true});
}

TEST_P(LateRanks, AreWaitedForAndNamedInTheLog) {
  const LogFile log;
  run(4, [&](Rank& self) {
    log.use();
    Team team = waitingTeam(self);
    Workbench bench(self, team, 2'000'000);
    self.settle();
    if (self.rank == 3) std::this_thread::sleep_for(kVeryLate);
    EXPECT_TRUE(bench.solve({1'000'000}));
    EXPECT_NO_THROW(team.check());
    self.settle();
  });
  EXPECT_TRUE(log.has("warning: rank 3 (process")) << log.read();
}

TEST_P(LateRanks, AreWaitedForInCollectivesOfTheHost) {
  run(3, [](Rank& self) {
    Team team = waitingTeam(self);
    if (self.rank == 1) std::this_thread::sleep_for(500ms);
    const TeamBuffer buffer = team.allocate(1024);
    if (self.rank == 2) std::this_thread::sleep_for(500ms);
    const Team part = team.split(0, self.rank);
    EXPECT_EQ(part.size(), 3);
    self.settle();
  });
}

TEST_P(LateRanks, AreNoDeadlockAtTheEndOfAChainThroughTwoTeams) {
  const LogFile log;
  run(3, [&](Rank& self) {
    if (self.rank == 0) log.use();
    Team first = waitingTeam(self);
    Team second = waitingTeam(self);
    const Block block = Block::plain(self, 1);
    block.write({static_cast<char>(self.rank)});
    first.barrier(self.stream);
    self.settle();
    if (self.rank == 2) {
      std::this_thread::sleep_for(kVeryLate);
      second.send(block.data(), 1, DataType::Int8, 1, self.stream);
    } else if (self.rank == 1) {
      second.recv(block.data(), 1, DataType::Int8, 2, self.stream);
      first.send(block.data(), 1, DataType::Int8, 0, self.stream);
    } else {
      first.recv(block.data(), 1, DataType::Int8, 1, self.stream);
    }
    EXPECT_EQ(block.read(), Bytes{2});
    self.settle();
  });
  EXPECT_TRUE(log.has("another team's rank 2")) << log.read();
}

TEST_P(LateRanks, StillFailInACycle) {
  run(3, [](Rank& self) {
    Team team = waitingTeam(self);
    const Block block = Block::plain(self, 1);
    self.settle();
    const auto call = [&] { team.recv(block.data(), 1, DataType::Int8, (self.rank + 1) % 3, self.stream); };
    EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::Timeout), {"waiting for each other"}));
    self.settle();
  });
}

TEST_P(LateRanks, StillFailInACycleThroughTwoTeams) {
  run(2, [](Rank& self) {
    std::array teams{waitingTeam(self), waitingTeam(self)};
    for (Team& team : teams) team.barrier(self.stream);
    self.settle();
    // One team's fault frees a rank, which then ends the other's wait as a program would.
    int foundCycle = 0;
    try {
      teams.at(self.rank).barrier(self.stream);
      self.finish();
      teams.at(self.rank).check();
      ADD_FAILURE() << "the barrier was passed";
    } catch (const Error& error) {
      foundCycle = mentions(error.what(), {"waiting for each other"}) ? 1 : 0;
      teams.at(1 - self.rank).abort();
    }
    std::array<int, 2> found{foundCycle, foundCycle};
    self.bootstrap->allGather(found.data(), sizeof(int));
    EXPECT_GT(found[0] + found[1], 0);
  });
}

TEST_P(LateRanks, AreStillAFaultWhenFrozen) {
  run(2, [](Rank& self) {
    const Freezer freezer(self);
    setenv("WEFT_HEARTBEAT_TIMEOUT", "1", 1);
    // As by default, the limit on a deadlock is well above that on silence.
    Team team(self.bootstrap, {.device = self.device, .timeout = 20s, .waitsForLateRanks = true});
    self.settle();
    if (self.rank == 1) {
      freezer.freeze(1);
    } else {
      const auto call = [&] { team.barrier(self.stream); };
      EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::RemoteError), {"rank 1", "frozen or cut off"}));
      freezer.thaw(1);
    }
    self.settle();
  });
}

TEST(CpuTeams, TakeAReceiveOnAnotherThreadForNoCycle) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Team requests = waitingTeam(self);
    Team replies = waitingTeam(self);
    char request = 1;
    char reply = 0;
    if (self.rank == 0) {
      const std::jthread receiving([&] { EXPECT_NO_THROW(replies.recv(&reply, 1, DataType::Int8, 1)); });
      std::this_thread::sleep_for(kVeryLate);
      requests.send(&request, 1, DataType::Int8, 1);
    } else {
      requests.recv(&reply, 1, DataType::Int8, 0);
      replies.send(&reply, 1, DataType::Int8, 0);
    }
    EXPECT_EQ(reply, 1);
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
