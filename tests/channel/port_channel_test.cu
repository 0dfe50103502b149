#include <random>
#include <thread>

#include "channel/ports.hpp"

namespace weft::test {
namespace {

using Kind = Ask::Kind;

static_assert(std::is_trivially_copyable_v<PortChannelDeviceHandle> &&
              std::is_trivially_default_constructible_v<PortChannelDeviceHandle>);

class PortChannels : public PortTest {};
WEFT_EVERY_WAY(PortChannels, kCpuThreads, kCpuProcesses, kGpuThreads, kGpuProcesses);

class LargePorts : public PortTest {};
/// A large put never bypasses the proxy, and takes the same way with and without a NIC's atomics.
std::vector<PortCase> waysOfLargePuts() {
  std::vector<PortCase> cases = everyWay({kCpuProcesses, kGpuProcesses});
  const auto repeats = [](const PortCase& each) { return each.way == Way::Proxy || each.way == Way::IbNoAtomic; };
  cases.erase(std::remove_if(cases.begin(), cases.end(), repeats), cases.end());
  return cases;
}
INSTANTIATE_TEST_SUITE_P(, LargePorts, testing::ValuesIn(waysOfLargePuts()),
                         [](const auto& each) { return each.param.name(); });

TEST_P(PortChannels, PutAndGetAreExactAtAnySizeAndAlignment) {
  run([](Rank& self) {
    PortPair pair(self, way());
    const size_t bytes = pair.inbox.size();
    const Kernel<Ask> kernel(self);
    std::mt19937 random(1);
    uint32_t seed = 0;
    for (const size_t size : {0, 1, 7, 8, 63, 64, 65, 256, 257, 4096, 100'001}) {
      const size_t to = random() % 100;
      const size_t from = random() % 100;
      seed += 2;
      pair.source.write(noise(bytes, seed + self.rank));
      pair.inbox.write(Bytes(bytes, 1));
      self.settle();
      EXPECT_TRUE(kernel({pair.handle, Kind::PutAndFlush, to, from, size}) && kernel({pair.handle, Kind::Wait}));
      const Bytes sent = slice(noise(bytes, seed + pair.peer), from, size);
      EXPECT_TRUE(sameBytes(pair.inbox.read(), patched(Bytes(bytes, 1), to, sent))) << size;

      const Bytes own = noise(bytes, seed + self.rank);
      EXPECT_TRUE(kernel({pair.handle, Kind::Get, from + 1000, to, size}));
      EXPECT_TRUE(sameBytes(pair.source.read(), patched(own, from + 1000, slice(own, from, size)))) << size;
      EXPECT_FALSE(kernel({pair.handle, Kind::Poll}));
      self.settle();
    }
  });
}

/// Rounds of small and large puts onto the same words, so that a request that overtakes another shows.
struct Exchange {
  static constexpr uint32_t kWords = 2048;

  PortChannelDeviceHandle channel;
  uint32_t* source;
  const uint32_t* inbox;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    constexpr uint64_t kSmall = 8 * sizeof(uint32_t);
    bool right = true;
    for (uint32_t round = 1; round <= 300; ++round) {
      const uint32_t base = round % 2 * kWords;
      const uint32_t words = round % 3 == 0 ? kWords : 64;
      for (uint32_t i = lane.id; i < 2 * kWords; i += lane.count) source[i] = round * 2 * kWords + i;
      Lane::join();
      if (lane.id == 0 && words == kWords) channel.put(base * 4, kWords * 4, kWords * 4);
      Lane::join();
      for (uint32_t i = lane.id; i < 8; i += lane.count) channel.put(base * 4 + i * kSmall, i * kSmall, kSmall);
      Lane::join();
      if (lane.id == 0) {
        channel.signal();
        right = channel.wait() && channel.flush() && right;
      }
      Lane::join();
      for (uint32_t i = lane.id; i < words; i += lane.count) {
        right = right && inbox[base + i] == round * 2 * kWords + (i < 64 ? i : kWords + i);
      }
    }
    return right;
  }
};

TEST_P(PortChannels, AWaitSeesEveryPutBeforeTheSignalInOrder) {
  run([](Rank& self) {
    for (const int fifoSize : {DEFAULT_FIFO_SIZE, 3}) {
      PortPair pair(self, way(), 64 << 10, fifoSize);
      const Kernel<Exchange> kernel(self);
      EXPECT_TRUE(kernel({pair.handle, reinterpret_cast<uint32_t*>(pair.source.data()),
                          reinterpret_cast<uint32_t*>(pair.inbox.data())},
                         128));
      pair.proxy.check();
      self.settle();
    }
  });
}

TEST_P(PortChannels, ShareTheirSemaphoreAndOrderWithTheHost) {
  run([](Rank& self) {
    PortPair pair(self, way(), 8 << 20);
    const size_t bytes = pair.inbox.size();
    const RegisteredMemory local = pair.communicator.registerMemory(pair.source.data(), bytes, pair.transport);
    pair.source.write(noise(bytes, self.rank));
    const Kernel<Ask> kernel(self);
    pair.connection.write(pair.remote, 0, local, 0, bytes);
    EXPECT_TRUE(kernel({pair.handle, Kind::Signal}) && kernel({pair.handle, Kind::Wait}));
    EXPECT_TRUE(sameBytes(pair.inbox.read(), noise(bytes, pair.peer)));
    self.settle();

    for (int round = 0; round < 5; ++round) {
      pair.proxy.semaphore(0)->signal();
      kernel({pair.handle, round % 2 == 0 ? Kind::Signal : Kind::PutWithSignal, 0, 0, 1000});
    }
    for (int count = 0; count < 10; ++count) EXPECT_TRUE(kernel({pair.handle, Kind::Wait}));
    EXPECT_FALSE(kernel({pair.handle, Kind::Poll}));
    self.settle();
  });
}

TEST_P(PortChannels, TheHostDoesNotOvertakeADevicesRequests) {
  run([](Rank& self) {
    PortPair pair(self, way());
    const Kernel<Ask> kernel(self);
    for (const bool signals : {true, false}) {
      pair.source.write(noise(1000, self.rank + (signals ? 2 : 0)));
      pair.proxy.stopProxy();
      self.settle();
      kernel({pair.handle, Kind::Put, 0, 0, 1000});
      std::thread late([&] { std::this_thread::sleep_for(std::chrono::milliseconds(50)), pair.proxy.startProxy(); });
      signals ? pair.proxy.semaphore(0)->signal() : pair.connection.flush();
      signals ? static_cast<void>(kernel({pair.handle, Kind::Wait})) : self.bootstrap->barrier();
      EXPECT_TRUE(sameBytes(pair.inbox.read(0, 1000), noise(1000, pair.peer + (signals ? 2 : 0))));
      late.join();
    }
    self.settle();
  });
}

TEST(PortChannelOverloads, TellASpinCountFromASize) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    PortPair pair(self, Way::Proxy);
    pair.source.write(Bytes(pair.source.size(), 1));
    const PortChannelDeviceHandle& port = pair.handle;
    const BasePortChannel converted = pair.proxy.portChannel(0, port.dst_, port.src_);
    const BasePortChannelDeviceHandle base = converted.deviceHandle();
    port.putWithSignalAndFlush(0, 100, 1);
    port.putWithSignalAndFlush(1, 2, -1);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    port.putWithSignalAndFlush(3, 4, int64_t{100'000});
#pragma GCC diagnostic pop
    base.putWithSignalAndFlush(port.dst_, port.src_, uint64_t{7}, 8, 100'000);
    base.putWithSignalAndFlush(port.dst_, uint64_t{15}, port.src_, 0, 16);
    self.settle();
    EXPECT_TRUE(sameBytes(pair.inbox.read(), patched(Bytes(pair.inbox.size()), 0, Bytes(31, 1))));
    self.settle();

    // One semaphore may serve both kinds of channel.
    const BaseMemoryChannel direct(pair.proxy.semaphore(0)->semaphore());
    direct.deviceHandle().signal();
    port.putWithSignal(1000, 1000);
    for (int count = 0; count < 7; ++count) EXPECT_TRUE(direct.deviceHandle().wait());
    EXPECT_FALSE(port.poll());
    self.settle();
  });
}

TEST_P(PortChannels, RequestsOutlastAStopAndAStopCompletesThem) {
  run([](Rank& self) {
    PortPair pair(self, way());
    const size_t bytes = pair.inbox.size();
    pair.source.write(noise(bytes, self.rank));
    const Kernel<Ask> kernel(self);
    pair.proxy.stopProxy();
    for (size_t at = 0; at < bytes; at += bytes / 8) kernel({pair.handle, Kind::Put, at, at, bytes / 8});
    self.settle();
    EXPECT_TRUE(!needsProxy() || sameBytes(pair.inbox.read(), Bytes(bytes)));
    self.settle();
    if (needsProxy()) pair.proxy.startProxy(true);
    pair.proxy.stopProxy();
    self.settle();
    EXPECT_TRUE(sameBytes(pair.inbox.read(), noise(bytes, pair.peer)));
  });
}

LABELLED_TEST_P(LargePorts, SixHundredMemoriesAnd1100SemaphoresEachGetTheirOwn, "slow") {
  run([](Rank& self) {
    constexpr uint32_t kMemories = 600;
    constexpr uint32_t kSemaphores = 1100;
    constexpr size_t kEach = 400;
    PortPair pair(self, way(), kMemories * kEach);
    pair.source.write(noise(kMemories * kEach, self.rank));
    const Kernel<Ask> kernel(self);
    std::vector<RegisteredMemory> exposed;
    const MemoryId first = pair.proxy.nextMemoryId(kMemories);
    for (uint32_t index = 0; index < kMemories; ++index) {
      exposed.push_back(pair.communicator.registerMemory(pair.inbox.data() + index * kEach, kEach, pair.transport));
      pair.communicator.sendMemory(exposed.back(), pair.peer);
      EXPECT_EQ(pair.proxy.addMemory(pair.communicator.recvMemory(pair.peer).get()), first + index);
    }
    std::vector<PortChannelDeviceHandle> handles;
    for (uint32_t index = 0; index < kSemaphores; ++index) {
      const SemaphoreId id = pair.proxy.buildAndAddSemaphore(pair.communicator, pair.connection);
      handles.push_back(pair.proxy.portChannel(id, first + index % kMemories, pair.handle.src_).deviceHandle());
    }
    for (uint32_t index = kSemaphores - kMemories; index < kSemaphores; ++index) {
      kernel({handles[index], Kind::PutWithSignal, 0, index % kMemories * kEach, kEach});
    }
    EXPECT_TRUE(kernel({pair.handle, Kind::Flush}));
    self.settle();
    for (uint32_t index = 0; index < kSemaphores; ++index) {
      EXPECT_EQ(kernel({handles[index], Kind::Poll}), index >= kSemaphores - kMemories) << index;
    }
    EXPECT_TRUE(sameBytes(pair.inbox.read(), noise(kMemories * kEach, pair.peer)));
    self.settle();
  });
}

LABELLED_TEST_P(LargePorts, BothRanksPut256MiBAtOnce, "slow") {
  setenv("WEFT_TCP_STREAMS", "3", 1);
  run([](Rank& self) {
    constexpr size_t kBytes = 256 << 20;
    constexpr size_t kStride = 1'000'003;
    PortPair pair(self, way(), kBytes);
    for (size_t at = 0; at < kBytes; at += kStride) pair.source.write(noise(64, at + self.rank), at);
    const Kernel<Ask> kernel(self);
    EXPECT_TRUE(kernel({pair.handle, Kind::PutAndFlush, 0, 0, kBytes}) && kernel({pair.handle, Kind::Wait}));
    for (size_t at = 0; at < kBytes; at += kStride) {
      ASSERT_TRUE(sameBytes(pair.inbox.read(at, 64), noise(64, at + pair.peer))) << at;
    }
    self.settle();
  });
  unsetenv("WEFT_TCP_STREAMS");
}

LABELLED_TEST_P(LargePorts, OffsetsAndSizesPass4GiB, "slow") {
  run([](Rank& self) {
    constexpr size_t kFar = size_t{4} << 30U;
    constexpr size_t kPeriod = 1 << 20;
    // On the CPU both memories repeat a few pages up to the last ones, so that the test needs no 8 GiB.
    const auto allocate = [&] {
      return self.stream != nullptr ? Block::buffer(self, kFar + kPeriod) : Block::repeating(self, kFar, kPeriod);
    };
    PortPair pair(self, way());
    const Block block = allocate();
    const auto [local, remote] = pair.exchange(block);
    const PortChannel channel = pair.proxy.portChannel(0, pair.proxy.addMemory(remote), pair.proxy.addMemory(local));
    const Kernel<Ask> kernel(self);
    const Bytes head = noise(kPeriod, 1);
    const Bytes tail = noise(kPeriod, 2);
    if (self.rank == 0) {
      block.write(head);
      block.write(head, kFar - kPeriod);
      block.write(tail, kFar);
      for (const size_t size : {8, 1000})
        kernel({channel.deviceHandle(), Kind::Put, kFar + 64 * size, kFar + size, size});
      EXPECT_TRUE(kernel({channel.deviceHandle(), Kind::PutAndFlush, kFar + 64, 5, 16}));
    } else {
      EXPECT_TRUE(kernel({channel.deviceHandle(), Kind::Wait}));
      EXPECT_TRUE(sameBytes(block.read(0, kPeriod), Bytes(kPeriod)));
    }
    self.settle();
    Bytes expected = patched(Bytes(kPeriod), 64, slice(head, 5, 16));
    for (const size_t size : {8, 1000}) expected = patched(expected, 64 * size, slice(tail, size, size));
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)  // Their shadow of 4 GiB would not repeat.
    EXPECT_TRUE(kernel({channel.deviceHandle(), self.rank == 0 ? Kind::PutAndFlush : Kind::Wait, 0, 0, kFar + 1}));
    expected[0] = tail[0];
    EXPECT_TRUE(sameBytes(block.read(0, kPeriod), head) && sameBytes(block.read(kFar - kPeriod, kPeriod), head));
#endif
    EXPECT_TRUE(sameBytes(block.read(kFar, kPeriod), self.rank == 0 ? tail : expected));
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
