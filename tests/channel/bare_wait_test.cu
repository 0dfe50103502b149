// Faults of waits that have no handle, and the log of a process that ends right after a fault.

#include <thread>
#include <weft/concurrency_device.hpp>
#include <weft/copy_device.hpp>
#include <weft/poll_device.hpp>

#include "channel/kernel.hpp"
#include "support/log_file.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class WaitsWithoutAHandle : public LayoutTest {};
WEFT_ON_PROCESSES(WaitsWithoutAHandle);

enum class WaitKind { SmallPacket, LargePacket, Copy, Syncer, Semaphore, Loop };

/// Waits in one way on zeroed memory. True if the wait gave up.
struct WaitInVain {
  void* memory;
  WaitKind kind;
  int64_t maxSpinCount = 1;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    uint64_t data = 0;
    switch (kind) {
      case WaitKind::SmallPacket:
        return static_cast<LL8Packet*>(memory)->read(7, maxSpinCount) == ~0U;
      case WaitKind::LargePacket:
        return static_cast<LL16Packet*>(memory)->read(7, maxSpinCount).y == ~0U;
      case WaitKind::Copy:
        return !copyFromPackets(&data, memory, sizeof data, 0, 1, 7, maxSpinCount);
      case WaitKind::Syncer:
        return !static_cast<DeviceSyncer*>(memory)->sync(2, maxSpinCount);
      case WaitKind::Semaphore:
        return !static_cast<DeviceSemaphore*>(memory)->acquire(maxSpinCount);
      case WaitKind::Loop:
        break;
    }
    const auto* word = static_cast<const uint64_t*>(memory);
    return !WEFT_POLL_WHILE(detail::loadRelaxed(word) == 0, maxSpinCount);
  }
};

Block zeroedPacket(const Rank& rank) {
  const Block block = Block::plain(rank, sizeof(LL16Packet));
  block.write(Bytes(block.size()));
  return block;
}

Communicator communicatorWithLimit(const Rank& rank, const char* seconds) {
  setenv("WEFT_TIMEOUT", seconds, 1);
  Communicator communicator(rank.bootstrap);
  setenv("WEFT_TIMEOUT", "120", 1);
  return communicator;
}

TEST_P(WaitsWithoutAHandle, ThatTimeOutMakeEveryCheckThrow) {
  run(1, [](Rank& self) {
    const Kernel<WaitInVain> kernel(self);
    const std::vector<std::pair<WaitKind, std::string>> cases{
        {WaitKind::SmallPacket, "packet with flag 7"}, {WaitKind::LargePacket, "packet with flag 7"},
        {WaitKind::Copy, "packet with flag 7"},        {WaitKind::Syncer, "1 of 2 blocks"},
        {WaitKind::Semaphore, "DeviceSemaphore"},      {WaitKind::Loop, "polling loop"}};
    std::vector<Communicator> failed;
    for (const auto& each : cases) {
      const Block memory = zeroedPacket(self);
      const Team team(self.bootstrap, {self.device, 100ms});
      const Communicator communicator = communicatorWithLimit(self, "0.1");
      EXPECT_NO_THROW(communicator.check());
      EXPECT_TRUE(kernel({memory.data(), each.first}));
      EXPECT_FAILS(communicator.check(), "timed out", each.second);
      EXPECT_FAILS(team.check(), "timed out", each.second);
      failed.push_back(communicator);
    }
  });
}

TEST_P(WaitsWithoutAHandle, FailAgainOnASyncerThatHasGivenUp) {
  run(1, [](Rank& self) {
    const Kernel<WaitInVain> kernel(self);
    const Block memory = zeroedPacket(self);
    for (const char* words : {"1 of 2 blocks", "zero it first"}) {
      const Team team(self.bootstrap, {self.device, 100ms});
      EXPECT_TRUE(kernel({memory.data(), WaitKind::Syncer}));
      EXPECT_FAILS(team.check(), words);
    }
  });
}

TEST_P(WaitsWithoutAHandle, EndOnceEveryCommunicatorAndTeamHasFailed) {
  run(1, [](Rank& self) {
    const Kernel<WaitInVain> kernel(self);
    const Block memory = zeroedPacket(self);
    Team team(self.bootstrap, {self.device});
    const Communicator communicator(self.bootstrap);
    team.abort();
    std::atomic<bool> isAborted = false;
    std::thread aborting([&] {
      std::this_thread::sleep_for(600ms);
      isAborted = true;
      communicator.abort();
    });
    EXPECT_TRUE(kernel({memory.data(), WaitKind::LargePacket, -1}));
    EXPECT_TRUE(isAborted) << "the wait ended while a communicator was healthy";
    aborting.join();
    EXPECT_FAILS(communicator.check(), "aborted");
  });
}

TEST_P(WaitsWithoutAHandle, ThatEndAfterAFaultDoNotFailALaterCommunicator) {
  run(1, [](Rank& self) {
    const Kernel<WaitInVain> kernel(self);
    const Block memory = zeroedPacket(self);
    const Team team(self.bootstrap, {self.device});
    std::optional<Communicator> later;
    std::thread recovering([&] {
      std::this_thread::sleep_for(200ms);
      Team(team).abort();
      std::this_thread::sleep_for(500ms);  // A syncer takes a second to give up.
      later.emplace(self.bootstrap);
    });
    EXPECT_TRUE(kernel({memory.data(), WaitKind::Syncer, -1}));
    recovering.join();
    EXPECT_NO_THROW(later.value().check());
  });
}

TEST_P(WaitsWithoutAHandle, EndWhenThePeerDies) {
  const auto body = [](Rank& self) {
    const ChannelPair pair(self);
    const Block memory = zeroedPacket(self);
    const Kernel<WaitInVain> kernel(self);
    if (self.rank == 1) {
      std::this_thread::sleep_for(200ms);
      die();
    }
    EXPECT_TRUE(kernel({memory.data(), WaitKind::SmallPacket, -1}));
    EXPECT_FAILS(pair.communicator.check(), "rank 1");
  };
  run(2, body, 1);
}

class LastFault : public LayoutTest {};
WEFT_ON_PROCESSES(LastFault);

struct UnpackInVain {
  DeviceHandle<MemoryChannel> channel;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const { return channel.unpackPacket(0, 7).x == ~0U; }
};

/// Rank 0 times out in `unpackPacket`, and then calls `end` with its status.
void timeOutAndEnd(Layout layout, const LogFile& log, void (*end)(int)) {
  runRanks(layout, 2, [&](Rank& self) {
    if (self.rank == 0) {
      log.use();
      setenv("WEFT_TIMEOUT", "1", 1);
    }
    const ChannelPair pair(self);
    const Kernel<UnpackInVain> kernel(self);
    if (self.rank == 0) end(kernel({pair.handle}) ? 0 : 1);
    const auto awaitFault = [&] {
      for (int looks = 0; looks < 6000; ++looks, std::this_thread::sleep_for(10ms)) pair.communicator.check();
    };
    EXPECT_FAILS(awaitFault(), "rank 0");
  });
}

TEST_P(LastFault, IsLoggedWithTheLateRankAtExit) {
  const LogFile log;
  timeOutAndEnd(GetParam(), log, [](int status) { std::exit(status); });
  EXPECT_TRUE(log.has("rank 1 is late")) << log.read();
}

TEST_P(LastFault, IsLoggedIfNoExitHandlerRuns) {
  const LogFile log;
  timeOutAndEnd(GetParam(), log, [](int status) { _exit(status); });
  EXPECT_TRUE(log.has("waiting for a packet with flag 7")) << log.read();
}

TEST_P(LastFault, IsLoggedForAWaitWithoutAHandle) {
  const LogFile log;
  run(1, [&](Rank& self) {
    log.use();
    const Kernel<WaitInVain> kernel(self);
    const Block memory = zeroedPacket(self);
    const Team team(self.bootstrap, {self.device, 100ms});
    _exit(kernel({memory.data(), WaitKind::Semaphore}) ? 0 : 1);
  });
  EXPECT_TRUE(log.has("DeviceSemaphore")) << log.read();
}

}  // namespace
}  // namespace weft::test
