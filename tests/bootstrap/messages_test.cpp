#include <climits>
#include <csignal>
#include <thread>

#include "support/memory.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Messages : public LayoutTest {};
WEFT_INSTANTIATE(Messages, kCpuThreads, kCpuProcesses);

int receiveInt(Bootstrap& bootstrap, int peer, int tag) {
  int value = -1;
  bootstrap.recv(&value, sizeof value, peer, tag);
  return value;
}

TEST_P(Messages, KeepTheirOrderWithinATagAndNotAcross) {
  run(3, [](Rank& self) {
    // All sends come first, to every rank and to itself, and collectives pass in between.
    const std::vector<int> tags{0, -1, 32767, INT_MAX, INT_MIN};
    for (int peer = 0; peer < self.size; ++peer) {
      for (int value = 0; value < 20; ++value) self.bootstrap->send(&value, sizeof value, peer, tags[value % 5]);
    }
    self.bootstrap->barrier();
    self.bootstrap->groupBarrier({2, 0, 1});
    for (int peer = 0; peer < self.size; ++peer) {
      for (int tag = 4; tag >= 0; --tag) {
        for (int value = tag; value < 20; value += 5) EXPECT_EQ(receiveInt(*self.bootstrap, peer, tags[tag]), value);
      }
    }
  });
}

LABELLED_TEST_P(Messages, LargeOnesCrossWithoutWaitingForTheReceiver, "no-tsan") {
  run(2, [](Rank& self) {
    const int peer = 1 - self.rank;
    self.bootstrap->send(noise(24 << 20, self.rank), peer, 0);
    self.bootstrap->send(Bytes(), peer, 0);
    Bytes received;
    self.bootstrap->recv(received, peer, 0);
    EXPECT_TRUE(sameBytes(received, noise(24 << 20, peer)));
    self.bootstrap->recv(received, peer, 0);
    EXPECT_TRUE(received.empty());
  });
}

TEST_P(Messages, CollectivesWorkAtEachSizeAndRoot) {
  for (const int count : {1, 2, 5, 7}) {
    run(count, [](Rank& self) {
      const Bytes all = noise(size_t{1000} * self.size, 1);
      const size_t own = size_t{1000} * self.rank;
      Bytes gathered = patched(Bytes(all.size()), own, slice(all, own, 1000));
      self.bootstrap->allGather(gathered.data(), 1000);
      EXPECT_TRUE(sameBytes(gathered, all));
      for (int root = 0; root < self.size; ++root) {
        int value = self.rank;
        self.bootstrap->broadcast(&value, sizeof value, root);
        EXPECT_EQ(value, root);
      }
    });
  }
}

TEST(Barriers, HoldEveryRankUntilTheLastHasCome) {
  std::atomic<int> all = 0;
  std::atomic<int> odd = 0;
  runRanks(kCpuThreads, 7, [&](Rank& self) {
    for (int round = 1; round <= 7; ++round) {
      if (self.rank == round - 1) std::this_thread::sleep_for(5ms);
      if (self.rank % 2 == 1) {
        ++odd;
        self.bootstrap->groupBarrier({5, 1, 3});
        EXPECT_GE(odd, 3 * round);
      }
      ++all;
      self.bootstrap->barrier();
      EXPECT_GE(all, 7 * round);
    }
  });
}

TEST_P(Messages, BadArgumentsLoseNothing) {
  run(2, [](Rank& self) {
    TcpBootstrap& bootstrap = *self.bootstrap;
    int value = 42;
    EXPECT_FAILS(bootstrap.send(&value, 4, 2, 0), "rank 2 is out of range");
    EXPECT_FAILS(bootstrap.recv(&value, 4, -1, 0), "rank -1 is out of range");
    EXPECT_FAILS(bootstrap.broadcast(&value, 4, 9), "rank 9 is out of range");
    EXPECT_FAILS(bootstrap.send(&value, -4, 0, 0), "-4 bytes");
    EXPECT_FAILS(bootstrap.send(nullptr, 4, 0, 0), "null");
    EXPECT_FAILS(bootstrap.groupBarrier({1 - self.rank}), "not in");
    EXPECT_FAILS(bootstrap.groupBarrier({0, 1, 1}), "twice");
    bootstrap.send(&value, 4, 1 - self.rank, 0);
    EXPECT_FAILS(bootstrap.recv(&value, 2, 1 - self.rank, 0), "sent 4 bytes", "room for 2");
    EXPECT_EQ(receiveInt(bootstrap, 1 - self.rank, 0), 42);
  });
}

TEST_P(Messages, DifferentCollectivesAreAnErrorOnAllRanks) {
  run(3, [](Rank& self) {
    std::array<int, 3> values{};
    EXPECT_FAILS(self.rank == 1 ? self.bootstrap->barrier() : self.bootstrap->allGather(values.data(), sizeof(int)),
                 "different collective calls");
  });
}

TEST_P(Messages, ARankThatLeftIsNoFaultUntilItIsNeeded) {
  run(4, [](Rank& self) {
    int value = 7;
    if (self.rank == 3) return self.bootstrap->send(&value, sizeof value, 0, 0);
    std::this_thread::sleep_for(100ms);
    self.bootstrap->groupBarrier({0, 1, 2});
    if (self.rank != 0) return;
    EXPECT_EQ(receiveInt(*self.bootstrap, 3, 0), 7);
    EXPECT_FAILS(receiveInt(*self.bootstrap, 3, 0), "rank 3 has left");
  });
}

/// Each survivor waits for another survivor, and still names rank 3.
void expectAllToName(const std::string& cause, const std::function<void()>& fail) {
  const UniqueId id = randomId();
  const auto each = [&](int rank) {
    setenv("WEFT_HEARTBEAT_TIMEOUT", "2", 1);
    const auto bootstrap = meet(id, rank, 6);
    if (rank == 3) {
      for (const int peer : {0, 1, 2, 4, 5}) receiveInt(*bootstrap, peer, 0);
      return fail();
    }
    EXPECT_FAILS(bootstrap->send(&rank, sizeof rank, 3, 0); receiveInt(*bootstrap, rank == 0 ? 5 : 0, 0), cause);
    EXPECT_FAILS(bootstrap->barrier(), cause);
  };
  runProcesses(6, each, 3);
}

TEST(Liveness, EverySurvivorNamesAKilledRank) { expectAllToName("rank 3 died", die); }

TEST(Liveness, AForkedChildDoesNotHideADeath) {
  expectAllToName("rank 3 died", [] {
    if (fork() != 0) die();
    std::this_thread::sleep_for(4s);  // Longer than the heartbeat's limit, whose message is another.
    _exit(0);
  });
}

TEST(Liveness, EverySurvivorNamesAFrozenRank) {
  expectAllToName("rank 3 has been silent", [] {
    const pid_t frozen = getpid();
    if (fork() != 0) kill(frozen, SIGSTOP);
    std::this_thread::sleep_for(5s);
    kill(frozen, SIGKILL);
    _exit(0);
  });
}

LABELLED_TEST(Liveness, ASlowRankIsNotDeadUntilTheTimeLimit, "slow") {
  const UniqueId id = randomId();
  runProcesses(2, [&](int rank) {
    setenv("WEFT_HEARTBEAT_TIMEOUT", "1", 1);
    setenv("WEFT_TIMEOUT", "4", 1);
    const auto bootstrap = meet(id, rank, 2);
    if (rank == 1) std::this_thread::sleep_for(2s);
    bootstrap->barrier();
    if (rank == 1) std::this_thread::sleep_for(1s);
    EXPECT_FAILS(receiveInt(*bootstrap, 1 - rank, 9), "rank 1 is late", "tag 9", "WEFT_TIMEOUT");
  });
}

TEST(Liveness, ABootstrapsOwnLimitReplacesTheSetting) {
  const UniqueId id = randomId();
  runProcesses(2, [&](int rank) {
    setenv("WEFT_TIMEOUT", "3600", 1);
    const auto bootstrap = meet(id, rank, 2);
    EXPECT_FAILS(bootstrap->setTimeout(0ms), "must be positive");
    if (rank == 0) bootstrap->setTimeout(200ms);
    EXPECT_FAILS(receiveInt(*bootstrap, 1 - rank, 9), "0.2 s");
  });
}

TEST(Liveness, ExitingWithLiveObjectsIsNoCrash) {
  runRanks(kCpuProcesses, 3, [](Rank& self) {
    if (self.rank == 2) std::exit(0);
    std::this_thread::sleep_for(300ms);
    EXPECT_NO_THROW(self.bootstrap->groupBarrier({0, 1}));
  });
}

LABELLED_TEST(Liveness, TheLastMessageBeforeAnExitArrives, "slow") {
  // Around the size of a socket's buffer, the goodbye does not fit behind the message.
  for (size_t size = 200'000; size < 450'000; size += 5000) {
    runRanks(kCpuProcesses, 2, [size](Rank& self) {
      if (self.rank == 0) self.bootstrap->send(Bytes(size), 1, 0), std::exit(0);
      std::this_thread::sleep_for(10ms);
      Bytes received;
      self.bootstrap->recv(received, 0, 0);
      EXPECT_EQ(received.size(), size);
    });
  }
}

}  // namespace
}  // namespace weft::test
