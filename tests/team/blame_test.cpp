// Every survivor must name the rank at the root, also those that only wait for its neighbours.

#include <thread>

#include "bootstrap/mesh.hpp"
#include "team/drills.hpp"
#include "team/team_state.hpp"
#include "transport/peer.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Blame : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(Blame);
LABEL_SUITE(Blame, "no-tsan@processes");

TEST_P(Blame, FallsOnTheRankThatNeverCalls) {
  run(4, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 1s});
    Workbench bench(self, team, 2'000'000);
    const Problem problem{1'000'000};
    bench.prepare(problem);
    const auto call = [&] { self.rank == 3 ? void() : bench.start(problem); };
    EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::Timeout), {"rank 3 is late"}));
    self.settle();
  });
}

TEST_P(Blame, GoesAlongAChainOfReceives) {
  run(4, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 1500ms});
    const Block block = Block::plain(self, 8);
    self.settle();
    std::this_thread::sleep_for(self.rank * 100ms);  // The far end of the chain gives up first.
    const auto call = [&] {
      if (self.rank < 3) team.recv(block.data(), 8, DataType::Int8, self.rank + 1, self.stream);
    };
    EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::Timeout), {"rank 3 is late"}));
    self.settle();
  });
}

LABELLED_TEST_P(Blame, SparesASlowRankAndFallsOnAFrozenOne, "slow") {
  run(4, [](Rank& self) {
    const Freezer freezer(self);
    setenv("WEFT_HEARTBEAT_TIMEOUT", "1", 1);
    Team team = teamOf(self);
    Workbench bench(self, team, 200'000);
    if (self.rank == 2) std::this_thread::sleep_for(1500ms);
    EXPECT_TRUE(bench.solve({100'000}));
    self.settle();

    if (self.rank == 2) {
      freezer.freeze(2);
    } else {
      const auto call = [&] { bench.start({100'000}); };
      EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::RemoteError), {"rank 2", "frozen or cut off"}));
      self.bootstrap->groupBarrier({0, 1, 3});
      freezer.thaw(2);
    }
    self.settle();
  });
}

TEST_P(Blame, FallsOnARankThatLeavesBeforeASplit) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 600s});
    if (self.rank == 0) {
      EXPECT_FAILS(team.split(0, 0), "rank 1", "has left");
    }
    team = Team();
    self.settle();
  });
}

TEST(CpuTeams, HearOfAFaultOnAHostWhoseFirstRankHasLeft) {
  runRanks(kCpuHosts, 4, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 600s});
    if (self.rank == 0) team = Team();
    self.settle();
    char byte = 0;
    if (self.rank == 2) team.abort();
    if (self.rank == 3) {
      EXPECT_FAILS(team.recv(&byte, 1, DataType::Int8, 2), "rank 2 aborted");
    }
    self.settle();
  });
}

TEST(CpuTeams, KeepTheRootCauseWhenRanksAbortOrDieOfIt) {
  const auto body = [](Rank& self) {
    Team team(self.bootstrap, {self.device, self.rank == 0 ? 500ms : 600s});
    char byte = 0;
    // As a watchdog would, once the wait has ended and while the cause is still being sought.
    const std::jthread aborting([&] {
      detail::FaultDomain& domain = stateOf(team, "Team")->domain();
      if (detail::Deadline(60s).poll([&] { return domain.hasFault(); })) team.abort();
    });
    const auto call = [&] { self.rank < 2 ? team.recv(&byte, 1, DataType::Int8, self.rank + 1) : void(); };
    if (self.rank == 0) {
      EXPECT_FAILS(call(), "rank 2 is late");
      if (!HasFailure()) die();
    } else {
      EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::Timeout), {"rank 2 is late"}));
    }
  };
  runRanks(kCpuHosts, 3, body, 0);
}

TEST(Peers, ThatLoseTheirWatchAreBlamedFirst) {
  runAlone([] {
    const std::shared_ptr<detail::EndpointServer> server = detail::EndpointServer::shared();
    const detail::Token own = server->openEndpoint(nullptr);
    const detail::Token other = server->openEndpoint(nullptr);
    const auto domain = std::make_shared<detail::FaultDomain>(detail::DomainOptions{"rank 0", 600s, {}, 0});
    const detail::Peer peer(domain, DeviceType::CPU, "rank 1", 1, *server, own,
                            {server->service().address(), other, {}}, true);
    // Of the two links between them only the peer's breaks, as when it thaws between their two time limits.
    detail::BlockingLink watch(peer.serviceAddress(), peer.linkOptions());
    for (int twice = 0; twice < 2; ++twice) {
      watch.send(detail::ServiceFrame::Watch, detail::Writer().put(detail::EndpointPair{own, other}).take());
    }
    ASSERT_TRUE(detail::Deadline(20s).poll([&] { return domain->hasFault(); }));
    EXPECT_FAILS(domain->check(), "rank 1");
  });
}

TEST(CpuTeams, SayThatRanksWaitForEachOther) {
  runRanks(kCpuHosts, 3, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 500ms});
    char byte = 0;
    self.settle();
    EXPECT_FAILS(team.recv(&byte, 1, DataType::Int8, (self.rank + 1) % 3), "waiting for each other");
    self.settle();
  });
}

TEST(Bootstraps, NameTheRankThatNeverComesToABarrier) {
  setenv("WEFT_TIMEOUT", "2", 1);
  runRanks(kCpuThreads, 9, [](Rank& self) {
    if (self.rank == 7) {
      EXPECT_TRUE(detail::Deadline(20s).poll([&] { return meshOf(*self.bootstrap)->fault().has_value(); }));
    }
    EXPECT_FAILS(self.bootstrap->barrier(), "rank 7 is late");
  });
  setenv("WEFT_TIMEOUT", "120", 1);
}

}  // namespace
}  // namespace weft::test
