// Teams whose network fails. Each test has a network namespace, in which pretended host H has the address 127.0.1.H.

#include <sys/mman.h>

#include <thread>

#include "base/deadline.hpp"
#include "support/network.hpp"
#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Partitions : public testing::Test {
 protected:
  void SetUp() override {
    if (!succeedsAlone(enterNewNetwork)) GTEST_SKIP() << "skipped: this user may not make network namespaces";
    void* page = mmap(nullptr, sizeof *arrivals_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(page, MAP_FAILED);
    arrivals_ = new (page) std::atomic<int>;
  }
  void TearDown() override { munmap(arrivals_, sizeof *arrivals_); }

  void run(const std::vector<int>& hosts, const std::function<void(Rank&, Team&)>& body, int victim = -1) {
    const UniqueId id = randomId();
    const auto size = static_cast<int>(hosts.size());
    *arrivals_ = 0;
    const auto each = [&](int rank) {
      const std::string host = std::to_string(hosts[rank]);
      setenv("WEFT_HOSTID", host.c_str(), 1);
      setenv("WEFT_SOCKET_IFNAME", ("=lo:" + host).c_str(), 1);
      setenv("WEFT_HEARTBEAT_TIMEOUT", "1", 1);
      Rank self{rank, size, DeviceType::CPU, meet(id, rank, size), nullptr};
      Team team = teamOf(self);
      team.barrier();
      arriveAndAwait(size);
      body(self, team);
    };
    runAlone([&] {
      ASSERT_TRUE(enterNewNetwork());
      shell("ip link set lo up && for host in 1 2 3; do ip address add 127.0.1.$host/32 dev lo label lo:$host; done");
      runProcesses(size, each, victim);
    });
  }

  /// A barrier that needs no network. `total` counts the arrivals since the start of the run.
  void arriveAndAwait(int total) {
    ++*arrivals_;
    ASSERT_TRUE(detail::Deadline(60s).poll([&] { return *arrivals_ >= total; }));
  }

  /// Replaces the rule for incoming packets.
  static void filter(const std::string& rule) {
    shell(
        "nft 'flush ruleset; add table ip t; add chain ip t c { type filter hook input priority 0; }; "
        "add rule ip t c " +
        rule + "'");
  }

  static void awaitFault(const Team& team) {
    EXPECT_TRUE(detail::Deadline(60s).poll([&] { return failsWith([&] { team.check(); }, {}); }));
  }

  static void expectMembers(const std::vector<int>& members, Team team) {
    ASSERT_EQ(team.formerRanks(), members);
    int sum = 1;
    team.allReduce(&sum, &sum, 1, DataType::Int32);
    EXPECT_EQ(sum, std::ssize(members));
  }

 private:
  std::atomic<int>* arrivals_ = nullptr;
};

TEST_F(Partitions, GiveNoSecondTeamWhenTheSmallerSideSeesAnExitOnTheLarger) {
  const auto body = [&](Rank& self, Team& team) {
    if (self.rank == 1) {
      filter("ip daddr 127.0.1.2 drop");
      arriveAndAwait(6);
      filter("ip daddr 127.0.1.3 drop");
      EXPECT_FAILS(team.shrink(), "rank 1 is out of its team", "only 1 of the 3 ranks");
    } else {
      awaitFault(team);
      team = team.shrink();
      expectMembers({0, 2}, team);
      arriveAndAwait(6);
      if (self.rank == 0) die();
    }
    arriveAndAwait(8);
  };
  run({1, 2, 3}, body, 0);
}

TEST_F(Partitions, CountAnExitedRankAgainstItsSide) {
  const auto body = [&](Rank& self, Team& team) {
    if (self.rank == 1) filter("meta l4proto tcp drop"), die();
    awaitFault(team);
    EXPECT_FAILS(team.shrink(), "only 1 of the 3 ranks", "no majority");
    arriveAndAwait(5);
  };
  run({1, 1, 2}, body, 1);
}

TEST_F(Partitions, GiveNoSecondTeamBehindAFirewallThatAnswersWithResets) {
  run({1, 1, 2}, [&](Rank& self, Team& team) {
    if (self.rank == 0) filter("tcp flags & rst == 0 reject with tcp reset");
    awaitFault(team);
    if (self.rank == 2) {
      EXPECT_FAILS(team.shrink(), "rank 2 is out of its team", "no majority");
    } else {
      expectMembers({0, 1}, team.shrink());
    }
    arriveAndAwait(6);
  });
}

// That rank may have taken newcomers, who still work.
TEST_F(Partitions, GiveNoSecondTeamOnceTheRankThatWentOnHasDied) {
  const auto body = [&](Rank& self, Team& team) {
    if (self.rank == 0) {
      filter("meta l4proto tcp drop");
      awaitFault(team);
      team = team.shrink();
      expectMembers({0}, team);
      filter("accept");
      arriveAndAwait(4);
      die();
    }
    arriveAndAwait(4);
    std::this_thread::sleep_for(200ms);
    EXPECT_FAILS(team.shrink(), "rank 1 is out of its team");
  };
  run({1, 2}, body, 0);
}

TEST_F(Partitions, LetAHostWithTheMajorityGoOnWithoutItsInterface) {
  for (const char* mishap : {"ip link set lo down", "ip address flush dev lo"}) {
    run({1, 1, 1, 2}, [&](Rank& self, Team& team) {
      if (self.rank == 0) shell(mishap);
      awaitFault(team);
      if (self.rank == 3) {
        EXPECT_FAILS(team.shrink(), "rank 3 is out of its team", "no majority");
      } else {
        expectMembers({0, 1, 2}, team.shrink());
      }
      arriveAndAwait(8);
    });
  }
}

}  // namespace
}  // namespace weft::test
