// The choice of an interface, and meetings at WEFT_COMM_ID.

#include "bootstrap/meetings.hpp"
#include "support/network.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Interfaces : public InOwnNetwork {};

TEST_F(Interfaces, OneWithoutACarrierIsPassedOver) {
  run([] {
    EXPECT_EQ(detail::outwardAddress().toString(), "10.0.0.1:0");
    setenv("NCCL_SOCKET_IFNAME", "eth", 1);
    EXPECT_EQ(detail::outwardAddress().toString(), "10.0.0.1:0");
    EXPECT_EQ(detail::outwardAddress("eth0").toString(), "10.9.0.1:0");
  });
}

TEST_F(Interfaces, TheOneThatLeadsToCommIdComesFirst) {
  run([] {
    setenv("WEFT_COMM_ID", "10.1.0.7:5000", 1);
    EXPECT_EQ(detail::outwardAddress().toString(), "10.1.0.1:0");
    setenv("WEFT_SOCKET_IFNAME", "eth1", 1);
    EXPECT_EQ(detail::outwardAddress().toString(), "10.0.0.1:0");
  });
}

class EphemeralPorts : public InOwnNetwork {
 protected:
  void SetUp() override {
    if (!succeedsAlone([] { return enterNewNetwork() && setRange("40000 40001"); })) {
      GTEST_SKIP() << "skipped: this user may not choose a network namespace's ports";
    }
  }

  static bool setRange(const char* range) {
    return static_cast<bool>(std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << range << std::flush);
  }
};

LABELLED_TEST_F(EphemeralPorts, ADiallerThatIsGivenRankZerosPortLeavesItFree, "no-qemu") {
  run([] {
    ASSERT_TRUE(setRange("40000 40000"));
    EXPECT_FAILS(TcpBootstrap(1, 2).initialize("10.0.0.1:40000", 0), "nothing listens there");
    EXPECT_NO_THROW(detail::listenAt(detail::AddressText::parse("10.0.0.1:40000").resolve().front()));
  });
}

TEST_F(EphemeralPorts, SixteenRanksRedialWhileRankZeroIsLate) {
  run([] {
    ASSERT_TRUE(setRange("40000 40047"));
    setenv("WEFT_COMM_ID", "10.0.0.1:40010", 1);
    runProcesses(16, [](int rank) {
      if (rank == 0) std::this_thread::sleep_for(500ms);
      meetAndWork(UniqueId{1}, rank, 16);
    });
  });
}

TEST(CommId, GroupsThatPassTheirIdsOnDoNotMix) {
  const std::string address = "127.0.0.1:" + freePort();
  const std::array<Postbox<UniqueId>, 2> postboxes;
  runProcesses(4, [&](int index) {
    setenv("WEFT_COMM_ID", address.c_str(), 1);
    const int group = index / 2;
    const UniqueId id = passId(postboxes[group], index % 2 == 0, TcpBootstrap::createUniqueId);
    if (index == 1 || index == 2) std::this_thread::sleep_for(100ms);
    TcpBootstrap bootstrap(index % 2, 2);
    bootstrap.initialize(id, 120);
    std::array groups{group, group};
    bootstrap.allGather(groups.data(), sizeof(int));
    EXPECT_EQ(groups, (std::array{group, group}));
  });
  const Postbox<UniqueId> postbox;
  runProcesses(3, [&](int rank) {
    setenv("WEFT_COMM_ID", address.c_str(), 1);
    meetAndWork(passId(postbox, rank == 2, TcpBootstrap::createUniqueId), rank, 3);
  });
}

TEST(CommId, AnIdOutlivesItsMaker) {
  const std::string address = "127.0.0.1:" + freePort();
  runAlone([&] {
    setenv("WEFT_COMM_ID", address.c_str(), 1);
    const Postbox<UniqueId> postbox;
    runAlone([&] { postbox.put(TcpBootstrap::createUniqueId()); });
    runProcesses(2, [&](int rank) { meetAndWork(postbox.await(), rank, 2); });
  });
}

TEST(CommId, RankZeroSaysThatItCannotListenThere) {
  runAlone([] {
    const detail::File taken = detail::listenAt(detail::Address::loopback());
    setenv("NCCL_COMM_ID", boundAddress(taken).toString().c_str(), 1);
    setenv("WEFT_TIMEOUT", "1", 1);
    EXPECT_FAILS(TcpBootstrap(0, 2).initialize(TcpBootstrap::createUniqueId(), -1), "in use", "NCCL_COMM_ID");
  });
}

TEST(CommId, RankZeroWaitsForALateRankWithItsIdOrForTheAddress) {
  for (const bool isIdShared : {true, false}) {
    const std::string port = freePort();
    const Postbox<UniqueId> postbox;
    runProcesses(2, [&](int rank) {
      setenv("WEFT_COMM_ID", ("127.0.0.1:" + port).c_str(), 1);
      setenv("WEFT_HEARTBEAT_TIMEOUT", "1.5", 1);
      const UniqueId id =
          isIdShared ? passId(postbox, rank == 0, TcpBootstrap::createUniqueId) : TcpBootstrap::createUniqueId();
      // Another group's rank 0 has the address for a while.
      std::jthread other;
      if (rank == 0) {
        other = std::jthread(
            [] { EXPECT_FAILS(TcpBootstrap(0, 2).initialize(TcpBootstrap::createUniqueId(), 1), "did not arrive"); });
      }
      std::this_thread::sleep_for(rank == 0 ? 200ms : 1500ms);
      meetAndWork(id, rank, 2);
    });
  }
}

TEST(CommId, RanksDoNotWaitWithoutALimitForAMakerThatHasEnded) {
  const std::string address = "127.0.0.1:" + freePort();
  runAlone([&] {
    setenv("WEFT_COMM_ID", address.c_str(), 1);
    setenv("WEFT_TIMEOUT", "1", 1);
    const Postbox<UniqueId> postbox;
    runAlone([&] { postbox.put(TcpBootstrap::createUniqueId()); });
    EXPECT_FAILS(TcpBootstrap(1, 2).initialize(postbox.await(), -1), "could not join within");
  });
}

}  // namespace
}  // namespace weft::test
