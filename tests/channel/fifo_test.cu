#include <atomic>
#include <thread>
#include <weft/proxy.hpp>

#include "channel/kernel.hpp"

namespace weft::test {
namespace {

static_assert(sizeof(ProxyTrigger) == 16 && std::is_trivially_default_constructible_v<FifoDeviceHandle>);

class Fifos : public LayoutTest {};
WEFT_ON_PROCESSES(Fifos);

struct Push {
  FifoDeviceHandle fifo;
  uint64_t firstThread;
  uint64_t count;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    uint64_t position = 0;
    for (uint64_t index = 0; index < count; ++index) position = fifo.push({firstThread + lane.id, index});
    return fifo.sync(position) && fifo.poll(position);
  }
};

/// Counts each thread's triggers, which must come in order.
struct Tally {
  explicit Tally(size_t threads) : counts(threads) {}

  ProxyHandler handler() {
    return [this](ProxyTrigger trigger) {
      disordered += trigger.snd != counts.at(trigger.fst)++ ? 1 : 0;
      return ProxyHandlerResult::Continue;
    };
  }

  std::vector<uint64_t> counts;
  uint64_t disordered = 0;
};

LABELLED_TEST_P(Fifos, TakeEachTriggerOnceAndInOrderFrom256Threads, "slow") {
  run(1, [](Rank& self) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    constexpr uint64_t kEach = 100;
#else
    constexpr uint64_t kEach = 10'000;
#endif
    const Kernel<Push> kernel(self);
    Tally tally(256);
    Proxy proxy(tally.handler());
    proxy.start();
    const FifoDeviceHandle fifo = proxy.fifo()->deviceHandle();
    if (self.stream != nullptr) {
      EXPECT_TRUE(kernel({fifo, 0, kEach}, 256));
    } else {
      runThreads(256, [&](int index) { EXPECT_TRUE(kernel({fifo, static_cast<uint64_t>(index), kEach})); });
    }
    proxy.stop();
    EXPECT_EQ(tally.counts, std::vector<uint64_t>(256, kEach));
    EXPECT_EQ(tally.disordered, 0U);
    EXPECT_EQ(proxy.fifo()->tail(), 256 * kEach);
    EXPECT_EQ(proxy.fifo()->size(), 512);
  });
}

TEST_P(Fifos, AnAbortEndsPushesThatFindNoRoom) {
  run(1, [](Rank& self) {
    const Kernel<Push> kernel(self);
    const Fifo fifo(4);
    std::thread aborting([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      fifo.abort();
    });
    EXPECT_FALSE(kernel({fifo.deviceHandle(), 0, 100}, 64));
    aborting.join();
    EXPECT_FAILS(fifo.check(), "aborted");
  });
}

TEST_P(Fifos, ServeADeviceAndACpuThreadAtOnceWithOneSlot) {
  run(1, [](Rank& self) {
    const Kernel<Push> kernel(self);
    const uint32_t lanes = self.stream != nullptr ? 64 : 1;
    Tally tally(lanes + 1);
    Proxy proxy(tally.handler(), 1);
    proxy.start(true);
    const FifoDeviceHandle fifo = proxy.fifo()->deviceHandle();
    std::thread host([&] { EXPECT_TRUE((Push{fifo, lanes, 100}(Lane{0, 1}))); });
    EXPECT_TRUE(kernel({fifo, 0, 100}, lanes));
    host.join();
    proxy.stop();
    EXPECT_EQ(tally.counts, std::vector<uint64_t>(lanes + 1, 100));
    EXPECT_EQ(tally.disordered, 0U);
  });
}

TEST_P(Fifos, ThatNobodyEmptiesEndTheirWaits) {
  run(1, [](Rank& self) {
    const Kernel<Push> kernel(self);
    setenv("WEFT_TIMEOUT", "0.2", 1);
    const Fifo fifo(4);
    EXPECT_FALSE(kernel({fifo.deviceHandle(), 0, 6}));
    ProxyTrigger trigger;
    EXPECT_FAILS(fifo.poll(trigger), "timed out", "request 1 (it has finished 0)", "Was the proxy started");
  });
}

TEST_P(Fifos, MakeAFaultOfWhatTheHandlerThrows) {
  run(1, [](Rank& self) {
    const Kernel<Push> kernel(self);
    Proxy proxy([](ProxyTrigger) -> ProxyHandlerResult { throw std::runtime_error("no such job"); });
    proxy.start();
    EXPECT_FALSE(kernel({proxy.fifo()->deviceHandle(), 0, 1}));
    EXPECT_FAILS(proxy.fifo()->check(), "handler threw: no such job");
    EXPECT_FAILS(proxy.start(), "no such job");
  });
}

TEST(Triggers, KeepTheirFieldsAndMayBeAllZero) {
  runAlone([] {
    const Fifo fifo(3);
    const FifoDeviceHandle handle = deviceHandle(fifo);
    ProxyTrigger taken;
    EXPECT_FAILS(fifo.pop(), "no trigger");
    for (uint64_t position = 0; position < 10; ++position) {
      EXPECT_FALSE(fifo.poll(taken));
      EXPECT_EQ(handle.push({0, 0}), position);
      EXPECT_TRUE(fifo.poll(taken) && fifo.poll(taken) && taken.fst == 0 && taken.snd == 0);
      EXPECT_FALSE(handle.poll(position));
      fifo.pop();
      EXPECT_TRUE(handle.poll(position));
    }
    handle.push({TriggerData | TriggerSync, 511, 0xfffffffe, 3, 4, 0xffffffff, 1023});
    ASSERT_TRUE(fifo.poll(taken));
    EXPECT_EQ(taken.fst, 0x4ffffffffU);
    EXPECT_EQ(taken.snd, 0xfffffffeU | 3ULL << 32U | 511ULL << 41U | 5ULL << 50U | 1023ULL << 53U);

    handle.push({TriggerData, 512, 0, 0, 0, 8, 0});
    EXPECT_FAILS(fifo.check(), "too wide for its field");
    EXPECT_FAILS(Fifo(0), "from 1 to");
    EXPECT_FAILS(Proxy(nullptr), "needs a handler");
  });
}

TEST(Triggers, ComeWithTheirTopBitSetFromThePollWithoutArguments) {
  runAlone([] {
    const Fifo fifo(4);
    const FifoDeviceHandle handle = deviceHandle(fifo);
    EXPECT_TRUE(handle.size == 4 && handle.sizeMask == 3 && handle.sizeShift == 2);
    for (uint64_t position = 0; position < 10; ++position) {
      EXPECT_EQ(fifo.poll().fst, 0U);
      handle.push({position + 1, position});
      EXPECT_EQ(fifo.poll().fst, position + 1);
      EXPECT_EQ(fifo.poll().snd, position | 1ULL << 63U);
      fifo.flushTail(true);
      EXPECT_FALSE(handle.poll(position));
      fifo.pop();
    }
  });
}

TEST(Proxies, TakeAStartThatComesWhileTheHandlerStopsThem) {
  runAlone([] {
    std::atomic<int> step = 0;
    Proxy proxy([&](ProxyTrigger) {
      if (step++ == 0) {
        while (step == 1) std::this_thread::yield();
      }
      return ProxyHandlerResult::Stop;
    });
    const FifoDeviceHandle fifo = proxy.fifo()->deviceHandle();
    fifo.push({0, 0});
    proxy.start();
    while (step == 0) std::this_thread::yield();
    proxy.start();
    ++step;
    EXPECT_TRUE(fifo.sync(fifo.push({0, 0})));
  });
}

TEST(Proxies, StopWhenToldAndStartAgain) {
  runAlone([] {
    std::atomic<int> starts = 0;
    std::vector<uint64_t> handled;
    const auto handler = [&](ProxyTrigger trigger) {
      handled.push_back(trigger.fst);
      return trigger.fst == 2 ? ProxyHandlerResult::Stop : ProxyHandlerResult::Continue;
    };
    Proxy proxy(handler, [&] { ++starts; });
    const FifoDeviceHandle fifo = proxy.fifo()->deviceHandle();
    for (uint64_t value = 1; value <= 4; ++value) fifo.push({value, 0});
    proxy.start(true);
    EXPECT_EQ(starts, 1);
    proxy.stop();
    EXPECT_EQ(handled, (std::vector<uint64_t>{1, 2}));
    proxy.start();
    proxy.start();
    proxy.stop();
    proxy.stop();
    EXPECT_EQ(starts, 2);
    EXPECT_EQ(handled, (std::vector<uint64_t>{1, 2, 3, 4}));
  });
}

}  // namespace
}  // namespace weft::test
