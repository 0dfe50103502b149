// Teams of several islands.

#include <numeric>
#include <thread>

#include "team/drills.hpp"

namespace weft::test {
namespace {

using Memory = Workbench::Memory;

class AcrossHosts : public LayoutTest {
 protected:
  static void runOn(const std::vector<int>& hosts, const std::function<void(Rank&)>& body) {
    SCOPED_TRACE("on hosts " + testing::PrintToString(hosts));
    runOnHosts(GetParam().device, hosts, body);
  }
};
WEFT_INSTANTIATE(AcrossHosts, kCpuHosts, kGpuHosts);

std::vector<int> hostForEach(int ranks) {
  std::vector<int> hosts(ranks);
  std::iota(hosts.begin(), hosts.end(), 0);
  return hosts;
}

void drillFully(Rank& self) {
  const Team team = teamOf(self);
  drillSizes(self, team, {0, 1, 3000, 200'000, 1'200'000});
  drillSizes(self, team, {300'000}, Memory::Allocated);
  drillRoots(self, team);
  drillBarrier(self, team);
  drillMixture(self, team, 60, 600'000);
}

void drillBriefly(Rank& self) {
  const Team team = teamOf(self);
  drillSizes(self, team, {100, 300'000});
  drillMixture(self, team, 30, 100'000);
}

LABELLED_TEST_P(AcrossHosts, EveryCallIsExactOnEvenHosts, "no-tsan") {
  runOn({0, 1}, drillFully);
  runOn({0, 0, 1, 1}, drillFully);
  if (!GetParam().onGpu()) runOn({0, 1, 2, 0, 1, 2}, drillBriefly);
}

LABELLED_TEST_P(AcrossHosts, EveryCallIsExactOnUnevenHosts, "slow") {
  runOn({0, 1, 1, 1, 2, 2}, drillFully);
  runOn({4, 3, 2, 1, 0, 3, 0, 3}, drillFully);
  if (!GetParam().onGpu()) runOn({0, 0, 1, 2, 3, 4, 5}, drillBriefly);
}

LABELLED_TEST_P(AcrossHosts, MessagesOfMoreThan32MiBAreExact, "slow") {
  runOn({0, 1, 0}, [](Rank& self) {
    constexpr size_t kCount = 10'556'587;
    const Team team = teamOf(self);
    Workbench bench(self, team, 4 * kCount + 64);
    for (const Call call : allCalls()) {
      Problem problem{.count = kCount, .type = DataType::Float32, .inOffset = 4, .call = call, .root = 2};
      problem.count /= problem.parts(self.size);
      EXPECT_TRUE(bench.solve(problem));
    }
  });
}

// On a GPU these go in pieces, whose kernels overlap.
LABELLED_TEST_P(AcrossHosts, PiecesAreExactOnThreeHostsAndAFaultPoisonsThemAll, "slow") {
  runOn({0, 1, 2, 0, 1, 2}, [](Rank& self) {
    const size_t count = GetParam().onGpu() ? 10'000'002 : 100'002;
    Team team = teamOf(self);
    Workbench bench(self, team, 4 * count);
    for (const Call call : {Call::AllReduce, Call::ReduceScatter, Call::AllGather, Call::Reduce, Call::Broadcast}) {
      Problem problem{.count = count, .type = DataType::Float32, .op = ReduceOp::Average, .call = call, .root = 4};
      problem.count /= problem.parts(self.size);
      EXPECT_TRUE(bench.solve(problem));
    }
    const Problem last{.count = count, .type = DataType::Float32};
    bench.prepare(last);
    self.settle();
    if (self.rank == 5) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      team.abort();
      return;
    }
    EXPECT_FAILS((bench.start(last), bench.verify(last)), "rank 5 aborted");
    EXPECT_TRUE(bench.verifyPoisoned(last));
  });
}

TEST_P(AcrossHosts, RanksThatCannotMapEachOtherAreIslands) {
  Environment environment;
  environment.set("WEFT_PEER_MAPPING", "off");
  environment.set("WEFT_SHARED_MEMORY", "off");
  for (const Mode mode : {Mode::Processes, Mode::Threads}) {
    runRanks({GetParam().device, mode}, 3, [](Rank& self) {
      self.hosts = hostForEach(self.size);
      drillBriefly(self);
    });
  }
}

TEST_P(AcrossHosts, EveryCallIsExactOnTheNicModel) {
  for (const Rdma rdma : {Rdma::Host, Rdma::NoAtomic, Rdma::Staged}) {
    if (rdma == Rdma::Staged && !GetParam().onGpu()) continue;
    Environment environment;
    environment.set("WEFT_IB_DISABLE", "off");
    useNics(environment, rdma);
    runOn(rdma == Rdma::Host ? std::vector{0, 1, 0, 2} : std::vector{0, 1, 1}, [](Rank& self) {
      const Team team = teamOf(self);
      drillSizes(self, team, {0, 100, 300'000});
      drillMixture(self, team, 40, 100'000, Memory::Allocated);
      Workbench bench(self, team, 10'000'000);
      EXPECT_TRUE(bench.solve({.count = 5'000'000, .call = Call::Shift, .root = 1}));
      const NicModelCounters counted = model::counters();
      EXPECT_GT(counted.requests, 0U);
      EXPECT_TRUE(counted.writesWithImmediate > 0 || counted.fenced + counted.reads == 0);
    });
  }
}

TEST_P(AcrossHosts, FaultsOnTheNicModelReachEveryRank) {
  Environment environment;
  environment.set("WEFT_IB_DISABLE", "off");
  useNics(environment, Rdma::Host);
  const auto body = [](Rank& self) {
    const auto expectFault = [&](const std::function<void(Problem&)>& meddle, ErrorCode code, const char* words) {
      const Team team = teamOf(self);
      Workbench bench(self, team, 400'000);
      Problem problem{100'000};
      EXPECT_TRUE(bench.solve(problem));
      self.settle();
      if (self.rank == 1) meddle(problem);
      bench.prepare(problem);
      EXPECT_TRUE(mentions(faultAfter(self, team, [&] { bench.start(problem); }, code), {words}));
      EXPECT_TRUE(bench.verifyPoisoned(problem));
    };
    constexpr int kRetriesExceeded = 12;
    expectFault([](Problem& problem) { ++problem.count; }, ErrorCode::InvalidUsage, "different calls");
    expectFault([](Problem&) { model::fail(0, kRetriesExceeded); }, ErrorCode::RemoteError, "rank 1");
    expectFault([](Problem&) { std::this_thread::sleep_for(std::chrono::milliseconds(100)), die(); },
                ErrorCode::RemoteError, "rank 1 died");
  };
  run(3, body, 1);
}

class CpuHosts : public testing::TestWithParam<Rdma> {};
INSTANTIATE_TEST_SUITE_P(, CpuHosts, testing::Values(Rdma::Host, Rdma::NoAtomic),
                         [](const auto& each) { return nameOf(each.param); });

TEST_P(CpuHosts, EveryCallIsExact) {
  Environment environment;
  environment.set("WEFT_IB_DISABLE", "off");
  useNics(environment, GetParam());
  runRanks(kCpuHosts, 2, [](Rank& self) {
    EXPECT_TRUE(Sequence(self, teamOf(self), Inventor(self, 0).everyCall({20'000})).solve());
  });
}

TEST(CpuTeams, OfMoreThanSixteenOnOneHostAreExact) {
  runRanks(kCpuThreads, 19, [](Rank& self) { drillSizes(self, teamOf(self), {100, 200'000}); });
}

LABELLED_TEST(CpuTeams, OfSixtyFourRunAsSixteenHosts, "slow") {
  std::vector<int> hosts = hostForEach(64);
  for (int& host : hosts) host /= 4;
  runOnHosts(DeviceType::CPU, hosts, [](Rank& self) {
    const Team team = teamOf(self);
    drillSizes(self, team, {256});
    EXPECT_TRUE(Workbench(self, team, 400'000).solve({.count = 100'003, .op = ReduceOp::Average}));
  });
}

TEST(CpuTeams, OpenConnectionsOnlyWhenTheyFirstNeedThem) {
  runOnHosts(DeviceType::CPU, hostForEach(12), [](Rank& self) {
    const Team team = teamOf(self);
    Workbench bench(self, team, 100'000);
    const auto countOpen = [&] {
      self.settle();
      const auto open = static_cast<int>(countInProc("fd"));
      self.settle();
      return open;
    };
    const auto openedBy = [&](Call call) {
      const int before = countOpen();
      EXPECT_TRUE(bench.solve({.count = 4000, .call = call, .root = 6}));
      return countOpen() - before;
    };
    const int bySend = openedBy(Call::Send);
    EXPECT_EQ(bySend > 0, self.rank == 6 || self.rank == 7) << bySend;
    EXPECT_EQ(openedBy(Call::Send), 0);
    // An all-reduce needs only a rank's partners and neighbours, which leaves at least 5 of its 11 peers.
    EXPECT_TRUE(bench.solve({4000}));
    EXPECT_GE(openedBy(Call::AllToAll), 5);
    EXPECT_EQ(openedBy(Call::AllToAll), 0);
  });
}

}  // namespace
}  // namespace weft::test
