#include <thread>

#include "channel/kernel.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Semaphores : public LayoutTest {};
WEFT_ON_EVERY_LAYOUT(Semaphores);

class LostPeers : public LayoutTest {};
WEFT_ON_PROCESSES(LostPeers);

struct Step {
  enum class Kind { Signal, RelaxedSignal, Poll, Wait, RelaxedWait, WaitWithoutLimit };

  BaseMemoryChannelDeviceHandle channel;
  Kind kind;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    if (kind == Kind::Poll) return channel.poll();
    if (kind == Kind::Wait) return channel.wait(1);
    if (kind == Kind::RelaxedWait) return channel.relaxedWait();
    if (kind == Kind::WaitWithoutLimit) return channel.wait(-1);
    kind == Kind::Signal ? channel.signal() : channel.relaxedSignal();
    return true;
  }
};

using Act = Step::Kind;

TEST_P(Semaphores, CountSignalsFromManyThreads) {
  run(2, [](Rank& self) {
    Pair pair(self);
    const BaseMemoryChannel channel(std::make_shared<MemoryDevice2DeviceSemaphore>(pair.communicator, pair.connection));
    const Kernel<Step> kernel(self);
    const auto step = [&](Act kind, uint32_t lanes) { return kernel({channel.deviceHandle(), kind}, lanes); };
    EXPECT_FALSE(step(Act::Poll, 1));
    self.settle();
    for (const Act kind : {Act::Signal, Act::RelaxedSignal, Act::Signal}) step(kind, 128);
    self.settle();
    for (const Act kind : {Act::Poll, Act::RelaxedWait, Act::Wait}) EXPECT_TRUE(step(kind, 128));
    EXPECT_FALSE(step(Act::Poll, 1));
    self.settle();
  });
}

/// Each lane marks its byte of the peer's inbox and signals. The first then takes the peer's signals, and looks.
struct MarkAndSignal {
  MemoryChannelDeviceHandle channel;
  const char* inbox;
  char mark;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    const uint32_t own = lane.block * lane.count + lane.id;
    static_cast<char*>(channel.dst_)[own] = mark;
    channel.signal();
    Lane::join();
    bool isSound = true;
    for (uint32_t each = 0; own == 0 && each < lane.blocks * lane.count; ++each) isSound = isSound && channel.wait();
    for (uint32_t each = 0; own == 0 && each < lane.blocks * lane.count; ++each)
      isSound = isSound && inbox[each] == mark;
    return isSound;
  }
};

TEST_P(Semaphores, CountAndOrderWithStoresAsOverALinkWithoutAtomics) {
  run(2, [](Rank& self) {
    const ChannelPair pair(self);
    const Block sent = Block::plain(self, sizeof(detail::SentSignals));
    sent.write(Bytes(sizeof(detail::SentSignals)));
    MemoryChannelDeviceHandle handle = pair.handle;
    handle.semaphore_.sent_ = reinterpret_cast<detail::SentSignals*>(sent.data());
    const Kernel<MarkAndSignal> kernel(self);
    for (char round = 1; round <= 30; ++round) {
      EXPECT_TRUE(kernel.inBlocks({handle, pair.inbox.data(), round}, 4, 128));
      self.settle();
    }
    EXPECT_FALSE(Kernel<Step>(self)({handle, Act::Poll}));
    self.settle();
  });
}

struct AwaitHost {
  Host2DeviceSemaphoreDeviceHandle semaphore;
  const char* inbox;
  char expected;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    return semaphore.wait() && inbox[ChannelPair::kBytes - 1] == expected && !semaphore.poll();
  }
};

TEST_P(Semaphores, TheHostSignalsADeviceAfterItsWrites) {
  run(2, [](Rank& self) {
    ChannelPair pair(self);
    const auto remote = pair.exchange(pair.inbox).second;
    const auto local = pair.communicator.registerMemory(pair.source.data(), ChannelPair::kBytes, pair.transport);
    const Host2DeviceSemaphore semaphore(pair.communicator, pair.connection);
    const Kernel<AwaitHost> kernel(self);
    for (char round = 1; round <= 10; ++round) {
      if (round % 2 == self.rank) {
        pair.source.write(Bytes(ChannelPair::kBytes, round));
        pair.connection.write(remote, 0, local, 0, ChannelPair::kBytes);
        semaphore.signal();
        pair.connection.flush();
      } else {
        EXPECT_TRUE(kernel({semaphore.deviceHandle(), pair.inbox.data(), round}));
      }
      self.settle();
    }
    if (self.stream != nullptr) {
      EXPECT_FAILS(Host2HostSemaphore(pair.communicator, pair.connection), "local device is the CPU");
    }
    self.settle();
  });
}

TEST(HostSemaphores, CountAndOrderAmongThreads) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    Pair pair(self);
    const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
    runThreads(3, [&](int) {
      for (int i = 0; i < 1000; ++i) {
        semaphore.signal();
        semaphore.wait();
      }
    });
    EXPECT_FALSE(semaphore.poll());
    self.settle();
  });
}

TEST_P(Semaphores, AfterATimeOutNothingIsSignalledAndOthersGoOn) {
  setenv("WEFT_TIMEOUT", "1", 1);
  run(2, [](Rank& self) {
    const ChannelPair pair(self);
    const Kernel<Step> kernel(self);
    // Rank 1 sets no limit, so only the news of rank 0's fault can end its wait.
    EXPECT_FALSE(kernel({pair.handle, self.rank == 0 ? Act::Wait : Act::WaitWithoutLimit}));
    EXPECT_FAILS(pair.connection.check(), "rank 1 is late", "rank 0 timed out", "signal 1 (it has sent 0)");
    EXPECT_FAILS(pair.connection.flush(), "rank 1 is late");
    EXPECT_FAILS(pair.communicator.check(), "rank 1 is late");
    kernel({pair.handle, Act::Signal});
    kernel({pair.handle, Act::RelaxedSignal});
    self.settle();
    EXPECT_FALSE(kernel({pair.handle, Act::Poll}));
    EXPECT_FALSE(kernel({pair.handle, Act::WaitWithoutLimit}));
    self.settle();

    const ChannelPair other(self);
    EXPECT_TRUE(kernel({other.handle, Act::Signal}) && kernel({other.handle, Act::WaitWithoutLimit}));
    self.settle();
  });
  setenv("WEFT_TIMEOUT", "120", 1);
}

struct FailThenSignal {
  MemoryChannelDeviceHandle failing;
  BaseMemoryChannelDeviceHandle other;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    failing.put(ChannelPair::kBytes, 1, lane.id, lane.count);
    lane.id % 2 == 0 ? other.signal() : other.relaxedSignal();
    return true;
  }
};

TEST_P(Semaphores, AFaultOnOneChannelSilencesTheOthersAtOnce) {
  run(2, [](Rank& self) {
    ChannelPair pair(self);
    const auto makeChannel = [&] {
      return BaseMemoryChannel(pair.communicator.buildSemaphore(pair.connection, pair.peer).get());
    };
    std::vector channels{makeChannel(), makeChannel(), makeChannel(), makeChannel()};
    const Semaphore unused = pair.communicator.buildSemaphore(pair.connection, pair.peer).get();
    channels.erase(channels.begin() + 1, channels.begin() + 3);
    channels.push_back(makeChannel());
    const Kernel<FailThenSignal> failing(self);
    const Kernel<Step> kernel(self);
    for (const BaseMemoryChannel& channel : channels) {
      if (self.rank == 0) failing({pair.handle, channel.deviceHandle()}, 256);
      self.settle();
      EXPECT_FALSE(kernel({channel.deviceHandle(), Act::Poll}) || kernel({channel.deviceHandle(), Act::Wait}));
    }
    EXPECT_FAILS(BaseMemoryChannel{unused}, "goes outside");
    self.settle();
  });
}

TEST_P(Semaphores, APeerThatLeftIsNoFaultUntilItIsNeeded) {
  run(2, [](Rank& self) {
    const Kernel<Step> kernel(self);
    auto pair = std::make_unique<Pair>(self);
    auto channel =
        std::make_unique<BaseMemoryChannel>(pair->communicator.buildSemaphore(pair->connection, pair->peer).get());
    self.settle();
    if (self.rank == 1) {
      kernel({channel->deviceHandle(), Act::Signal});
      channel.reset();
      pair.reset();
    }
    self.settle();
    if (self.rank == 0) {
      EXPECT_TRUE(kernel({channel->deviceHandle(), Act::Signal}) && kernel({channel->deviceHandle(), Act::Wait}));
      EXPECT_NO_THROW(pair->connection.check());
      EXPECT_FALSE(kernel({channel->deviceHandle(), Act::WaitWithoutLimit}));
      EXPECT_FAILS(pair->connection.check(), "rank 1 has left");
    }
    self.settle();
  });
}

struct AwaitPackets {
  MemoryChannelDeviceHandle channel;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    return !channel.unpackPackets(0, 0, 4096, lane.id, lane.count, 1, -1) &&
           channel.unpackPacket<LL8Packet>(0, 1) == ~0U;
  }
};

TEST_P(LostPeers, EndAWaitForPackets) {
  const auto body = [](Rank& self) {
    const ChannelPair pair(self);
    const Kernel<AwaitPackets> kernel(self);
    if (self.rank == 1) std::this_thread::sleep_for(300ms), die();
    EXPECT_TRUE(kernel({pair.handle}, 128));
    EXPECT_FAILS(pair.connection.check(), "rank 1 died");
  };
  run(2, body, 1);
}

/// Rank 3 waits for 2, 2 for 0, and 0 for 1, with which the others have no connection.
struct Chain {
  explicit Chain(const Rank& self) : communicator(self.bootstrap) {
    const std::vector<std::vector<int>> neighbours{{1, 2}, {0}, {0, 3}, {2}};
    for (const int peer : neighbours[self.rank]) {
      connections.push_back(communicator.connect({Transport::Auto, self.device}, peer).get());
      channels.emplace_back(communicator.buildSemaphore(connections.back(), peer).get());
    }
  }

  Step wait(Act kind = Act::WaitWithoutLimit) const { return {channels.front().deviceHandle(), kind}; }

  Communicator communicator;
  std::vector<Connection> connections;
  std::vector<BaseMemoryChannel> channels;
};

TEST_P(LostPeers, AreNamedEvenByRanksThatWaitForSomeoneElse) {
  const auto body = [](Rank& self) {
    const Chain chain(self);
    const Kernel<Step> kernel(self);
    if (self.rank == 1) std::this_thread::sleep_for(300ms), die();
    EXPECT_FALSE(kernel(chain.wait()));
    EXPECT_FAILS(chain.communicator.check(), "rank 1 died");
  };
  run(4, body, 1);
}

TEST_P(LostPeers, ThatNeverSignalAreNamedAtTheFarEndOfAChain) {
  run(4, [](Rank& self) {
    setenv("WEFT_TIMEOUT", "2", 1);
    const Chain chain(self);
    const Kernel<Step> kernel(self);
    if (self.rank != 1) {
      EXPECT_FALSE(kernel(chain.wait(self.rank == 3 ? Act::Wait : Act::WaitWithoutLimit)));
      EXPECT_FAILS(chain.communicator.check(), "rank 1 is late, and holds up rank 2", "rank 3 timed out");
    }
    self.settle();
  });
}

TEST_P(LostPeers, AnAbortEndsEveryWaitAlongAChainAndLeavesOthersAlone) {
  run(4, [](Rank& self) {
    const Kernel<Step> kernel(self);
    const Chain other(self);
    for (const bool isOfConnection : {false, true}) {
      const Chain chain(self);
      self.settle();
      std::thread aborting([&] {
        std::this_thread::sleep_for(50ms);
        if (self.rank == 3) isOfConnection ? chain.connections.front().abort() : chain.communicator.abort();
      });
      EXPECT_FALSE(kernel(chain.wait()));
      aborting.join();
      EXPECT_FAILS(chain.communicator.check(), "rank 3 aborted");
      self.settle();
    }
    for (const BaseMemoryChannel& channel : other.channels) kernel({channel.deviceHandle(), Act::Signal});
    EXPECT_TRUE(kernel(other.wait()));
    self.settle();
  });
}

TEST(HostSemaphores, ThrowWhenThePeerIsKilled) {
  const auto body = [](Rank& self) {
    Pair pair(self);
    const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
    if (self.rank == 1) std::this_thread::sleep_for(300ms), die();
    EXPECT_FAILS(semaphore.wait(-1), "rank 1 died");
    EXPECT_FAILS(semaphore.signal(), "rank 1 died");
    EXPECT_FAILS(semaphore.poll(), "rank 1 died");
  };
  runRanks(kCpuProcesses, 2, body, 1);
}

}  // namespace
}  // namespace weft::test
