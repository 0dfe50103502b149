// Port channels whose requests are triggers: on the program's own proxy, and pushed by hand to a service.

#include <array>

#include "channel/ports.hpp"

namespace weft::test {
namespace {

constexpr SemaphoreId kOwnSemaphore = 1000;
constexpr MemoryId kOwnDst = 500;
constexpr MemoryId kOwnSrc = 7;

/// A channel whose handler notes each trigger, and carries it out as programs do.
struct OwnProxyPair : Pair {
  static constexpr size_t kBytes = 16 << 10;

  explicit OwnProxyPair(const Rank& rank)
      : Pair(rank),
        source(Block::plain(rank, kBytes)),
        inbox(Block::buffer(rank, kBytes)),
        local(communicator.registerMemory(source.data(), kBytes, transport)),
        memories(exchange(inbox)),
        semaphore(std::make_shared<Host2DeviceSemaphore>(communicator, connection)),
        proxy(std::make_shared<Proxy>([this](ProxyTrigger trigger) { return handle(trigger); }, 8)),
        channel(kOwnSemaphore, semaphore, proxy, kOwnDst, kOwnSrc) {
    source.write(noise(kBytes, rank.rank));
    inbox.write(Bytes(kBytes));
    proxy->start();
  }

  ProxyHandlerResult handle(ProxyTrigger trigger) {
    handled.push_back({trigger.fst, trigger.snd});
    const auto& fields = trigger.fields;
    if ((fields.type & TriggerData) != 0) {
      connection.write(memories.second, fields.dstOffset, local, fields.srcOffset, fields.size);
    }
    if ((fields.type & TriggerFlag) != 0) semaphore->signal();
    if ((fields.type & TriggerSync) != 0) connection.flush();
    return ProxyHandlerResult::Continue;
  }

  Block source;
  Block inbox;
  RegisteredMemory local;
  std::pair<RegisteredMemory, RegisteredMemory> memories;
  std::shared_ptr<Host2DeviceSemaphore> semaphore;
  std::vector<std::array<uint64_t, 2>> handled;
  std::shared_ptr<Proxy> proxy;
  PortChannel channel;
};

struct AskInEveryForm {
  PortChannelDeviceHandle given;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    const PortChannelDeviceHandle built(given.semaphoreId_, given.semaphore_, given.fifo_, given.dst_, given.src_);
    const BasePortChannelDeviceHandle base(3, given.semaphore_, given.fifo_);
    given.put(8, 16, 8);
    given.signal();
    built.putWithSignal(101, 203, 255);
    bool right = built.flush() && given.putWithSignalAndFlush(1024, 2048, 3000);
    right = right && base.putWithSignalAndFlush(1, 5000, 2, 0, 0, -1);
    right = right && given.fifo_.sync(given.fifo_.push({77, 88}));
    for (int signal = 0; signal < 4; ++signal) right = right && built.wait();

    const FifoDeviceHandle& fifo = given.fifo_;
    right = right && detail::loadRelaxed(given.semaphore_.inboundToken) == 4 && given.semaphore_.loadInbound() == 4;
    // With a GPU, a FIFO's members are not about what CPU threads push.
    if (!WEFT_ON_GPU && fifo.head != fifo.cpuRing_->head) return right;
    return right && detail::loadRelaxed(fifo.head) == 7 && detail::loadRelaxed(fifo.tail) == 7 &&
           detail::loadRelaxed(fifo.tailCache) == 7 && detail::loadRelaxed(&fifo.triggers[6].fst) == 77;
  }
};

struct PutOwnWord {
  PortChannelDeviceHandle channel;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    channel.put(8192 + 8 * lane.id, 8);
    Lane::join();
    return lane.id != 0 || channel.flush();
  }
};

class HandlerChannels : public LayoutTest {};
WEFT_ON_PROCESSES(HandlerChannels);

TEST_P(HandlerChannels, GetOneTriggerForEachRequest) {
  run(2, [](Rank& self) {
    const Kernel<AskInEveryForm> everyForm(self);
    const Kernel<PutOwnWord> everyLane(self);
    const Kernel<Ask> ask(self);
    OwnProxyPair pair(self);
    const PortChannelDeviceHandle handle = pair.channel.deviceHandle();
    self.settle();
    EXPECT_TRUE(everyForm({handle}));
    pair.proxy->stop();
    constexpr uint64_t kIds = uint64_t{kOwnSrc} << 32U | uint64_t{kOwnDst} << 41U;
    constexpr uint64_t kSemaphore = uint64_t{kOwnSemaphore} << 53U;
    const std::vector<std::array<uint64_t, 2>> expected{
        {8 | 16ULL << 32U, 8 | kIds | 1ULL << 50U | kSemaphore},
        {1, 2ULL << 50U | kSemaphore},
        {255 | 203ULL << 32U, 101 | kIds | 3ULL << 50U | kSemaphore},
        {1, 4ULL << 50U | kSemaphore},
        {3000 | 2048ULL << 32U, 1024 | kIds | 7ULL << 50U | kSemaphore},
        {1, 5000 | 2ULL << 32U | 1ULL << 41U | 6ULL << 50U | 3ULL << 53U},
        {77, 88}};
    EXPECT_EQ(pair.handled, expected);

    pair.proxy->start();
    const size_t lanes = self.stream != nullptr ? 1024 : 1;
    EXPECT_TRUE(everyLane({handle}, lanes));
    self.settle();
    const Bytes sent = noise(OwnProxyPair::kBytes, pair.peer);
    Bytes arrived(OwnProxyPair::kBytes);
    for (const Segment& put : {Segment{8, 16, 8}, {101, 203, 255}, {1024, 2048, 3000}, {8192, 8192, 8 * lanes}}) {
      arrived = patched(arrived, put.dstOffset, slice(sent, put.srcOffset, put.size));
    }
    EXPECT_TRUE(sameBytes(pair.inbox.read(), arrived));
    self.settle();

    // The proxy passes the FIFO's fault on to the connection, and so to both waits.
    EXPECT_FALSE(self.rank == 0 && ask({handle, Ask::Kind::Get, 0, 0, 8}));
    EXPECT_FALSE(ask({handle, Ask::Kind::Wait}));
    EXPECT_FAILS(pair.connection.check(), "own proxy has no get");
    self.settle();
  });
}

TEST(HandlerChannelFaults, RefuseWhatFitsNoTriggerAndBoundTheirFlushes) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    OwnProxyPair pair(self);
    EXPECT_FAILS(BasePortChannel(0, pair.semaphore, nullptr), "proxy is null");
    EXPECT_FAILS(PortChannel(0, nullptr, pair.proxy, 0, 0), "semaphore is null");

    setenv("WEFT_TIMEOUT", "0.3", 1);
    const auto slow = std::make_shared<Proxy>([](ProxyTrigger) { return ProxyHandlerResult::Continue; });
    slow->start();
    uint64_t done = 1;
    const BasePortChannelDeviceHandle base(0, pair.semaphore->deviceHandle(), slow->fifo()->deviceHandle(), &done);
    EXPECT_TRUE(base.flush());
    EXPECT_FALSE(base.flush());
    EXPECT_FAILS(slow->fifo()->check(), "timed out", "request 2 (it has finished 1)");
    self.settle();

    // The handler has not used the connection yet.
    const PortChannelDeviceHandle handle = pair.channel.deviceHandle();
    if (self.rank == 0) handle.putWithSignal(uint64_t{1} << 32U, 0, 8);
    EXPECT_FALSE(handle.wait());
    EXPECT_FAILS(pair.connection.check(), "too wide for its field");
    self.settle();
  });
}

TEST(HandlerChannelFaults, OfAProxyThatHasStoppedAreThoseOfTheConnection) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Pair pair(self);
    const Semaphore semaphore = pair.communicator.buildSemaphore(pair.connection, pair.peer).get();
    setenv("WEFT_TIMEOUT", "0.3", 1);
    const BasePortChannel channel(0, semaphore,
                                  std::make_shared<Proxy>([](ProxyTrigger) { return ProxyHandlerResult::Continue; }));
    self.settle();
    if (self.rank == 0) {
      EXPECT_FALSE(channel.deviceHandle().flush());
      EXPECT_FAILS(pair.communicator.check(), "the proxy of rank 0", "Was the proxy started");
    }
    self.settle();
  });
}

struct PushToService {
  PortChannelDeviceHandle channel;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    const FifoDeviceHandle fifo = channel.fifo_;
    const SemaphoreId id = channel.semaphoreId_;
    fifo.push({TriggerData, channel.dst_, 0, channel.src_, 1000, 1000, id});
    fifo.push({TriggerData | TriggerFlag, channel.dst_, 1000, channel.src_, 0, 1000, id});
    if (!fifo.sync(fifo.push({TriggerSync, 0, 0, 0, 0, 1, id}))) return false;
    const PortChannelDeviceHandle built(id, channel.semaphore_, fifo, channel.dst_, channel.src_);
    return built.putWithSignalAndFlush(2000, 8) && built.wait() && channel.wait() && !channel.poll();
  }
};

class ServiceFifos : public PortTest {};
INSTANTIATE_TEST_SUITE_P(, ServiceFifos,
                         testing::Values(PortCase{kCpuProcesses, Way::Bypass}, PortCase{kCpuProcesses, Way::Tcp},
                                         PortCase{kCpuProcesses, Way::Reliable}, PortCase{kGpuProcesses, Way::Bypass}),
                         [](const auto& each) { return each.param.name(); });

TEST_P(ServiceFifos, CarryOutTriggers) {
  run([](Rank& self) {
    const Kernel<PushToService> kernel(self);
    const PortPair pair(self, way());
    EXPECT_EQ(pair.handle.semaphore_.inboundToken == nullptr, way() == Way::Bypass);
    pair.source.write(noise(2008, self.rank));
    self.settle();
    EXPECT_EQ(kernel({pair.handle}), needsProxy());
    self.settle();
    if (needsProxy()) {
      const Bytes sent = noise(2008, pair.peer);
      const Bytes swapped = patched(patched(sent, 0, slice(sent, 1000, 1000)), 1000, slice(sent, 0, 1000));
      EXPECT_TRUE(sameBytes(pair.inbox.read(0, 2008), swapped));
    } else {
      EXPECT_FAILS(pair.proxy.check(), "takes no triggers");
    }
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
