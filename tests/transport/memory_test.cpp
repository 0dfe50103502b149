#include "support/memory.hpp"

#include <malloc.h>
#include <sys/mman.h>

#include <fstream>
#include <thread>
#include <weft/memory_channel.hpp>

namespace weft::test {
namespace {

class Registration : public LayoutTest {};
WEFT_ON_PROCESSES(Registration);

size_t countMappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:weft") != std::string::npos ? 1 : 0;
  return count;
}

LABELLED_TEST_P(Registration, TenThousandRoundsKeepMemoryAndHandlesFlat, "slow") {
  run(2, [](Rank& self) {
    Pair pair(self);
    const Block plain = Block::plain(self, 4096);
    const Block kept = Block::buffer(self, 4096);
    const auto rounds = [&](int count) {
      for (int round = 0; round < count; ++round) {
        // Every tenth needs a mapping, and every hundredth new memory too.
        const Block& old = round % 10 == 0 ? kept : plain;
        const Block block = round % 100 == 0 ? Block::buffer(self, 4096) : old;
        const RegisteredMemory local = pair.communicator.registerMemory(block.data(), 4096, pair.transport);
        pair.communicator.sendMemory(local, pair.peer, round);
        const RegisteredMemory remote = pair.communicator.recvMemory(pair.peer, round).get();
        if (round % 10 != 0) continue;
        EXPECT_NE(remote.data(), nullptr);
        self.settle();
      }
      self.settle();
      const size_t gpuFree = self.stream != nullptr ? gpu::freeBytes() : 0;
      self.settle();
      return std::array{countInProc("fd"), countMappings(), mallinfo2().uordblks, gpuFree};
    };
    const auto before = rounds(200);
    const auto after = rounds(10'000);
    EXPECT_LE(after[0], before[0] + 2) << "descriptors";
    EXPECT_EQ(after[1], before[1]) << "mappings";
    EXPECT_LE(after[2], before[2] + 100'000) << "bytes of heap";
    EXPECT_GE(after[3], before[3]) << "free bytes on the GPU";
  });
}

TEST_P(Registration, ABufferIsZeroedAndOutlivesItsOwnerWhereItIsMapped) {
  run(2, [](Rank& self) {
    Pair pair(self);
    std::optional<Block> block = Block::buffer(self, 1000);
    EXPECT_TRUE(sameBytes(block->read(), Bytes(1000)));
    block->write(noise(1000, self.rank));
    const RegisteredMemory remote = pair.exchange(*block).second;
    block.reset();
    self.settle();
    const Block view = viewOf(self, remote.data(), 1000);
    EXPECT_TRUE(sameBytes(view.read(), noise(1000, pair.peer)));
  });
}

TEST_P(Registration, MemoryThatItsOwnerDroppedIsNotMapped) {
  run(2, [](Rank& self) {
    Pair pair(self);
    const Block source = Block::plain(self, 8);
    const RegisteredMemory local = pair.communicator.registerMemory(source.data(), 8, pair.transport);
    pair.communicator.sendMemory(pair.communicator.registerMemory(Buffer(self.device, 8).data(), 8, pair.transport),
                                 pair.peer);
    self.settle();
    const RegisteredMemory remote = pair.communicator.recvMemory(pair.peer).get();
    EXPECT_EQ(remote.data(), nullptr);
    self.settle();
    EXPECT_FAILS(pair.connection.write(remote, local, {{0, 0, 8}}).wait(), "no longer registered");
    self.settle();
  });
}

TEST_P(Registration, ARangeMustLieInItsMemory) {
  run(1, [](Rank& self) {
    const auto context = Context::create();
    const Block buffer = Block::buffer(self, 100);
    EXPECT_FAILS(context->registerMemory(buffer.data() + 8, 100, AllTransports), "outside its Buffer");
    EXPECT_FAILS(context->registerMemory(buffer.data(), SIZE_MAX - 8, AllTransports), "wraps around");
    EXPECT_FAILS(context->registerMemory(nullptr, 8, AllTransports), "null");
    EXPECT_EQ(context->registerMemory(nullptr, 0, AllTransports).size(), 0U);
    EXPECT_FAILS(Buffer(self.device, SIZE_MAX), "cannot allocate");
    EXPECT_FAILS(Buffer(DeviceType::Unknown, 8), "CPU or GPU");
    if (self.stream != nullptr) {
      const Block plain = Block::plain(self, 4096);
      EXPECT_FAILS(context->registerMemory(plain.data() + 8, 4096, AllTransports), "outside its GPU allocation");
    }
    auto* pages = static_cast<char*>(mmap(nullptr, 3 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    munmap(pages + (1 << 16), getpagesize());
    EXPECT_FAILS(context->registerMemory(pages, 3 << 16, AllTransports), "outside this process's memory");
  });
}

TEST_P(Registration, AChannelToMemoryThatCannotBeMappedNamesBuffer) {
  run(2, [](Rank& self) {
    Pair pair(self);
    const Block block = self.stream != nullptr ? Block(self, gpu::allocate(gpu::Allocator::Pool, 4096), 4096)
                                               : Block::plain(self, 4096);
    const auto memories = pair.exchange(block);
    EXPECT_EQ(memories.second.data(), nullptr);
    EXPECT_NE(memories.second.originalDataPtr(), nullptr);
    const Semaphore semaphore = pair.communicator.buildSemaphore(pair.connection, pair.peer).get();
    EXPECT_FAILS(MemoryChannel(semaphore, memories.second, memories.first), "cannot be mapped", "Buffer");
    self.settle();
  });
}

class StaleHandles : public LayoutTest {};
WEFT_ON_EVERY_LAYOUT(StaleHandles);

TEST_P(StaleHandles, ToHostMemoryWriteNothing) {
  run(2, [](Rank& self) {
    Pair pair(self);
    Bytes heap(16);
    const Block block = viewOf(self, heap.data(), heap.size());
    const RegisteredMemory source = pair.communicator.registerMemory(&self.size, 4, pair.transport);
    const RegisteredMemory stale = pair.exchange(block).second;
    const auto current = pair.exchange(block);
    EXPECT_FAILS(pair.connection.write(stale, source, {{0, 0, 4}}).wait(), "no longer registered");
    self.settle();
    EXPECT_TRUE(sameBytes(heap, Bytes(16)));
  });
}

TEST_P(StaleHandles, ToMemoryThatIsTakenBackInMidWriteEndThatWrite) {
  run(2, [](Rank& self) {
    constexpr size_t kBytes = 64 << 20;
    Pair pair(self);
    Bytes heap(kBytes, static_cast<char>(self.rank));
    auto memories = pair.exchange(viewOf(self, heap.data(), kBytes));
    bool written = false;
    if (self.rank == 1) {
      written =
          !failsWith([&] { pair.connection.write(memories.second, memories.first, {{0, 0, kBytes}}).wait(); }, {});
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      memories.first = {};
      heap.back() = 7;
    }
    self.bootstrap->broadcast(&written, sizeof written, 1);
    // A write that succeeds was over before the memory went.
    EXPECT_TRUE(self.rank == 1 || !written || heap.back() == 7);
  });
}

TEST(GpuThreads, NeverWriteToANewAllocationThroughAnOldHandle) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuThreads, 2, [](Rank& self) {
    Pair pair(self);
    const Block source = Block::buffer(self, 4096);
    const RegisteredMemory local = pair.exchange(source).first;
    std::optional<Block> block = Block::plain(self, 4096);
    const RegisteredMemory stale = pair.exchange(*block).second;
    self.settle();
    pair.connection.write(stale, local, {{0, 0, 4096}}).wait();  // No longer registered, but still allocated.
    self.settle();
    block.reset();
    block = Block::plain(self, 4096);
    block->write(Bytes(4096, 1));
    self.settle();
    EXPECT_FAILS(pair.connection.write(stale, local, {{0, 0, 4096}}).wait(), "no longer registered");
    self.settle();
    EXPECT_TRUE(sameBytes(block->read(), Bytes(4096, 1)));
  });
}

LABELLED_TEST(HostMemory, ThatIsReadOnlyIsAnErrorForTheWriter, "no-qemu") {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Pair pair(self);
    auto* page = static_cast<char*>(mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    const auto memories = pair.exchange(viewOf(self, page, 4096));
    EXPECT_FAILS(pair.connection.write(memories.second, memories.first, {{0, 0, 8}}).wait(), "read-only");
    self.settle();
  });
}

TEST(StackMemory, WorksAndBelongsToItsProcess) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Pair pair(self);
    std::array<int, 2> words{self.rank + 10, 0};
    const auto memories = pair.exchange(viewOf(self, words.data(), 8));
    const RegisteredMemory& local = memories.first;
    const RegisteredMemory& remote = memories.second;
    EXPECT_FAILS(pair.connection.write(local, 0, local, 4, 4), "does not belong to rank");
    EXPECT_FAILS(pair.connection.write(remote, 0, remote, 4, 4), "source memory belongs to another process");
    pair.connection.write(remote, 4, local, 0, 4);
    pair.connection.flush();
    self.settle();
    EXPECT_EQ(words[1], pair.peer + 10);
  });
}

}  // namespace
}  // namespace weft::test
