// Port channels over the model of a NIC.

#include "channel/ports.hpp"

namespace weft::test {
namespace {

TEST(NicPortsOverModel, ThatAPeerNeverServedBeforeItLeftFailTheHostsFlush) {
  Environment environment;
  useNics(environment, Rdma::Reliable);
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    std::optional<PortPair> pair(std::in_place, self, Way::Reliable);
    self.settle();
    if (self.rank == 1) pair.reset();
    self.settle();
    if (self.rank == 1) return;
    pair->handle.put(0, 64);
    EXPECT_FAILS(pair->connection.flush(), "rank 1", "has left");
  });
}

TEST(NicPortsOverModel, ThatShareAnInitiatorDoNotHoldUpEachOthersFlushes) {
  Environment environment;
  useNics(environment, Rdma::Dynamic);
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    PortPair pair(self, Way::Dynamic);
    Connection fifth;
    for (int count = 0; count < 4; ++count) {
      fifth = pair.communicator.connect({nicOfRank(self.rank), self.device}, pair.peer).get();
      pair.proxy.buildAndAddSemaphore(pair.communicator, fifth);
    }
    model::pause(true);
    pair.handle.put(0, 64);
    fifth.flush();
    model::pause(false);
    EXPECT_TRUE(pair.handle.flush());
    self.settle();
  });
}

TEST(GpuPortsOverModel, HaveTheirWritesInMemoryOnceTheHostHasFlushed) {
  WEFT_NEEDS_GPU();
  Environment environment;
  useNics(environment, Rdma::Reliable);
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    PortPair pair(self, Way::Reliable);
    const Kernel<Ask> kernel(self);
    for (int round = 0; round < 20; ++round) {
      pair.source.write(noise(100, round));
      EXPECT_TRUE(kernel({pair.handle, Ask::Kind::Put, 0, 0, 100}));
      pair.connection.flush();
      self.settle();
      EXPECT_TRUE(sameBytes(pair.inbox.read(0, 100), noise(100, round)));
      self.settle();
    }
  });
}

TEST(GpuSignalsOverModel, GoThroughGdrCopyWhereItIsInstalledAndAllowed) {
  WEFT_NEEDS_GPU();
  for (const bool isAllowed : {true, false}) {
    Environment environment;
    useNics(environment, Rdma::NoAtomic);
    environment.set("WEFT_FORCE_DISABLE_GDR", isAllowed ? "off" : "on");
    runRanks(kGpuProcesses, 2, [&](Rank& self) {
      model::gdrCopies();
      const PortPair pair(self, Way::IbNoAtomic);
      const Kernel<Ask> kernel(self);
      pair.source.write(noise(5000, self.rank));
      EXPECT_TRUE(kernel({pair.handle, Ask::Kind::PutAndFlush, 0, 0, 5000}) && kernel({pair.handle, Ask::Kind::Wait}));
      EXPECT_TRUE(sameBytes(pair.inbox.read(0, 5000), noise(5000, pair.peer)));
      self.settle();
      EXPECT_EQ(model::gdrCopies(), isAllowed ? 1U : 0U);
    });
  }
}

}  // namespace
}  // namespace weft::test
