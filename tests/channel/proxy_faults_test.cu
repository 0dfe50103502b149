#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <thread>

#include "channel/ports.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Kind = Ask::Kind;

class PortFaults : public PortTest {};
WEFT_EVERY_WAY(PortFaults, kCpuProcesses, kGpuProcesses);
LABEL_SUITE(PortFaults, "no-tsan");

TEST_P(PortFaults, ABadIdOrRangeIsNamedOnBothRanksAndMovesNothing) {
  run([](Rank& self) {
    constexpr size_t kBytes = 4096;
    const Kernel<Ask> kernel(self);
    // Without the proxy, the device itself finds the mistake, and knows less about it.
    const std::string destination = needsProxy() ? "destination " : "";
    const std::string source = needsProxy() ? "source " : "";
    const PortChannelDeviceHandle none{};  // In its place, nvcc would drop a bare `{}`.
    const std::vector<std::pair<Ask, std::string>> mistakes{
        {{none, Kind::PutAndFlush, kBytes - 7, 0, 8}, destination + "range of 8 bytes at offset 4089"},
        {{none, Kind::PutAndFlush, 0, UINT64_MAX, 2}, source + "range of 2 bytes at offset 18446744073709551615"},
        {{none, Kind::Get, 0, 1, kBytes}, source + "range of 4096 bytes at offset 1"},
        {{none, Kind::PutById, 0, 0, 8, 77}, "no memory with id 77"},
        {{none, Kind::PutById, 0, 0, 8, 1},
         needsProxy() ? "destination memory does not belong to rank 1" : "belongs to another process"},
    };
    for (const auto& mistake : mistakes) {
      PortPair pair(self, way(), kBytes);
      pair.source.write(Bytes(kBytes, 1));
      self.settle();
      Ask ask = self.rank == 0 ? mistake.first : Ask{none, Kind::Wait};
      ask.channel = pair.handle;
      EXPECT_FALSE(kernel(ask));
      EXPECT_FAILS(pair.proxy.check(), needsProxy() ? "rank 0's port channel to rank 1" : "rank 0's channel to rank 1",
                   mistake.second);
      EXPECT_TRUE(sameBytes(pair.inbox.read(), Bytes(kBytes)));
      self.settle();
    }
  });
}

TEST_P(PortFaults, TheHostRefusesBadIdsAtOnce) {
  run([](Rank& self) {
    PortPair pair(self, way());
    EXPECT_FAILS(pair.proxy.semaphore(1), "no semaphore with id 1");
    EXPECT_FAILS(pair.proxy.portChannel(0, 1, 0), "does not belong to rank");
    EXPECT_FAILS(pair.proxy.addMemory({}), "empty");
    EXPECT_FAILS(pair.proxy.nextMemoryId(UINT32_MAX), "no room");
    EXPECT_FAILS(PortChannel().deviceHandle(), "empty");
    EXPECT_FAILS(ProxyService(-1), "from 1 to");
    pair.proxy.check();
    self.settle();
  });
}

TEST_P(PortFaults, AFlushThatNobodyServesTimesOut) {
  run([](Rank& self) {
    const Kernel<Ask> kernel(self);
    // The limit also holds for the set-up, which is slow in the emulated guest that has real NICs.
    if (self.rank == 0) setenv("WEFT_TIMEOUT", getenv("WEFT_TEST_NICS") != nullptr ? "4" : "0.5", 1);
    PortPair pair(self, way());
    needsProxy() ? pair.proxy.stopProxy() : model::pause(true);
    self.settle();
    EXPECT_FALSE(kernel({pair.handle, self.rank == 0 ? Kind::PutAndFlush : Kind::Wait, 0, 0, 1000}));
    EXPECT_FAILS(pair.connection.check(), "rank 0 timed out",
                 needsProxy() ? "Was the proxy started" : "the NIC to finish");
    self.settle();
  });
}

struct PutUntilFault {
  PortChannelDeviceHandle channel;
  uint64_t size;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    for (uint32_t round = 0; round < 100'000'000; ++round) {
      for (int count = 0; count < 8; ++count) channel.put(0, size);
      if (!channel.flush()) return true;
    }
    return false;
  }
};

TEST_P(PortFaults, AnAbortEndsRequestsInFlightAndThePeersWaits) {
  run([](Rank& self) {
    const Kernel<PutUntilFault> putting(self);
    const Kernel<Ask> kernel(self);
    {
      PortPair pair(self, way(), 8 << 20);
      self.settle();
      std::thread aborting([&] {
        std::this_thread::sleep_for(100ms);
        if (self.rank == 0) pair.proxy.abort();
      });
      EXPECT_TRUE(self.rank == 0 ? putting({pair.handle, 8 << 20}) : !kernel({pair.handle, Kind::Wait}));
      aborting.join();
      EXPECT_FAILS(pair.connection.flush(), "rank 0 aborted its proxy");
      self.settle();
    }
    const PortPair fresh(self, way());
    EXPECT_TRUE(kernel({fresh.handle, Kind::PutAndFlush, 0, 0, 1000}) && kernel({fresh.handle, Kind::Wait}));
    self.settle();
  });
}

/// Never has to wait long, and so would never look at the host's news by the way.
struct BusyUntilFault {
  PortChannelDeviceHandle channel;
  bool flushes;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    const int64_t start = detail::nowNanoseconds();
    while (detail::nowNanoseconds() - start < 30'000'000'000) {
      channel.putWithSignal(0, 8);
      if (!(flushes ? channel.flush() : channel.wait())) return channel.failed();
    }
    return false;
  }
};

TEST_P(PortFaults, AnAbortAlsoEndsRequestsThatNeverWaitLong) {
  run([](Rank& self) {
    const Kernel<BusyUntilFault> kernel(self);
    for (const bool flushes : {true, false}) {
      PortPair pair(self, way());
      self.settle();
      std::thread aborting([&] {
        std::this_thread::sleep_for(50ms);
        if (self.rank == 0) pair.proxy.abort();
      });
      EXPECT_TRUE(kernel({pair.handle, flushes}));
      aborting.join();
      self.settle();
    }
  });
}

TEST(OwnProxies, ThatEndWithAnErrorEndThePeersWaits) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Pair pair(self);
    const Block block = Block::buffer(self, 8);
    const auto memories = pair.exchange(block);
    const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
    Proxy proxy([&](ProxyTrigger trigger) {
      pair.connection.write(memories.second, 0, memories.first, 0, trigger.fst);
      semaphore.signal();
      return ProxyHandlerResult::Continue;
    });
    proxy.start();
    if (self.rank == 0) proxy.fifo()->deviceHandle().push({9, 0});
    EXPECT_FAILS(semaphore.wait(-1), "a proxy of rank 0 has ended", "range of 9 bytes");
    self.settle();
  });
}

TEST_P(PortFaults, AKilledPeerIsNamedWhileRequestsAreInFlight) {
  const auto body = [](Rank& self) {
    const Kernel<PutUntilFault> putting(self);
    PortPair pair(self, way(), 8 << 20);
    self.settle();
    if (self.rank == 1) std::this_thread::sleep_for(100ms), die();
    EXPECT_TRUE(putting({pair.handle, 8 << 20}));
    EXPECT_FAILS(pair.proxy.check(), "rank 1 died");
  };
  run(body, 1);
}

class SlowDeaths : public PortTest {};
INSTANTIATE_TEST_SUITE_P(, SlowDeaths,
                         testing::Values(PortCase{kCpuProcesses, Way::Tcp}, PortCase{kCpuProcesses, Way::Ib},
                                         PortCase{kCpuProcesses, Way::IbNoAtomic},
                                         PortCase{kCpuProcesses, Way::Reliable}, PortCase{kCpuProcesses, Way::Dynamic}),
                         [](const auto& each) { return each.param.name(); });
LABEL_SUITE(SlowDeaths, "no-tsan@nic");

/// Links between processes of one host are local sockets, and stay.
void shutDownTcpSockets() {
  for (int file = 0; file < 1024; ++file) {
    int protocol = 0;
    socklen_t size = sizeof(protocol);
    if (getsockopt(file, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 && protocol == IPPROTO_TCP) {
      shutdown(file, SHUT_RDWR);
    }
  }
}

TEST_P(SlowDeaths, AreNamedThoughRegistrationsQueuesAndStreamsGoFirst) {
  const auto body = [](Rank& self) {
    constexpr size_t kBytes = 32 << 20;
    const Kernel<Ask> kernel(self);
    const Kernel<PutUntilFault> putting(self);
    const Freezer freezer(self);
    PortPair pair(self, way(), kBytes);
    EXPECT_TRUE(kernel({pair.handle, Kind::PutAndFlush, 0, 0, 8}) && kernel({pair.handle, Kind::Wait}));
    self.settle();
    const bool overTcp = way() == Way::Tcp;
    if (self.rank == 1 && !overTcp) pair.exposed = {};
    self.settle();
    if (self.rank == 1 && overTcp) {
      kernel({pair.handle, Kind::Put, 0, 0, kBytes});  // To be cut short.
      std::this_thread::sleep_for(2ms);
      shutDownTcpSockets();
    }
    if (self.rank == 1 || !overTcp) freezer.freeze(1);
    // Unlike a NIC, the model freezes with its process.
    if (!overTcp && (!needsProxy() || getenv("WEFT_TEST_NICS") == nullptr)) model::fail(0, IBV_WC_REM_ACCESS_ERR);
    std::thread killing([&] {
      std::this_thread::sleep_for(400ms);
      freezer.kill(1);
    });
    EXPECT_TRUE(putting({pair.handle, 4096}));
    EXPECT_FAILS(pair.proxy.check(), "rank 1 died");
    killing.join();
  };
  run(body, 1);
}

TEST_P(PortFaults, ASlowPeerIsWaitedForAndAFrozenOneIsNamed) {
  run([](Rank& self) {
    const Kernel<Ask> kernel(self);
    const Freezer freezer(self);
    // The emulated guest that has real NICs can starve a thread for seconds.
    const int heartbeat = getenv("WEFT_TEST_NICS") != nullptr ? 4 : 1;
    setenv("WEFT_HEARTBEAT_TIMEOUT", std::to_string(heartbeat).c_str(), 1);
    PortPair pair(self, way());
    if (self.rank == 1) std::this_thread::sleep_for(heartbeat * 1200ms);
    EXPECT_TRUE(kernel({pair.handle, Kind::PutAndFlush, 0, 0, 1000}) && kernel({pair.handle, Kind::Wait}));
    self.settle();
    if (self.rank == 0) {
      freezer.freeze(1);
      EXPECT_FALSE(kernel({pair.handle, Kind::Wait}));
      EXPECT_FAILS(pair.proxy.check(), "rank 1", "frozen or cut off");
      freezer.thaw(1);
    }
    self.settle();
  });
}

TEST(SlowLinks, HoldUpNoOtherOnTheSameProxy) {
  runRanks(kCpuProcesses, 3, [](Rank& self) {
    constexpr size_t kBytes = 16 << 20;
    Communicator communicator(self.bootstrap);
    const Block block = Block::buffer(self, kBytes);
    const RegisteredMemory local = communicator.registerMemory(block.data(), kBytes, Transport::Ethernet);
    ProxyService proxy(16);
    std::vector<PortChannelDeviceHandle> channels;
    for (const int peer : self.rank == 0 ? std::vector{1, 2} : std::vector{0}) {
      const Connection connection = communicator.connect({Transport::Ethernet, self.device}, peer).get();
      communicator.sendMemory(local, peer);
      const MemoryId remote = proxy.addMemory(communicator.recvMemory(peer).get());
      const SemaphoreId semaphore = proxy.buildAndAddSemaphore(communicator, connection);
      channels.push_back(proxy.portChannel(semaphore, remote, proxy.addMemory(local)).deviceHandle());
    }
    proxy.startProxy();
    const Freezer freezer(self);
    if (self.rank == 0) {
      freezer.freeze(1);
      for (int count = 0; count < 15; ++count) channels[0].put(0, kBytes);
      channels[0].signal();
      for (int round = 0; round < 100; ++round) EXPECT_TRUE(channels[1].putWithSignalAndFlush(0, 100'000));
      freezer.thaw(1);
      EXPECT_TRUE(channels[0].flush());
    } else {
      for (int round = 0; round < (self.rank == 1 ? 1 : 100); ++round) EXPECT_TRUE(channels[0].wait());
    }
    self.settle();
  });
}

#if WEFT_COMPILES_KERNELS

enum class Disturbance { Launch, FirstLaunch, Free, DefaultStream, OneHardwareQueue };

struct Disturbed {
  Disturbance disturbance;
  Way way;
  bool mayBeImpossible;
};

__global__ void loadedKernel() {}
__global__ void unloadedKernel() {}

/// Asks only after the host has had time to disturb it.
struct AskLate {
  PortChannelDeviceHandle channel;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    const int64_t start = detail::nowNanoseconds();
    while (detail::nowNanoseconds() - start < 200'000'000) continue;
    return channel.putWithSignalAndFlush(0, 100'000) && channel.wait();
  }
};

class GpuDriverCalls : public testing::TestWithParam<Disturbed> {};
INSTANTIATE_TEST_SUITE_P(, GpuDriverCalls,
                         testing::Values(Disturbed{Disturbance::Launch, Way::Bypass, false},
                                         Disturbed{Disturbance::Launch, Way::Tcp, false},
                                         Disturbed{Disturbance::DefaultStream, Way::Bypass, false},
                                         Disturbed{Disturbance::DefaultStream, Way::Tcp, false},
                                         Disturbed{Disturbance::FirstLaunch, Way::Tcp, false},
                                         Disturbed{Disturbance::Free, Way::Bypass, true},
                                         Disturbed{Disturbance::Free, Way::Tcp, true},
                                         Disturbed{Disturbance::OneHardwareQueue, Way::Bypass, true}));

TEST_P(GpuDriverCalls, BesideAKernelThatNeedsTheProxyLetItFinishOrAreNamed) {
  WEFT_NEEDS_GPU();
  const Disturbed param = GetParam();
  if (param.disturbance == Disturbance::OneHardwareQueue) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
  runRanks(kGpuProcesses, 2, [&](Rank& self) {
    if (param.mayBeImpossible) setenv("WEFT_TIMEOUT", "2", 1);
    if (param.disturbance == Disturbance::DefaultStream) self.stream = cudaStreamLegacy;
    const PortPair pair(self, param.way);
    pair.source.write(noise(100'000, self.rank));
    auto spare = gpu::allocate(gpu::Allocator::Malloc, 1 << 22);
    loadedKernel<<<1, 1, 0, self.stream>>>();
    const Kernel<AskLate> kernel(self);
    const bool finished = kernel({pair.handle}, 1, [&] {
      if (param.disturbance == Disturbance::Free) return spare.reset();
      (param.disturbance == Disturbance::FirstLaunch ? unloadedKernel : loadedKernel)<<<1, 1, 0, self.stream>>>();
    });
    EXPECT_TRUE(finished || param.mayBeImpossible);
    if (finished) {
      EXPECT_TRUE(sameBytes(pair.inbox.read(0, 100'000), noise(100'000, pair.peer)));
    } else {
      EXPECT_FAILS(pair.connection.check(), "timed out", "cudaFree", "CUDA_MODULE_LOADING", "MAX_CONNECTIONS");
    }
    self.settle();
  });
  unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
}

#endif

}  // namespace
}  // namespace weft::test
