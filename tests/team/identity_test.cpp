// In a job of several teams, errors must name the process at fault, by one number.

#include <unistd.h>

#include <thread>
#include <weft/algorithm.hpp>

#include "support/log_file.hpp"
#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// Four ranks in rows [0, 1] and [2, 3], and columns [0, 2] and [1, 3].
struct TeamGrid {
  TeamGrid(Rank& self, std::chrono::milliseconds rowLimit, std::chrono::milliseconds columnLimit) : self(self) {
    processes[self.rank] = getpid();
    self.bootstrap->allGather(processes.data(), sizeof(int));
    world = Team(self.bootstrap, {.device = self.device, .name = "world"});
    row = world.split(self.rank / 2, 0, {.name = "row"});
    column = world.split(self.rank % 2, 0, {.name = "column"});
    self.settle();
    row.setTimeout(rowLimit);
    column.setTimeout(columnLimit);
  }

  std::string faultOf(Team& team) const {
    try {
      team.barrier(self.stream);
      team.synchronize();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
  std::string culprit() const { return "rank 3 is process " + std::to_string(processes[3]) + " on "; }

  Rank& self;
  std::array<int, 4> processes{};
  Team world;
  Team row;
  Team column;
};

class Identity : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(Identity);
LABEL_SUITE(Identity, "no-tsan@processes");

TEST_P(Identity, ADeathGetsTheJobsNumberAndOneLine) {
  const auto play = [](Rank& self) {
    const LogFile log;
    log.use();
    TeamGrid grid(self, 60s, 60s);
    self.settle();
    if (self.rank == 3) die();
    if (self.rank == 2) {
      EXPECT_TRUE(mentions(grid.faultOf(grid.row), {"rank 3 died", "in team row", grid.culprit()}));
    }
    EXPECT_TRUE(mentions(grid.faultOf(grid.world), {"rank 3 died", grid.culprit()}));
    std::this_thread::sleep_for(200ms);
    const std::string text = log.read();
    EXPECT_NE(text.find("error: "), std::string::npos);
    EXPECT_EQ(text.find("error: "), text.rfind("error: ")) << text;
  };
  run(4, play, 3);
}

/// Rank 0 waits for rank 2 in its column, while rank 2 waits for rank 3 in its row, which must then still work.
void expectTheRowToBeSpared(Rank& self, const std::function<void(TeamGrid&)>& waitOnRank0) {
  TeamGrid grid(self, 60s, 1s);
  if (self.rank == 0) waitOnRank0(grid);
  if (self.rank != 2) self.bootstrap->groupBarrier({0, 1, 3});
  if (self.rank >= 2) {
    EXPECT_EQ(grid.faultOf(grid.row), "");
  }
  self.settle();
}

TEST_P(Identity, TheSearchFollowsAWaitIntoAnotherTeamAndSparesThatTeam) {
  run(4, [](Rank& self) {
    expectTheRowToBeSpared(self, [](TeamGrid& grid) {
      EXPECT_TRUE(mentions(grid.faultOf(grid.column), {"rank 3 is late, and holds up rank 2", grid.culprit()}));
    });
  });
}

TEST_P(Identity, SoDoesTheSearchFromAWaitOfTheHost) {
  run(4, [](Rank& self) {
    expectTheRowToBeSpared(self, [](TeamGrid& grid) {
      char byte = 0;
      EXPECT_FAILS(grid.column.bootstrap()->recv(&byte, 1, 1, 1), "rank 3 is late, and holds up rank 2",
                   grid.culprit());
    });
  });
}

TEST_P(Identity, ARankThatLeavesAfterAFaultPassesOnItsCause) {
  run(4, [](Rank& self) {
    TeamGrid grid(self, 500ms, 60s);
    if (self.rank == 2) {
      EXPECT_TRUE(mentions(grid.faultOf(grid.row), {"rank 3 is late"}));
      grid.column = {};
    }
    if (self.rank == 0) {
      EXPECT_TRUE(
          mentions(grid.faultOf(grid.column), {"rank 3 is late", grid.culprit(), "After that, rank 2 has left"}));
    }
    self.settle();
  });
}

TEST_P(Identity, ACycleThroughTeamsIsToldAsOne) {
  run(2, [](Rank& self) {
    Team first(self.bootstrap, {self.device, 1s});
    Team second(self.bootstrap, {self.device, 60s});
    Team& own = self.rank == 0 ? first : second;
    const auto call = [&] {
      own.barrier(self.stream);
      own.synchronize();
    };
    EXPECT_TRUE(failsWith(call, {self.rank == 0 ? "waiting for each other" : "aborted"}));
    second.abort();
    self.settle();
  });
}

TEST(CpuIdentity, ADeathInsideASplitHasTheParentsNumber) {
  struct DiesWhileForming : Algorithm {
    explicit DiesWhileForming(const bool& isDue) : Algorithm({"dies", {}}), isDue(isDue) {}
    void prepare(Launcher& /*launcher*/) override {
      if (isDue) die();
    }
    void launch(Launcher& /*launcher*/, const CheckedCall& /*call*/) override {}
    const bool& isDue;
  };
  const auto play = [](Rank& self) {
    static bool isDue = false;
    registerAlgorithm([] { return std::make_unique<DiesWhileForming>(isDue); });
    Team world(self.bootstrap, {self.device});
    isDue = self.rank == 3;
    if (self.rank < 2) {
      EXPECT_TRUE(failsWith(
          [&] {
            for (world.split(0, 0);;) world.barrier();
          },
          {"rank 3 died"}));
    } else {
      EXPECT_FAILS(world.split(1, 0), "rank 3 died");
    }
  };
  runRanks(kCpuProcesses, 4, play, 3);
}

TEST(CpuIdentity, ComesFromTheLauncherUnlessRanksShareItsNumber) {
  for (const bool isShared : {false, true}) {
    runRanks(kCpuProcesses, 2, [&](Rank& self) {
      setenv("SLURM_PROCID", isShared ? "7" : self.rank == 0 ? "8" : "9", 1);
      const Team team(self.bootstrap, {self.device});
      EXPECT_TRUE(team.describeRank(1).starts_with(isShared ? "rank 1 (process" : "rank 9 (process"));
      setJobRank(20 + self.rank);
      EXPECT_TRUE(Team(self.bootstrap, {self.device}).describeRank(1).starts_with("rank 21 (process"));
    });
  }
}

TEST_P(Identity, ANewTimeLimitReachesAWaitThatIsUnderWay) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 600s});
    if (self.rank == 0) {
      const TeamRequest request = team.submit({{.collective = Collective::Barrier, .stream = self.stream}});
      std::this_thread::sleep_for(100ms);
      team.setTimeout(300ms);
      EXPECT_FAILS(request.wait(), "rank 1 is late", "after 0.3 s", "the program's timeout");
    }
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
