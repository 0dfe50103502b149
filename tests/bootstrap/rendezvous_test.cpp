// How ranks find each other, and what they say when they cannot.

#include "base/settings.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/meetings.hpp"
#include "bootstrap/mesh.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// A plain, blocking connection, once somebody listens.
detail::File connectTo(const std::string& address) {
  const detail::Address target = detail::AddressText::parse(address).resolve().front();
  detail::File client;
  EXPECT_TRUE(detail::Deadline(60s).poll([&] {
    client = detail::File(socket(AF_INET, SOCK_STREAM, 0));
    return connect(client.get(), target.get(), target.size()) == 0;
  }));
  return client;
}

TEST(Rendezvous, WorksAtEachFormOfAddress) {
  for (const char* host : {"lo:127.0.0.1:", "localhost:", "[::1]:", " 127.0.0.1:"}) {
    const std::string address = host + freePort();
    runProcesses(3, [&](int rank) { meetAndWork(address, rank, 3); });
  }
}

// Else those that have met blame the absence of a rank that only brought the news of a fault.
TEST(Rendezvous, IsCalledOffForAllRanksOrForNone) {
  runAlone([] {
    for (const int late : {0, 1}) {
      const UniqueId id = TcpBootstrap::createUniqueId();
      std::array<std::string, 2> outcomes;
      runThreads(2, [&](int rank) {
        detail::RendezvousInfo meeting = detail::RendezvousInfo::underId(id);
        if (rank == 0) meeting.findFault = [] { return detail::Fault{ErrorCode::RemoteError, "a third has died"}; };
        if (rank == late) std::this_thread::sleep_for(50ms);
        try {
          joinMesh(meeting, rank, 2, detail::Deadline(60s));
        } catch (const Error& error) {
          outcomes[rank] = error.what();
        }
      });
      EXPECT_EQ(outcomes[0], outcomes[1]) << "when rank " << late << " comes last";
    }
  });
}

TEST(Rendezvous, AnIdServesOneJob) {
  runAlone([] {
    const UniqueId id = TcpBootstrap::createUniqueId();
    runThreads(3, [&](int rank) {
      TcpBootstrap bootstrap(rank, 3);
      bootstrap.initialize(id);
      EXPECT_EQ(bootstrap.getUniqueId(), id);
      EXPECT_EQ(bootstrap.getNranksPerNode(), 3);
      EXPECT_EQ(bootstrap.getNranksPerIpcDomain(), 3);
    });
    EXPECT_FAILS(TcpBootstrap(0, 1).initialize(id), "An id serves one job");
  });
}

/// Under AddressSanitizer, a leak fails the process at its exit.
TEST(Rendezvous, IdsThatServeNoJobDifferAndAreNoLeak) {
  runAlone([] {
    std::set<UniqueId> ids;
    for (int count = 0; count < 20; ++count) EXPECT_TRUE(ids.insert(TcpBootstrap::createUniqueId()).second);
  });
}

TEST(Rendezvous, WorksAcrossHostsUnderAnIdFromAProcessThatIsNoRank) {
  std::array<int, 2> pipeEnds{};
  std::array<int, 2> done{};
  ASSERT_EQ(pipe(pipeEnds.data()) + pipe(done.data()), 0);
  runProcesses(5, [&](int index) {
    UniqueId id{};
    if (index == 4) {
      id = TcpBootstrap::createUniqueId();
      for (int rank = 0; rank < 4; ++rank) ASSERT_EQ(write(pipeEnds[1], id.data(), id.size()), 128);
      ASSERT_EQ(read(done[0], id.data(), 1), 1);
      return;
    }
    // Two pretended hosts, so that some links are TCP.
    setenv("WEFT_HOSTID", index < 3 ? "a" : "b", 1);
    ASSERT_EQ(read(pipeEnds[0], id.data(), id.size()), 128);
    TcpBootstrap bootstrap(index, 4);
    bootstrap.initialize(id);
    EXPECT_EQ(bootstrap.getNranksPerNode(), index < 3 ? 3 : 1);
    expectToWork(bootstrap);
    ASSERT_EQ(write(done[1], id.data(), 1), 1);
  });
  for (const int end : {pipeEnds[0], pipeEnds[1], done[0], done[1]}) close(end);
}

TEST(Rendezvous, LaunchedRanksLearnTheirIndexOnTheirHost) {
  const std::string address = "127.0.0.1:" + freePort();
  runProcesses(5, [&](int rank) {
    setenv("WEFT_COMM_ID", address.c_str(), 1);
    setenv("WEFT_NRANKS", "5", 1);
    setenv("WEFT_RANK", std::to_string(rank).c_str(), 1);
    setenv("WEFT_HOSTID", rank % 2 == 0 ? "a" : "b", 1);
    EXPECT_EQ(detail::indexOnHost(*detail::Launch::fromEnvironment().makeBootstrap()), rank / 2);
  });
}

TEST(Rendezvous, WorksAtTheAddressInTheSettings) {
  const std::string address = "127.0.0.1:" + freePort();
  runProcesses(3, [&](int rank) {
    setenv("WEFT_COMM_ID", address.c_str(), 1);
    setenv("WEFT_HOSTID", std::to_string(rank).c_str(), 1);
    meetAndWork(TcpBootstrap::createUniqueId(), rank, 3);
    meetAndWork(UniqueId{1, 2, 3}, rank, 3);
  });
}

LABELLED_TEST(Rendezvous, AHundredInARowLeaveNothingBehind, "slow") {
  const std::string address = "127.0.0.1:" + freePort();
  const UniqueId id = randomId();
  runProcesses(2, [&](int rank) {
    std::thread([] {}).join();  // A sanitizer starts its own thread along with the first.
    const auto resources = [] { return std::pair(countInProc("fd"), countInProc("task")); };
    std::this_thread::sleep_for(10ms);
    const auto before = resources();
    for (int round = 0; round < 100; ++round) {
      meetAndWork(address, rank, 2);
      meetAndWork(id, rank, 2);
      meetAndWork(TcpBootstrap::createUniqueId(), 0, 1);
    }
    detail::Deadline(10s).poll([&] { return resources() == before; });  // A joined thread is listed a moment longer.
    EXPECT_EQ(resources(), before);
  });
}

TEST(Rendezvous, StrangersAtThePortHoldUpNobody) {
  const std::string address = "127.0.0.1:" + freePort();
  runProcesses(2, [&](int rank) {
    setenv("WEFT_HEARTBEAT_TIMEOUT", "3600", 1);  // So that waiting for the silent one would fail the test.
    setenv("WEFT_SECRET", "ours", 1);
    if (rank == 0) return meetAndWork(address, 0, 2);

    const detail::File silent = connectTo(address);
    const detail::File browser = connectTo(address);
    const std::string request =
        "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\nUser-Agent: a test of Weft\r\n\r\n";
    ASSERT_GT(write(browser.get(), request.data(), request.size()), 0);
    std::array<char, 256> answer{};
    while (read(browser.get(), answer.data(), answer.size()) > 0) {
    }
    setenv("WEFT_SECRET", "theirs", 1);
    EXPECT_FAILS(TcpBootstrap(1, 2).initialize(address, 0), "rank 0", "key");
    setenv("WEFT_SECRET", "ours", 1);
    meetAndWork(address, 1, 2);
  });
}

struct Claim {
  int rank;
  int count;
};

void expectAllToFail(const std::vector<Claim>& claims, int64_t seconds, const std::vector<std::string>& words) {
  const std::string address = "127.0.0.1:" + freePort();
  runProcesses(static_cast<int>(claims.size()), [&](int index) {
    TcpBootstrap bootstrap(claims[index].rank, claims[index].count);
    EXPECT_TRUE(failsWith([&] { bootstrap.initialize(address, seconds); }, words));
  });
}

TEST(Rendezvous, EveryRankNamesTheMissingOne) {
  expectAllToFail({{0, 4}, {1, 4}, {3, 4}}, 2, {"rank 2 did not arrive"});
  expectAllToFail({{1, 3}, {2, 3}}, 0, {"rank 0 at 127.0.0.1"});
}

TEST(Rendezvous, EveryRankNamesAClash) {
  expectAllToFail({{0, 4}, {1, 4}, {1, 4}, {3, 4}}, 60, {"two processes claim to be rank 1"});
  expectAllToFail({{0, 3}, {0, 3}, {2, 3}}, 60, {"two processes claim to be rank 0"});
  expectAllToFail({{0, 4}, {1, 4}, {2, 3}, {3, 4}}, 60, {"disagree on their count", "rank 2 says 3"});
}

TEST(Rendezvous, RejectsWhatCannotWork) {
  runAlone([] {
    EXPECT_FAILS(TcpBootstrap(4, 4), "rank 4 is out of range");
    EXPECT_FAILS(TcpBootstrap(-1, 4), "rank -1 is out of range");
    EXPECT_FAILS(TcpBootstrap(0, 0), "ranks, not 0");
    TcpBootstrap bootstrap(0, 1);
    EXPECT_FAILS(bootstrap.barrier(), "not initialized");
    const detail::File squatter = detail::listenAt(detail::AddressText{"", "127.0.0.1", 0}.resolve().front());
    EXPECT_FAILS(bootstrap.initialize(boundAddress(squatter).toString()), "in use");
    bootstrap.initialize(randomId());
    EXPECT_FAILS(bootstrap.initialize(randomId()), "initialized already");
  });
}

LABELLED_TEST(Rendezvous, AThousandRanksNeedFewSocketsEach, "slow") {
  constexpr int kRanks = 1024;
  const UniqueId id = randomId();
  runAlone([&] {
    runThreads(kRanks, [&](int rank) {
      const auto bootstrap = meet(id, rank, kRanks);
      expectToWork(*bootstrap);
      int value = rank;
      bootstrap->broadcast(&value, sizeof value, 777);
      EXPECT_EQ(value, 777);
      bootstrap->barrier();
      // A listener, and both ends of the link to the parent, which may have been dialled from both sides.
      if (rank == 0) {
        EXPECT_LE(countInProc("fd"), 5U * kRanks + 32);
      }
      bootstrap->barrier();
    });
  });
}

}  // namespace
}  // namespace weft::test
