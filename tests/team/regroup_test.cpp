// Teams that lose and gain ranks. tests/chaos does the same at random moments, and with real cuts in the network.

#include <thread>

#include "membership/leader.hpp"
#include "team/drills.hpp"
#include "team/team_state.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Shrinking : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(Shrinking);
LABEL_SUITE(Shrinking, "no-tsan@processes");

class Growing : public LayoutTest {};
WEFT_INSTANTIATE(Growing, kCpuThreads, kCpuHosts, kGpuProcesses, kGpuHosts);

/// These ranks meet anew, since the test's own bootstrap ends with the first rank that dies.
void expectTeamOf(const std::vector<int>& members, const Rank& self, const Team& team, const UniqueId& id) {
  Rank member = amongMembers(self, members);
  member.bootstrap = meet(id, member.rank, member.size);
  expectWorking(member, team);
  member.settle();
}

void expectShrunkTo(const std::vector<int>& members, const Rank& self, Team& team, const UniqueId& id) {
  const Team smaller = team.shrink();
  ASSERT_EQ(smaller.formerRanks(), members);
  expectTeamOf(members, self, smaller, id);
}

std::string faultInBarrier(const Rank& self, Team& team, ErrorCode code = ErrorCode::RemoteError) {
  return faultAfter(self, team, [&] { team.barrier(self.stream); }, code);
}

/// Its links give up on a silent rank within a second; those of the test's own bootstrap do not.
Team impatientTeamOf(const Rank& self) {
  setenv("WEFT_HEARTBEAT_TIMEOUT", "1", 1);
  return teamOf(self);
}

TEST_P(Shrinking, GoesOnWithoutAKilledRankEvenIfThatIsRankZero) {
  for (const int victim : {0, 2}) {
    const UniqueId id = randomId();
    const auto body = [&](Rank& self) {
      Team team = teamOf(self);
      if (self.rank == victim) std::this_thread::sleep_for(100ms), die();
      EXPECT_TRUE(mentions(faultInBarrier(self, team), {"rank " + std::to_string(victim) + " died"}));
      expectShrunkTo(victim == 0 ? std::vector{1, 2, 3} : std::vector{0, 1, 3}, self, team, id);
      EXPECT_FAILS(team.shrink(), "only once");
    };
    run(4, body, victim);
  }
}

TEST_P(Shrinking, GoesOnWhenItsLeaderEndsMeanwhileAndExitedRanksDoNotCount) {
  const UniqueId id = randomId();
  const auto body = [&](Rank& self) {
    Team team = teamOf(self);
    if (self.rank == 1) std::this_thread::sleep_for(100ms), die();
    EXPECT_TRUE(mentions(faultInBarrier(self, team), {"rank 1 died"}));
    if (self.rank == 0) std::thread([] { std::this_thread::sleep_for(200ms), _exit(0); }).detach();
    if (self.rank == 3) std::this_thread::sleep_for(600ms);  // So rank 0 is still waiting for it.
    expectShrunkTo({2, 3}, self, team, id);
  };
  run(4, body, 1);
}

TEST_P(Shrinking, GoesOnAloneOnceAllOthersAreDead) {
  const auto body = [&](Rank& self) {
    Team team = teamOf(self);
    if (self.rank == 0) std::this_thread::sleep_for(200ms), die();
    EXPECT_TRUE(mentions(faultInBarrier(self, team), {"rank 0 died"}));
    EXPECT_EQ(team.shrink().formerRanks(), std::vector{1});
  };
  run(2, body, 0);
}

TEST(CpuTeams, DoNotCountExitedRanksWhileALateOneIsInReach) {
  const UniqueId id = randomId();
  const auto body = [&](Rank& self) {
    const auto survivors = self.rank > 0 ? meet(id, self.rank - 1, 3) : nullptr;
    Team team(self.bootstrap, {self.device, 1s});
    if (self.rank == 0) std::this_thread::sleep_for(200ms), die();
    if (self.rank < 3) {
      EXPECT_TRUE(mentions(faultInBarrier(self, team), {"rank 0 died"}));
      EXPECT_EQ(team.shrink().formerRanks(), (std::vector{1, 2}));
    }
    survivors->barrier();
    if (self.rank == 3) {
      EXPECT_FAILS(team.shrink(), "gone on without it");
    }
  };
  runRanks(kCpuHosts, 4, body, 0);
}

TEST_P(Shrinking, KeepsAllAfterAnAbortAndDropsOnlyThoseThatLeaveOrAbortIt) {
  const UniqueId id = randomId();
  run(4, [&](Rank& self) {
    Team team = teamOf(self);
    if (self.rank == 2) team.abort();
    EXPECT_TRUE(mentions(faultInBarrier(self, team, ErrorCode::Aborted), {"rank 2 aborted"}));
    team = team.shrink();
    expectWorking(self, team);
    self.settle();

    if (self.rank == 0) {
      const std::jthread aborting([&] { std::this_thread::sleep_for(200ms), team.abort(); });
      EXPECT_FAILS(team.shrink(), "rank 0 is out of its team", "aborted");
    }
    if (self.rank == 1) team = Team();
    self.bootstrap->barrier();
    if (self.rank == 0) team = Team();
    if (self.rank > 1) expectShrunkTo({2, 3}, self, team, id);
    self.bootstrap->barrier();
  });
}

TEST_P(Shrinking, LeavesOutARankThatNeverCallsAndTellsItSo) {
  const UniqueId id = randomId();
  run(3, [&](Rank& self) {
    Team team(self.bootstrap, {self.device, 2s});
    if (self.rank != 0) {
      EXPECT_TRUE(mentions(faultInBarrier(self, team, ErrorCode::Timeout), {"rank 0 is late"}));
      expectShrunkTo({1, 2}, self, team, id);
      team = Team();
    }
    self.settle();
    if (self.rank == 0) {
      EXPECT_FAILS(team.shrink(), "rank 0 is out of its team", "gone on without it");
    }
    self.settle();
  });
}

TEST_P(Shrinking, NeverMakesASecondTeamOfARankThatThaws) {
  const UniqueId id = randomId();
  run(3, [&](Rank& self) {
    const Freezer freezer(self);
    Team team = impatientTeamOf(self);
    self.settle();
    if (self.rank == 0) {
      freezer.freeze(0);
      EXPECT_FAILS(team.shrink(), "rank 0 is out of its team");
    } else {
      EXPECT_TRUE(mentions(faultInBarrier(self, team), {"rank 0", "frozen or cut off"}));
      expectShrunkTo({1, 2}, self, team, id);
      team = Team();  // Which must not look like an exit to rank 0.
      freezer.thaw(0);
    }
    self.settle();
  });
}

LABELLED_TEST(CpuTeams, GiveATieToTheSideWithTheLowestRank, "slow") {
  for (const int frozen : {0, 1}) {
    runRanks(kCpuHosts, 2, [&](Rank& self) {
      const Freezer freezer(self);
      Team team = impatientTeamOf(self);
      self.settle();
      if (self.rank != frozen) {
        freezer.freeze(frozen);
        EXPECT_TRUE(mentions(faultInBarrier(self, team), {"frozen or cut off"}));
        if (frozen == 1) {
          EXPECT_EQ(team.shrink().formerRanks(), std::vector{0});
        } else {
          EXPECT_FAILS(team.shrink(), "only 1 of the 2 ranks", "no majority");
        }
        freezer.thaw(frozen);
      }
      self.settle();
    });
  }
}

TEST(Voters, TakeNoDecisionButTheOneThatTheyHaveAccepted) {
  using detail::PaxosFrame;
  runAlone([] {
    const std::shared_ptr<detail::EventLoop> loop = detail::EventLoop::shared();
    for (const int decided : {0, 1}) {
      loop->call([&] {
        detail::Acceptor acceptor;
        const auto link = detail::Link::dial(*loop, detail::Address::local({}), {{}, 1s, 0}, acceptor);
        detail::Writer proposal;
        detail::writeValues(proposal.put(detail::Ballot{2, 0}), {{0, {}}});
        acceptor.onFrame(*link, {static_cast<uint16_t>(PaxosFrame::Propose), proposal.take(), {}});
        acceptor.learn({{{decided, {}}}, false});
        EXPECT_TRUE(acceptor.isOver());
        EXPECT_EQ(acceptor.decision().has_value(), decided == 0);
        link->leave();
      });
    }
  });
}

TEST(Voters, ThatHaveAcceptedNeverLookExitedWhileTheyLive) {
  using detail::PaxosFrame;
  runAlone([] {
    constexpr uint64_t kMotion = 7;
    std::optional<detail::Membership> membership(std::in_place, detail::deriveKey("team"), detail::Address());
    const detail::MemberAddress member = membership->ownAddress();
    const std::shared_ptr<detail::EventLoop> loop = detail::EventLoop::shared();
    std::atomic<PaxosFrame> answer = PaxosFrame::Invite;
    std::optional<detail::AcceptorLink> line;
    loop->call([&] {
      line.emplace(*loop, member, member, kMotion, 30s,
                   [&](const detail::Frame& frame) { answer = frame.as<PaxosFrame>(); });
      detail::Writer proposal;
      detail::writeValues(proposal.put(detail::Ballot{1, 0}), {{0, {}}});
      line->send(PaxosFrame::Propose, std::make_shared<const Bytes>(proposal.take()));
    });
    EXPECT_TRUE(detail::Deadline(20s).poll([&] { return answer == PaxosFrame::Accepted; }));
    membership.reset();
    EXPECT_TRUE(detail::Deadline(20s).poll([&] { return answer == PaxosFrame::Abstains; }));
    std::this_thread::sleep_for(100ms);
    loop->call([&] {
      EXPECT_EQ(line->outcome(), detail::AcceptorLink::Outcome::Open);
      line.reset();
    });
  });
}

TEST_P(Shrinking, GivesScratchThatALateWriteToTheOldCannotReach) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const detail::TeamView& old = stateOf(team, "Team")->view();
    team.abort();
    const Team smaller = team.shrink();
    Workbench bench(self, smaller, 200'000);
    for (const size_t count : {100, 100'000}) {
      EXPECT_TRUE(bench.solve({count}));
      const size_t bytes = stateOf(team, "Team")->island().scratch().size();
      viewOf(self, old.own, bytes).write(noise(bytes, count));
      self.settle();
      EXPECT_TRUE(bench.solve({count}));
    }
  });
}

/// Ranks 0 and 1 are a team, and the others have none.
Team foundersOf(const Rank& self, std::chrono::milliseconds timeout = 30s) {
  return teamOf(self).split(self.rank < 2 ? 0 : -1, 0, {self.device, timeout});
}

UniqueId idOfRankOne(const Rank& self) {
  UniqueId id = self.rank == 1 ? TcpBootstrap::createUniqueId() : UniqueId();
  self.bootstrap->broadcast(&id, sizeof id, 1);
  return id;
}

TEST_P(Growing, AddsNewcomersAtTheEndAndKeepsTheOldTeam) {
  const UniqueId forFounders = randomId();
  run(4, [&](Rank& self) {
    Team founders = foundersOf(self);
    const UniqueId id = idOfRankOne(self);
    const Team grown = self.rank > 1    ? Team::join(id, self.rank, 4, {self.device})
                       : self.rank == 1 ? founders.grow(4, id)
                                        : founders.grow(4);
    expectWorking(self, grown);
    if (founders) expectTeamOf({0, 1}, self, founders, forFounders);
    self.settle();
  });
}

TEST_P(Growing, ThatANewcomerMissesNamesItAndHarmsNothing) {
  const UniqueId forFounders = randomId();
  run(3, [&](Rank& self) {
    Team founders = foundersOf(self, 1s);
    const UniqueId id = idOfRankOne(self);
    if (founders) {
      EXPECT_FAILS(founders.grow(4, id), "rank 3");
      expectTeamOf({0, 1}, self, founders, forFounders);
    } else {
      EXPECT_FAILS(Team::join(id, 2, 4, {self.device}), "rank 3");
    }
    self.settle();
  });
}

TEST_P(Growing, EndsWithAnAbortAndCanBeFollowedByAShrink) {
  const UniqueId forFounders = randomId();
  run(3, [&](Rank& self) {
    Team founders = foundersOf(self, 600s);
    const UniqueId id = idOfRankOne(self);
    // The newcomer comes to the meeting, and no further.
    std::unique_ptr<detail::Mesh> stuck;
    if (!founders) stuck = detail::joinMesh(detail::RendezvousInfo::underId(id), 2, 3, detail::Deadline(60s));
    std::jthread growing([&] {
      if (founders) {
        EXPECT_FAILS(founders.grow(3, id), "rank 0 aborted");
      }
    });
    self.bootstrap->barrier();
    if (self.rank == 0) founders.abort();
    growing.join();
    if (founders) expectShrunkTo({0, 1}, self, founders, forFounders);
    self.settle();
  });
}

TEST(CpuTeams, ThatCannotGrowTellTheirNewcomersWhy) {
  runRanks(kCpuHosts, 3, [](Rank& self) {
    Team founders = foundersOf(self);
    const UniqueId id = idOfRankOne(self);
    if (self.rank == 1) founders.abort();
    EXPECT_FAILS(founders ? founders.grow(3, id) : Team::join(id, 2, 3, {self.device, 600s}), "rank 1 aborted");
    self.settle();
  });
}

/// Rank 2 must hear of the victim's death, in whose process `fall` runs. The other founder then calls `grow`.
void expectNewcomerToName(int victim, bool isIdOpened, bool doesSurvivorHaveId,
                          const std::function<void(Team&, const UniqueId&)>& fall) {
  const auto body = [&](Rank& self) {
    Team founders = foundersOf(self);
    UniqueId id = self.rank == 2 && isIdOpened ? TcpBootstrap::createUniqueId() : randomId();
    self.bootstrap->broadcast(&id, sizeof id, 2);
    self.settle();
    const std::string culprit = "rank " + std::to_string(victim);
    if (self.rank == victim) {
      fall(founders, id);
    } else if (!founders) {
      EXPECT_FAILS(Team::join(id, 2, 3, {self.device, 20s}), culprit, "died");
    } else if (doesSurvivorHaveId) {
      EXPECT_FAILS(founders.grow(3, id), culprit, "died");
    } else {
      EXPECT_TRUE(detail::Deadline(60s).poll([&] { return failsWith([&] { founders.check(); }, {}); }));
      EXPECT_FAILS(founders.grow(3), culprit, "died");
    }
  };
  runRanks(kCpuHosts, 3, body, victim);
}

TEST(Newcomers, HearOfARankThatDiesEarlyInGrow) {
  for (const bool isIdOpened : {true, false}) {
    for (const int victim : {0, 1}) {
      expectNewcomerToName(victim, isIdOpened, true, [](Team& team, const UniqueId&) {
        stateOf(team, "Team")->calls().beginHostCollective(Collective::Grow);
        std::this_thread::sleep_for(100ms);
        die();
      });
    }
  }
}

TEST(Newcomers, HearOfARankThatDiesBeforeItHasSharedTheId) {
  expectNewcomerToName(1, true, false, [](Team& team, const UniqueId& id) {
    std::thread([] { std::this_thread::sleep_for(500ms), die(); }).detach();
    team.grow(3, id);
  });
}

TEST(CpuTeams, RefuseToGrowOnBadArguments) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    Team team = teamOf(self);
    const UniqueId id = randomId();
    EXPECT_FAILS(team.grow(3), "no rank has given grow the id");
    EXPECT_FAILS(team.grow(3, id), "different ids");
    EXPECT_FAILS(team.grow(3 + self.rank, UniqueId()), "different sizes");
    EXPECT_FAILS(team.grow(2, UniqueId()), "between 3 and", "not to 2");
    EXPECT_FAILS(team.batch([&] { team.shrink(); }), "batch");
    EXPECT_FAILS(Team::join(id, 0, 3, {self.device}), "cannot be rank 0");
    EXPECT_FAILS(Team::join(id, 3, 3, {self.device}), "3");
    EXPECT_FAILS(Team::join(id, 1, -1, {self.device}), "not -1");
    expectWorking(self, team);
  });
}

}  // namespace
}  // namespace weft::test
