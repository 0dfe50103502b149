#include <thread>
#include <weft/semaphore.hpp>

#include "support/memory.hpp"

namespace weft::test {
namespace {

class Communicators : public LayoutTest {};
WEFT_ON_EVERY_LAYOUT(Communicators);

TEST_P(Communicators, FuturesHoldTheirOwnMemoryInWhateverOrderTheyAreRead) {
  run(2, [](Rank& self) {
    Communicator communicator(self.bootstrap);
    const Block block = Block::buffer(self, 64);
    std::vector<std::shared_future<RegisteredMemory>> futures;
    for (size_t size = 1; size <= 4; ++size) {
      communicator.sendMemory(communicator.registerMemory(block.data(), size, AllTransports), 1 - self.rank, 7);
      futures.push_back(communicator.recvMemory(1 - self.rank, 7));
    }
    futures[0] = {};  // Dropped unread.
    for (size_t size = 4; size >= 2; --size) EXPECT_EQ(futures[size - 1].get().size(), size);
    self.settle();
  });
}

TEST(CpuCommunicators, EndASetUpThatWaitsWhenTheyAreAborted) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    self.bootstrap->setTimeout(std::chrono::seconds(20));
    if (self.rank == 1) {
      EXPECT_FAILS(self.bootstrap->barrier(), "rank 0 aborted the communicator");
      return;
    }
    Communicator communicator(self.bootstrap);
    const auto memory = communicator.recvMemory(1, 7);
    const std::jthread aborting([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      communicator.abort();
    });
    EXPECT_FAILS(memory.get(), "rank 0 aborted the communicator");
  });
}

TEST_P(Communicators, ARingConnectsWithoutDeadlock) {
  run(4, [](Rank& self) {
    Communicator communicator(self.bootstrap);
    const int next = (self.rank + 1) % 4;
    const int previous = (self.rank + 3) % 4;
    const EndpointConfig config(GetParam().transport(), self.device);
    const auto toNext = communicator.connect(config, next, 3);
    const auto toPrevious = communicator.connect(communicator.context()->createEndpoint(config), previous, 3);
    const auto first = communicator.buildSemaphore(toNext.get(), next);
    const auto second = communicator.buildSemaphore(toPrevious.get(), previous);
    EXPECT_EQ(communicator.remoteRankOf(first.get().connection()), next);
    EXPECT_EQ(communicator.remoteRankOf(second.get().connection()), previous);
    EXPECT_EQ(communicator.tagOf(toNext.get()), 3);
    EXPECT_NE(first.get().remoteMemory().data(), nullptr);
    EXPECT_FAILS(Communicator(self.bootstrap).remoteRankOf(toNext.get()), "did not make that connection");
    self.settle();
  });
}

TEST(Communicator, NamesBothCallsWhenKindsMeet) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Communicator communicator(self.bootstrap);
    int word = 0;
    const RegisteredMemory memory = communicator.registerMemory(&word, sizeof word, AllTransports);
    EXPECT_FAILS(communicator.sendMemory(memory, 2), "rank 2 is out of range");
    EXPECT_FAILS(communicator.recvMemory(-1), "rank -1 is out of range");
    EXPECT_FAILS(communicator.connect(Transport::SharedMemory, 5), "rank 5 is out of range");
    if (self.rank == 0) {
      EXPECT_FAILS(communicator.connect(Transport::SharedMemory, 1).get(), "connect", "rank 1's sendMemory");
      EXPECT_FAILS(communicator.connect(Transport::SharedMemory, 1, 9).get(), "connect", "rank 1's recvMemory");
    } else {
      communicator.sendMemory(memory, 0);
      EXPECT_FAILS(communicator.recvMemory(0).get(), "recvMemory", "rank 0's connect");
      EXPECT_FAILS(communicator.recvMemory(0, 9).get(), "recvMemory", "rank 0's connect");
    }
    self.settle();
    EXPECT_FAILS(Communicator(nullptr), "null");
  });
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

TEST(Communicator, KeepsItsOldNames) {
  runRanks(kCpuThreads, 1, [](Rank& self) {
    Communicator communicator(self.bootstrap);
    int word = 0;
    communicator.sendMemoryOnSetup(communicator.registerMemory(&word, sizeof word, AllTransports), 0, 0);
    const NonblockingFuture<RegisteredMemory> future = communicator.recvMemoryOnSetup(0, 0);
    communicator.setup();
    EXPECT_EQ(future.get().data(), &word);
  });
}

/// A user's bootstrap, as strict as a thin wrapper of MPI may be.
class StrictBootstrap final : public Bootstrap {
 public:
  explicit StrictBootstrap(std::shared_ptr<Bootstrap> inner) : inner_(std::move(inner)) {}

  int getRank() const override { return inner_->getRank(); }
  int getNranks() const override { return inner_->getNranks(); }
  int getNranksPerNode() const override { return getNranks(); }
  void send(void* data, int size, int peer, int tag) override {
    expectFair(tag);
    inner_->send(Bytes(static_cast<char*>(data), static_cast<char*>(data) + size), peer, tag);
  }
  void recv(void* data, int size, int peer, int tag) override {
    expectFair(tag);
    Bytes message;
    inner_->recv(message, peer, tag);
    ASSERT_EQ(static_cast<int>(message.size()), size);
    std::memcpy(data, message.data(), size);
  }
  void allGather(void* allData, int size) override {
    expectFair(0);
    inner_->allGather(allData, size);
  }
  void barrier() override { groupBarrier({0, 1}); }

  int calls = 0;

 private:
  void expectFair(int tag) {
    ++calls;
    EXPECT_TRUE(tag >= 0 && tag <= 32767) << tag;
    EXPECT_EQ(std::this_thread::get_id(), owner_);
  }

  std::shared_ptr<Bootstrap> inner_;
  std::thread::id owner_ = std::this_thread::get_id();
};

TEST(Communicator, WorksOnAUsersOwnBootstrap) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const auto bootstrap = std::make_shared<StrictBootstrap>(self.bootstrap);
    Communicator communicator(bootstrap);
    const Host2HostSemaphore semaphore(communicator,
                                       communicator.connect(Transport::SharedMemory, 1 - self.rank).get());
    semaphore.signal();
    semaphore.wait();
    bootstrap->barrier();

    Team team(bootstrap, {DeviceType::CPU});
    bootstrap->calls = 0;
    const TeamBuffer buffer = team.allocate(4);
    *static_cast<int*>(buffer.data()) = self.rank + 1;
    team.allReduce(buffer.data(), buffer.data(), 1, DataType::Int32);
    EXPECT_EQ(*static_cast<int*>(buffer.data()), 3);
    EXPECT_EQ(team.split(0, 0).shrink().size(), 2);
    EXPECT_EQ(bootstrap->calls, 0) << "a team needs it only to start";
  });
}

}  // namespace
}  // namespace weft::test
