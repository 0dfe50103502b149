// A heap's collective calls.

#include "heap/cases.hpp"

namespace weft::test {
namespace {

class HeapAllocation : public HeapTest {};
WEFT_HEAP_CASES(HeapAllocation, HeapCase{kCpuThreads}, HeapCase{kCpuHosts}, HeapCase{kGpuProcesses});

TEST_P(HeapAllocation, GivesAlignedZerosAndKeepsWhatItMoves) {
  run(2, [](Rank& self) {
    SymmetricHeap heap = heapOf(self);
    EXPECT_EQ(heap.allocate(0), nullptr);
    char* first = heap.allocate(1000);
    viewOf(self, first, 1000).write(noise(1000, 1));
    heap.deallocate(first);
    EXPECT_EQ(heap.allocate(500), first);
    EXPECT_TRUE(sameBytes(viewOf(self, first, 500).read(), Bytes(500)));

    viewOf(self, first, 500).write(noise(500, 2));
    EXPECT_EQ(heap.reallocate(first, 900), first);
    heap.allocate(64);
    char* moved = heap.reallocate(first, 5000);
    EXPECT_NE(moved, first);
    EXPECT_TRUE(sameBytes(viewOf(self, moved, 5000).read(), patched(Bytes(5000), 0, noise(500, 2))));
    char* aligned = heap.allocate(1, SymmetricHeap::kMaxAlignment);
    EXPECT_EQ(detail::addressOf(aligned) % SymmetricHeap::kMaxAlignment, 0);
    heap.deallocate(nullptr);
    heap.barrier();
  });
}

TEST_P(HeapAllocation, ThatIsWrongFailsOnAllRanksAndHarmsNothing) {
  run(2, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    EXPECT_FAILS(SymmetricHeap(team, 4096 + self.rank), "rank 0 makes a heap of 4096 bytes", "4097");
    EXPECT_FAILS(SymmetricHeap(team, 0), "not 0 bytes");
    EXPECT_FAILS(SymmetricHeap(team, 4096, {self.rank == 0 ? Transport::Auto : Transport::CudaIpc}), "not CudaIpc");
    EXPECT_FAILS(SymmetricHeap(Team(), 4096), "Team is empty");
    EXPECT_FAILS(SymmetricHeap().barrier(), "empty");

    SymmetricHeap heap(team, 4096);
    char* block = heap.allocate(1024);
    EXPECT_FAILS(heap.allocate(4000), "heap is full", "largest gap has 3072");
    EXPECT_FAILS(heap.allocate<double>(SIZE_MAX / 4), "heap is full");
    EXPECT_FAILS(heap.reallocate(block, 5000), "heap is full");
    EXPECT_FAILS(heap.allocate(8 + self.rank), "rank 0 allocates 8 bytes", "rank 1 allocates 9 bytes");
    EXPECT_FAILS(heap.allocate(8, 24), "power of two");
    EXPECT_FAILS(self.rank == 0 ? heap.barrier() : heap.deallocate(block), "barrier", "frees the block at offset 0");
    EXPECT_FAILS(heap.deallocate(block + 64), "no block");
    heap.deallocate(block);
    EXPECT_FAILS(heap.deallocate(block), "has been freed");
    EXPECT_EQ(heap.allocate(4096), block);
    heap.barrier();
  });
}

TEST(CpuHeaps, TakeAnyAlignmentUpToTheirSize) {
  runRanks(kCpuHosts, 3, [](Rank& self) {
    constexpr size_t kLargest = 32 << 20;
    SymmetricHeap heap(Team(self.bootstrap, {self.device}), kLargest + 4096);
    heap.allocate(1);
    int* value = heap.allocate<int>(1, kLargest);
    EXPECT_EQ(detail::addressOf(value) % kLargest, 0);
    heap.deviceHandle().store(value, self.rank + 1, (self.rank + 1) % 3);
    heap.barrier();
    EXPECT_EQ(*value, (self.rank + 2) % 3 + 1);
    EXPECT_FAILS(heap.allocate(1, kLargest), "heap is full", "aligned to 33554432");
    EXPECT_FAILS(heap.allocate(1, 2 * kLargest), "up to 32 MiB");
  });
}

TEST(CpuHeaps, CanBeDroppedAndMadeAgainWithoutALeak) {
  runRanks(kCpuHosts, 3, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    size_t descriptors = 0;
    for (int round = 0; round < 12; ++round) {
      SymmetricHeap heap(team, 1 << 20);
      int* values = heap.allocate<int>(1000);
      heap.deviceHandle().store(values, round, (self.rank + 1) % 3);
      EXPECT_TRUE(heap.deviceHandle().barrier());
      team.allReduce(values, values, 1000, DataType::Int32);
      EXPECT_EQ(values[0], 3 * round);
      heap.barrier();
      if (round == 1) descriptors = countInProc("fd");
    }
    EXPECT_LT(countInProc("fd"), descriptors + 5);
    self.settle();
  });
}

}  // namespace
}  // namespace weft::test
