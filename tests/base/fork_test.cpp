// A forked child can neither use nor disturb what it has inherited.

#include <sys/prctl.h>

#include <weft/buffer.hpp>
#include <weft/memory_channel.hpp>
#include <weft/port_channel.hpp>
#include <weft/symmetric_heap.hpp>

#include "support/child.hpp"

namespace weft::test {
namespace {

#define EXPECT_INHERITED(statement) EXPECT_FAILS(statement, "forked child")

class Fork : public LayoutTest {};
WEFT_INSTANTIATE(Fork, kCpuProcesses, kCpuHosts);

int sumOverTeam(Team& team, int value) {
  team.allReduce(&value, &value, 1, DataType::Int32, ReduceOp::Sum);
  return value;
}

TEST_P(Fork, AChildCannotUseOrEndItsParentsTeam) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {DeviceType::CPU});
    TeamBuffer buffer = team.allocate(64);
    SymmetricHeap heap(team, 1 << 20);
    const auto child = [&] {
      EXPECT_INHERITED(sumOverTeam(team, 100));
      EXPECT_INHERITED(team.abort());
      EXPECT_INHERITED(team.shrink());
      EXPECT_INHERITED(buffer.data());
      EXPECT_INHERITED(heap.allocate(8));
      EXPECT_INHERITED(self.bootstrap->barrier());
      EXPECT_INHERITED(Team(self.bootstrap, {DeviceType::CPU}));
      heap = {};
      buffer = {};
      team = {};
      self.bootstrap.reset();
    };
    EXPECT_EQ(statusOfForkedChild(child), 0);
    EXPECT_EQ(sumOverTeam(team, self.rank + 1), 3);
    heap.barrier();
    heap.check();
    self.settle();
  });
}

TEST_P(Fork, AChildThatLeavesABatchStartsNoneOfItsCalls) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {DeviceType::CPU});
    int value = 1;
    pid_t child = -1;
    const auto calls = [&] {
      team.allReduce(&value, &value, 1, DataType::Int32, ReduceOp::Sum);
      child = fork();
    };
    const bool isRefused = failsWith([&] { team.batch(calls); }, {"forked child"});
    if (child == 0) _exit(isRefused ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(value, 2);
  });
}

LABELLED_TEST_P(Fork, AChildMakesItsOwnTeam, "no-qemu") {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "skipped: ThreadSanitizer allows no threads in such a child";
#endif
  const UniqueId id = randomId();
  run(2, [&](Rank& self) {
    Team team(self.bootstrap, {DeviceType::CPU});
    const auto child = [&] {
      team = Team(meet(id, self.rank, 2), {DeviceType::CPU});
      EXPECT_EQ(sumOverTeam(team, 10), 20);
    };
    EXPECT_EQ(statusOfForkedChild(child), 0);
    EXPECT_EQ(sumOverTeam(team, 1), 2);
  });
}

TEST(ForkedChild, CannotUseOrEndChannelsAndWhatTheyAreMadeOf) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const int peer = 1 - self.rank;
    Communicator communicator(self.bootstrap);
    const std::shared_ptr<Context> context = communicator.context();
    const Buffer buffer(DeviceType::CPU, 64);
    const RegisteredMemory own = communicator.registerMemory(buffer.data(), 64, Transport::SharedMemory);
    const Connection connection = communicator.connect({Transport::SharedMemory, DeviceType::CPU}, peer).get();
    communicator.sendMemory(own, peer);
    const RegisteredMemory theirs = communicator.recvMemory(peer).get();
    const Host2HostSemaphore semaphore(communicator, connection);
    const MemoryChannel memoryChannel(communicator.buildSemaphore(connection, peer).get(), theirs, own);
    auto service = std::make_unique<ProxyService>();
    const BasePortChannel portChannel =
        service->basePortChannel(service->buildAndAddSemaphore(communicator, connection));
    service->startProxy(true);
    auto proxy = std::make_unique<Proxy>([](ProxyTrigger) { return ProxyHandlerResult::Continue; });
    proxy->start(true);
    const AtomicRequest request = connection.fetchAdd(theirs, 0, 0);
    communicator.sendMemory(own, peer);
    const std::shared_future<RegisteredMemory> pending = communicator.recvMemory(peer);

    const auto child = [&] {
      EXPECT_INHERITED(communicator.abort());
      EXPECT_INHERITED(context->createEndpoint({Transport::SharedMemory, DeviceType::CPU}));
      EXPECT_INHERITED(buffer.data());
      EXPECT_INHERITED(theirs.data());
      EXPECT_INHERITED(connection.abort());
      EXPECT_INHERITED(request.get());
      EXPECT_INHERITED(pending.get());
      EXPECT_INHERITED(semaphore.signal());
      EXPECT_INHERITED(memoryChannel.BaseMemoryChannel::deviceHandle());
      EXPECT_INHERITED(portChannel.deviceHandle());
      EXPECT_INHERITED(service->abort());
      EXPECT_INHERITED(service->startProxy());
      EXPECT_INHERITED(proxy->fifo()->abort());
      EXPECT_INHERITED(proxy->stop());
      service.reset();
      proxy.reset();
    };
    EXPECT_EQ(statusOfForkedChild(child), 0);
    self.settle();
    EXPECT_FALSE(semaphore.poll());
    self.settle();
    semaphore.signal();
    semaphore.wait();
    EXPECT_EQ(pending.get().size(), 64);
    self.settle();
  });
}

TEST(ForkedChild, ChangesNoSharedMemoryThroughItsPointers) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Communicator communicator(self.bootstrap);
    const Buffer buffer(DeviceType::CPU, 64);
    const RegisteredMemory memory = communicator.registerMemory(buffer.data(), 64, Transport::SharedMemory);
    auto* own = static_cast<volatile int*>(buffer.data());
    *own = 7;
    communicator.sendMemory(memory, 1 - self.rank);
    const RegisteredMemory peers = communicator.recvMemory(1 - self.rank).get();
    auto* theirs = static_cast<volatile int*>(peers.data());

    const auto writeOwn = [&] {
      EXPECT_EQ(*own + *theirs, 14);
      *own = 8;
      EXPECT_EQ(*own, 8);
    };
    const auto writeTheirs = [&] {
      prctl(PR_SET_DUMPABLE, 0);
      static_cast<void>(std::signal(SIGSEGV, SIG_DFL));
      *theirs = 9;
    };
    EXPECT_EQ(statusOfForkedChild(writeOwn), 0);
    EXPECT_NE(statusOfForkedChild(writeTheirs), 0);
    self.settle();
    EXPECT_EQ(*own, 7);
  });
}

}  // namespace
}  // namespace weft::test
