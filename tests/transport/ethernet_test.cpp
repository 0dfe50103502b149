// TCP between hosts, and between peers that come and go.

#include <net/if.h>
#include <sched.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>
#include <weft/port_channel.hpp>

#include "base/deadline.hpp"
#include "support/memory.hpp"
#include "support/network.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// Two ranks, each in a network namespace of its own, with one cable between them. The parameter picks IPv6.
class TwoHosts : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!succeedsAlone(enterNewNetwork)) GTEST_SKIP() << "skipped: this user may not make network namespaces";
  }

  static void run(const std::function<void(Rank&)>& body, int victim = -1) {
    const bool six = GetParam();
    runAlone([&] {
      ASSERT_TRUE(enterNewNetwork());
      unsetenv("WEFT_SOCKET_IFNAME");
      setenv("WEFT_SECRET", "two hosts", 1);
      const auto each = [&](int rank) {
        if (rank == 1) {
          ASSERT_EQ(unshare(CLONE_NEWNET), 0);
          shell("ip link add cable type veth peer name cable netns " + std::to_string(getppid()));
        }
        ASSERT_TRUE(detail::Deadline(60s).poll([] { return if_nametoindex("cable") != 0; }));
        const std::string host = std::to_string(rank + 1);
        shell("ip address add " + (six ? "fd00::" + host + "/64 nodad" : "10.0.0." + host + "/24") +
              " dev cable && ip link set cable up && ip link set lo up");
        Rank self{rank, 2, DeviceType::CPU, std::make_shared<TcpBootstrap>(rank, 2), nullptr};
        self.bootstrap->initialize(six ? "[fd00::1]:5000" : "10.0.0.1:5000", 120);
        body(self);
      };
      runProcesses(2, each, victim);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, TwoHosts, testing::Bool(), [](const auto& each) { return each.param ? "IPv6" : "IPv4"; });

TEST_P(TwoHosts, AutoPicksTcpAndEveryOperationWorks) {
  run([](Rank& self) {
    constexpr size_t kBytes = 9 << 20;
    setenv("WEFT_TCP_STREAMS", "3", 1);
    Pair pair(self, Transport::Auto);
    EXPECT_EQ(pair.connection.transport(), Transport::Ethernet);
    EXPECT_FAILS(pair.communicator.connect(Transport::SharedMemory, pair.peer).get(), "another host", "Ethernet");
    const Block source = Block::plain(self, kBytes);
    const Block inbox = Block::buffer(self, kBytes + 8);
    source.write(noise(kBytes, self.rank));
    const auto [exposed, remote] = pair.exchange(inbox);
    EXPECT_EQ(remote.data(), nullptr);
    const RegisteredMemory local = pair.communicator.registerMemory(source.data(), kBytes, Transport::Auto);

    ProxyService proxy;
    const SemaphoreId semaphore = proxy.buildAndAddSemaphore(pair.communicator, pair.connection);
    const auto port = deviceHandle(proxy.portChannel(semaphore, proxy.addMemory(remote), proxy.addMemory(local)));
    proxy.startProxy();
    EXPECT_TRUE(port.putWithSignalAndFlush(0, kBytes) && port.wait());
    EXPECT_TRUE(sameBytes(inbox.read(0, kBytes), noise(kBytes, pair.peer)));

    source.write(Bytes(kBytes));
    pair.connection.read(local, 0, remote, 0, kBytes).wait();
    EXPECT_TRUE(sameBytes(source.read(), noise(kBytes, self.rank)));
    EXPECT_EQ(pair.connection.fetchAdd(remote, kBytes, 5).get(), 0U);
    EXPECT_EQ(pair.connection.compareAndSwap(remote, kBytes, 5, 9).get(), 5U);
    self.settle();
  });
}

TEST_P(TwoHosts, ACutCableEndsAFlushWithoutALimit) {
  setenv("WEFT_HEARTBEAT_TIMEOUT", "2", 1);
  run([](Rank& self) {
    Pair pair(self, Transport::Auto);
    const Block block = Block::plain(self, 1 << 20);
    const auto [local, remote] = pair.exchange(block);
    const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
    if (self.rank == 0) {
      semaphore.wait();
      shell("ip link set cable down");
      EXPECT_FAILS(pair.connection.write(remote, 0, local, 0, 1 << 20); pair.connection.flush(-1), "rank 1", "cut off");
    } else {
      semaphore.signal();
      EXPECT_FAILS(semaphore.wait(-1), "rank 0", "cut off");
    }
  });
  unsetenv("WEFT_HEARTBEAT_TIMEOUT");
}

TEST(Ethernet, RejectsTooManyStreams) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    setenv("WEFT_TCP_STREAMS", "9", 1);
    EXPECT_FAILS(Pair(self, Transport::Ethernet), "WEFT_TCP_STREAMS", "from 1 to 8");
  });
}

bool allThreadsAreStopped(pid_t process) {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/" + std::to_string(process) + "/task")) {
    std::string line;
    std::getline(std::ifstream(thread.path() / "stat"), line);
    if (line.find(") T ") == std::string::npos) return false;
  }
  return true;
}

TEST(Ethernet, ASenderWaitsForAPeerThatStopsReading) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Pair pair(self, Transport::Ethernet);
    const Block block = Block::plain(self, 4096);
    const auto memories = pair.exchange(block);
    const RegisteredMemory& local = memories.first;
    const RegisteredMemory& remote = memories.second;
    std::array<pid_t, 2> processes{getpid(), getpid()};
    self.bootstrap->allGather(processes.data(), sizeof(pid_t));
    Communicator impatient(self.bootstrap);
    const Connection limited = impatient.connect({Transport::Ethernet, self.device, 3}, pair.peer).get();
    if (self.rank == 0) {
      kill(processes[1], SIGSTOP);
      ASSERT_TRUE(detail::Deadline(60s).poll([&] { return allThreadsAreStopped(processes[1]); }));
      std::atomic<int> started = 0;
      std::thread writing([&] {
        const auto writeOn = [&] {
          for (; started < 10; ++started) limited.write(remote, 0, local, 0, 4096);
        };
        EXPECT_FAILS(writeOn(), "did not finish within 0.1 s");
      });
      EXPECT_TRUE(detail::Deadline(60s).poll([&] { return started >= 3; }));
      const Request request = pair.connection.write(remote, local, {{0, 0, 8}});
      EXPECT_FAILS(limited.flush(100'000), "rank 0's operations on the memory of rank 1 did not finish within 0.1 s");
      writing.join();
      EXPECT_EQ(started, 3);
      EXPECT_FALSE(request.poll());
      kill(processes[1], SIGCONT);
      request.wait();
    }
    self.settle();
  });
}

TEST(Ethernet, APeerThatExitsOnTheSignalHasAcknowledgedIt) {
  for (const bool destroys : {true, false}) {
    runRanks(kCpuProcesses, 2, [&](Rank& self) {
      Pair pair(self, Transport::Ethernet);
      const Block block = Block::plain(self, 1 << 20);
      const auto [local, remote] = pair.exchange(block);
      const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
      if (self.rank == 1) {
        semaphore.wait();
        if (!destroys) std::exit(0);
        return;
      }
      pair.connection.write(remote, 0, local, 0, 1 << 20);
      semaphore.signal();
      pair.connection.flush();
      // It has left, which is no fault until its memory is needed.
      for (int count = 0; count < 100; ++count) semaphore.signal(), pair.connection.flush();
      const auto writeOn = [&, local = local, remote = remote] {
        for (const detail::Deadline deadline(60s); !deadline.passed();)
          pair.connection.write(remote, local, {{0, 0, 8}}).wait();
      };
      EXPECT_FAILS(writeOn(), "rank 1");
    });
  }
}

TEST(Ethernet, AnExitCompletesWhatHasBeenStarted) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    constexpr size_t kBytes = 8 << 20;
    setenv("WEFT_TCP_STREAMS", "3", 1);  // Two of them are still being opened at the exit.
    Pair pair(self, Transport::Ethernet);
    const Block block = Block::plain(self, kBytes);
    block.write(noise(kBytes, self.rank));
    const auto [local, remote] = pair.exchange(block);
    const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
    if (self.rank == 1) {
      pair.connection.write(remote, 0, local, 0, kBytes);
      semaphore.signal();
      std::exit(0);
    }
    semaphore.signal();
    semaphore.wait();
    EXPECT_TRUE(sameBytes(block.read(), noise(kBytes, 1)));
  });
}

TEST(Ethernet, ASourceIsSentBeforeItsHandleOrAnExitLetsItGo) {
  for (const bool exits : {false, true}) {
    runRanks(kCpuProcesses, 2, [&](Rank& self) {
      constexpr size_t kBytes = 16 << 20;
      struct Wiped {
        Bytes bytes = Bytes(kBytes, 1);
        ~Wiped() { explicit_bzero(bytes.data(), kBytes); }
      };
      static std::optional<Wiped> source(std::in_place);
      Pair pair(self, Transport::Ethernet);
      const Block inbox = Block::plain(self, kBytes);
      const auto memories = pair.exchange(inbox);
      const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
      if (self.rank == 0) {
        semaphore.wait();
        EXPECT_TRUE(sameBytes(inbox.read(), Bytes(kBytes, 1)));
        return;
      }
      RegisteredMemory local = pair.communicator.registerMemory(source->bytes.data(), kBytes, pair.transport);
      pair.connection.write(memories.second, 0, local, 0, kBytes);
      semaphore.signal();
      if (exits) std::exit(0);
      local = {};
      source.reset();
    });
  }
}

TEST(Ethernet, APeerThatLeavesOnASignalStillDeliversTheReadsBeforeIt) {
  for (int round = 0; round < 10; ++round) {
    runRanks(kCpuProcesses, 2, [](Rank& self) {
      constexpr size_t kBytes = 2 << 20;
      Pair pair(self, Transport::Ethernet);
      const Block block = Block::plain(self, kBytes);
      const auto [local, remote] = pair.exchange(block);
      const Host2HostSemaphore semaphore(pair.communicator, pair.connection);
      if (self.rank == 1) return semaphore.wait();
      const Request reading = pair.connection.read(local, 0, remote, 0, kBytes);
      do {
        semaphore.signal();
      } while (!reading.poll());
    });
  }
}

/// The ends of bare connections within one process.
struct Ends {
  std::shared_ptr<Context> context = Context::create();
  Endpoint first = context->createEndpoint({Transport::Ethernet, DeviceType::CPU});
  Endpoint second = context->createEndpoint({Transport::Ethernet, DeviceType::CPU});
  uint64_t word = 0;
  RegisteredMemory memory = context->registerMemory(&word, sizeof word, Transport::Ethernet);
};

TEST(Ethernet, AStoreToAPeerThatHasLeftIsAFault) {
  runAlone([] {
    Ends ends;
    const Connection connection = ends.context->connect(ends.first, Endpoint::deserialize(ends.second.serialize()));
    connection.fetchAdd(ends.memory, 0, 1).wait();
    ends.second = {};
    uint64_t sent = 0;
    EXPECT_FAILS(connection.updateAndSync(ends.memory, 0, &sent, 42); connection.flush(), "has left");
    EXPECT_EQ(ends.word, 1U);
  });
}

TEST(Ethernet, AHostThatLeftBeforeWeConnectedIsNoFaultUntilItIsNeeded) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    setenv("WEFT_HOSTID", self.rank == 0 ? "here" : "there", 1);
    auto ends = std::make_unique<Ends>();
    Bytes endpoint = ends->first.serialize();
    Bytes memory = ends->memory.serialize();
    for (Bytes* bytes : {&endpoint, &memory}) {
      self.rank == 1 ? self.bootstrap->send(*bytes, 0, 0) : self.bootstrap->recv(*bytes, 1, 0);
    }
    if (self.rank == 1) ends.reset();
    self.settle();
    if (self.rank == 1) return;
    const Connection connection = ends->context->connect(ends->first, Endpoint::deserialize(endpoint));
    std::this_thread::sleep_for(200ms);
    connection.check();
    EXPECT_FAILS(connection.fetchAdd(RegisteredMemory::deserialize(memory), 0, 1).wait(), "reached", "at 127.0.0.1");
  });
}

TEST(Ethernet, EndpointsThatConnectAgainForgetAnOldFault) {
  runAlone([] {
    const Ends ends;
    for (const bool fails : {true, false}) {
      const Connection there = ends.context->connect(ends.first, ends.second);
      const Connection back = ends.context->connect(ends.second, ends.first);
      if (fails) {
        const Bytes gone = ends.context->registerMemory(ends.memory.data(), 8, Transport::Ethernet).serialize();
        EXPECT_FAILS(there.fetchAdd(RegisteredMemory::deserialize(gone), 0, 1).wait(), "no longer registered");
      }
      std::this_thread::sleep_for(200ms);
      EXPECT_EQ(static_cast<bool>(failsWith([&] { there.check(), back.check(); }, {})), fails);
    }
  });
}

TEST(Ethernet, AForkedChildCannotUseItsParentsConnection) {
  runAlone([] {
    const Ends ends;
    const Connection connection = ends.context->connect(ends.first, ends.second);
    connection.fetchAdd(ends.memory, 0, 1).wait();
    const pid_t child = fork();
    if (child == 0) _exit(failsWith([&] { connection.flush(); }, {"forked child"}) ? 0 : 1);
    int status = 1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  });
}

TEST(Ethernet, AServerKeepsNothingOfClientsThatComeAndGo) {
  runAlone([] {
    const auto server = Context::create();
    uint64_t visits = 0;
    const RegisteredMemory counter = server->registerMemory(&visits, sizeof visits, Transport::Ethernet);
    const EndpointConfig config(Transport::Ethernet, DeviceType::CPU);
    const Endpoint door = server->createEndpoint(config);
    const auto visit = [&] {
      const auto client = Context::create();
      const Endpoint own = client->createEndpoint(config);
      const Connection served = server->connect(door, Endpoint::deserialize(own.serialize()));
      const Connection asking = client->connect(own, Endpoint::deserialize(door.serialize()));
      return asking.fetchAdd(RegisteredMemory::deserialize(counter.serialize()), 0, 1).get();
    };
    visit();
    const size_t descriptors = countInProc("fd");
    const size_t threads = countInProc("task");
    for (uint64_t round = 1; round <= 200; ++round) ASSERT_EQ(visit(), round);
    EXPECT_TRUE(detail::Deadline(60s).poll([&] { return countInProc("fd") <= descriptors; }));
    EXPECT_EQ(countInProc("task"), threads);
  });
}

}  // namespace
}  // namespace weft::test
