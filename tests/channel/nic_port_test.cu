// Port channels and heaps over the model of a NIC.

#include <thread>
#include <weft/symmetric_heap.hpp>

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

/// Puts two values to each word, and gets the word back.
struct Overwrite {
  static constexpr uint64_t kBytes = 2400;

  PortChannelDeviceHandle channel;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    for (uint64_t at = uint64_t{8} * lane.id; at < kBytes; at += uint64_t{8} * lane.count) {
      channel.put(at, at + 8, 8);
      channel.put(at, at, 8);
      channel.get(2 * kBytes + at, at, 8);
    }
    return channel.flush();
  }
};

class NicPortsOnTheModel : public PortTest {};
INSTANTIATE_TEST_SUITE_P(, NicPortsOnTheModel,
                         testing::Values(PortCase{kCpuProcesses, Way::Reliable}, PortCase{kCpuProcesses, Way::Dynamic},
                                         PortCase{kGpuProcesses, Way::Reliable}, PortCase{kGpuProcesses, Way::Ib}),
                         [](const auto& each) { return each.param.name(); });

TEST_P(NicPortsOnTheModel, KeepTheOrderOfRequestsForTheSameBytes) {
  run([](Rank& self) {
    constexpr uint64_t kBytes = Overwrite::kBytes;
    PortPair pair(self, way());
    const Kernel<Overwrite> kernel(self);
    pair.source.write(noise(2 * kBytes, self.rank));
    EXPECT_TRUE(kernel({pair.handle}, 40));
    self.settle();
    EXPECT_TRUE(sameBytes(pair.inbox.read(0, kBytes), slice(noise(2 * kBytes, pair.peer), 0, kBytes)));
    EXPECT_TRUE(sameBytes(pair.source.read(2 * kBytes, kBytes), pair.source.read(0, kBytes)));
  });
}

TEST(NicPortsOverModel, PostPutsToDifferentBytesWithoutWaiting) {
  Environment environment;
  useNics(environment, Rdma::Reliable);
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    PortPair pair(self, Way::Reliable);
    model::pause(true);
    for (uint64_t index = 0; index < 200; ++index) pair.handle.put(index * 77 % 200 * 8, 8);
    model::pause(false);
    EXPECT_TRUE(pair.handle.flush());
    EXPECT_EQ(model::counters().fenced, 0U);
    self.settle();
  });
}

// A rank may be a barrier ahead, and then has two requests for one flag in flight.
TEST(NicHeapsOverModel, LoseNoBarrierToALateFlag) {
  Environment environment;
  useNics(environment, Rdma::Reliable);
  runRanks(kCpuHosts, 2, [](Rank& self) {
    const Team team(self.bootstrap, {self.device, std::chrono::seconds(10)});
    const SymmetricHeap heap(team, 1 << 16, {Transport::IB0});
    const SymmetricHeapDeviceHandle handle = heap.deviceHandle();
    for (int round = 0; round < 20; ++round) {
      if (self.rank == 0) model::pause(true);
      std::thread resume([] { std::this_thread::sleep_for(std::chrono::milliseconds(5)), model::pause(false); });
      const bool isThrough = handle.sync() && handle.sync();
      resume.join();
      ASSERT_TRUE(isThrough);
      self.settle();
    }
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
