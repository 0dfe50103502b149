// The one suite that a heap passes over every route.

#include <thread>

#include "channel/kernel.hpp"
#include "heap/cases.hpp"

namespace weft::test {
namespace {

using Heap = SymmetricHeapDeviceHandle;

class Heaps : public HeapTest {};
WEFT_HEAP_CASES(Heaps, HeapCase{kCpuThreads}, HeapCase{kCpuProcesses}, HeapCase{kCpuHosts},
                HeapCase{kCpuThreads, Transport::Ethernet}, HeapCase{kCpuProcesses, Transport::IB0, Rdma::Host},
                HeapCase{kCpuThreads, Transport::IB0, Rdma::Reliable},
                HeapCase{kCpuHosts, Transport::Auto, Rdma::Dynamic}, HeapCase{kGpuProcesses}, HeapCase{kGpuHosts},
                HeapCase{kGpuProcesses, Transport::IB0, Rdma::Host},
                HeapCase{kGpuProcesses, Transport::IB0, Rdma::Reliable},
                HeapCase{kGpuHosts, Transport::Auto, Rdma::Dynamic});

class HeapFaults : public HeapTest {};
WEFT_HEAP_CASES(HeapFaults, HeapCase{kCpuProcesses}, HeapCase{kCpuHosts},
                HeapCase{kCpuProcesses, Transport::IB0, Rdma::Reliable}, HeapCase{kGpuProcesses}, HeapCase{kGpuHosts});
LABEL_SUITE(HeapFaults, "no-tsan@processes");

/// A warp and a half on some GPUs, so that the last warp is not whole.
constexpr uint32_t kThreads = 112;

WEFT_DEVICE_INLINE int nextOf(const Heap& heap) { return (heap.rank() + 1) % heap.size(); }

/// Puts a range to the next rank and gets it back, with one kind of callers.
struct ThereAndBack {
  Heap heap;
  char* symmetric;
  const char* source;
  char* back;
  size_t bytes;
  Callers callers;
  bool waits;

  template <Callers kCallers>
  WEFT_DEVICE_INLINE bool with() const {
    const int next = nextOf(heap);
    const HeapContext context{waits ? 0U : 1U};
    return (waits ? heap.put<kCallers>(symmetric, source, bytes, next)
                  : heap.startPut<kCallers>(symmetric, source, bytes, next, context)) &&
           heap.barrier<kCallers>(context) &&
           (waits ? heap.get<kCallers>(back, symmetric, bytes, next)
                  : heap.startGet<kCallers>(back, symmetric, bytes, next, context) && heap.quiet<kCallers>(context));
  }

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    if (callers == Callers::Block) return with<Callers::Block>();
    if (callers == Callers::Thread) return lane.id > 0 || with<Callers::Thread>();
    return lane.id / detail::kWarpLanes < (lane.count - 1) / detail::kWarpLanes || with<Callers::Warp>();
  }
};

TEST_P(Heaps, MoveExactlyWhatIsAskedFromAndToAnyMemory) {
  run(3, [](Rank& self) {
    constexpr size_t kRoom = 300'100;
    SymmetricHeap heap = heapOf(self);
    const Block inbox = viewOf(self, heap.allocate(kRoom), kRoom);
    const std::array<Block, 2> sources{viewOf(self, heap.allocate(kRoom), kRoom), Block::plain(self, kRoom)};
    const std::array<Block, 2> backs{viewOf(self, heap.allocate(kRoom), kRoom), Block::plain(self, kRoom)};
    for (const Block& source : sources) source.write(noise(kRoom, self.rank));
    const Kernel<ThereAndBack> kernel(self);
    size_t round = 0;
    for (const size_t bytes : {0, 1, 8, 28, 29, 64, 65, 5000, 300'000}) {
      for (const size_t place : {0, 1}) {
        SCOPED_TRACE(testing::Message() << bytes << " bytes, place " << place);
        ++round;
        const size_t to = round % 3 * 16 + round % 2;
        const size_t from = round % 5;
        const size_t seen = bytes + 64;
        inbox.write(Bytes(seen)), backs[place].write(Bytes(seen));
        self.settle();
        EXPECT_TRUE(kernel({heap.deviceHandle(), inbox.data() + to, sources[place].data() + from,
                            backs[place].data() + to, bytes, static_cast<Callers>(round % 3), round % 4 < 2},
                           kThreads));
        const auto sentBy = [&](int rank) { return patched(Bytes(seen), to, slice(noise(kRoom, rank), from, bytes)); };
        EXPECT_TRUE(sameBytes(inbox.read(0, seen), sentBy((self.rank + 2) % 3)));
        EXPECT_TRUE(sameBytes(backs[place].read(0, seen), sentBy(self.rank)));
        heap.barrier();
      }
    }
  });
}

struct Values {
  static constexpr int kStrided = 9;

  int8_t byte;
  int16_t half;
  float single;
  double whole;
  int32_t strided[3 * kStrided];
  int32_t gathered[kStrided];
  int32_t flags[3];
};

/// Single values, strides, and the waits for a set of flags.
struct SmallThings {
  Heap heap;
  Values* values;

  WEFT_DEVICE_INLINE bool exchangeValues(int next, int before) const {
    const int own = heap.rank();
    heap.store(&values->byte, own + 1, next), heap.store(&values->half, -own - 2, next);
    heap.store(&values->single, own + 0.5F, next), heap.store(&values->whole, own + 0.25, next);
    return heap.barrier() && values->byte == before + 1 && values->half == -before - 2 &&
           values->single == before + 0.5F && heap.load(&values->whole, next) == own + 0.25 &&
           heap.load(&values->half, next) == -own - 2 && heap.pointerTo(values, own) == values &&
           heap.pointerTo(values, heap.size()) == nullptr;
  }

  WEFT_DEVICE_INLINE bool awaitFlags() const {
    const int own = heap.rank();
    const int leftOut[3] = {own == 0, own == 1, own == 2};
    const int32_t wanted[3] = {10, 11, 12};
    const Conditions<int32_t> others{values->flags, 3, Comparison::Equal, 0, wanted, leftOut};
    size_t indices[3];
    const bool isNoneEarly =
        heap.testAny(others) == kNoIndex && heap.testSome(others, indices) == 0 && !heap.testAll(others);
    heap.sync();
    for (int peer = 0; peer < 3; ++peer) peer == own || heap.update<AtomicOp::Set>(values->flags + own, 10 + own, peer);
    const size_t any = heap.waitForAny(others);
    return isNoneEarly && any < 3 && leftOut[any] == 0 && heap.waitForAll(others) &&
           heap.waitForSome(others, indices) == 2 && indices[0] + indices[1] + own == 3 &&
           heap.test(values->flags + own, Comparison::Less, 1) &&
           heap.waitForAny(Conditions<int32_t>{values->flags, 0, Comparison::Equal, 7}) == kNoIndex;
  }

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    const int next = nextOf(heap);
    bool isRight = lane.id > 0 || (exchangeValues(next, (next + 1) % 3) && awaitFlags());
    int32_t source[Values::kStrided];
    for (int i = 0; i < Values::kStrided; ++i) source[i] = 100 * next + i;
    heap.putStrided<Callers::Block>(values->strided, source + Values::kStrided - 1, 3, -1, Values::kStrided, next);
    heap.barrier<Callers::Block>();
    heap.getStrided<Callers::Block>(values->gathered, values->strided, 1, 3, Values::kStrided, next);
    for (int i = 0; i < 3 * Values::kStrided; ++i) {
      const int index = Values::kStrided - 1 - i / 3;
      isRight &= values->strided[i] == (i % 3 == 0 ? 100 * heap.rank() + index : 0) &&
                 values->gathered[i / 3] == source[index];
    }
    return isRight;
  }
};

TEST_P(Heaps, StoreLoadStrideAndWaitForSets) {
  run(3, [](Rank& self) {
    SymmetricHeap heap = heapOf(self);
    const SmallThings body{heap.deviceHandle(), heap.allocate<Values>(1)};
    const Kernel<SmallThings> kernel(self);
    EXPECT_TRUE(kernel(body, kThreads));
    heap.barrier();
  });
}

struct Counters {
  static constexpr uint32_t kBlocks = 2;
  static constexpr uint32_t kRounds = 6;

  uint64_t tickets;
  uint64_t ticketSum;
  uint64_t signals;
  uint64_t lock;
  uint64_t guarded;
  uint32_t low;  ///< These two share a word, and the first wraps around.
  int32_t high;
  uint32_t bits;
  uint32_t winners;
  int64_t winner;
  float swapped;
};

/// Every block of every rank works on the counters of rank 0.
struct Contend {
  Heap heap;
  Counters* at;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    const uint32_t name = heap.rank() * Counters::kBlocks + lane.block;
    const HeapContext context{lane.block};
    for (uint32_t round = 0; round < Counters::kRounds; ++round) {
      const uint64_t ticket = heap.fetchUpdate<AtomicOp::Add, Callers::Block>(&at->tickets, 1, 0, context);
      if (lane.id + 1 == lane.count) heap.update<AtomicOp::Add>(&at->ticketSum, ticket, 0, context);
      heap.signal<Callers::Block>(&at->signals, 3, SignalOp::Add, 0, context);
      if (lane.id > 0) continue;
      heap.update<AtomicOp::Add>(&at->low, 0x80000001, 0, context);
      heap.fetchUpdate<AtomicOp::Add>(&at->high, -1, 0, context);
      if (round % 2 == 0 || !heap.tryLock(&at->lock, context)) heap.lock(&at->lock, context);
      heap.store(&at->guarded, heap.load(&at->guarded, 1, context) + 1, 1, context);
      heap.unlock(&at->lock, context);
    }
    bool isRight = true;
    if (lane.id == 0) {
      isRight = (heap.fetchUpdate<AtomicOp::Or>(&at->bits, 7U << 3 * name, 0) >> 3 * name & 7U) == 0;
      heap.fetchUpdate<AtomicOp::And>(&at->bits, ~(1U << 3 * name), 0);
      heap.update<AtomicOp::Xor>(&at->bits, 2U << 3 * name, 0);
      if (heap.compareAndSwap(&at->winner, 0, name + 1, 0) == 0) heap.update<AtomicOp::Add>(&at->winners, 1, 0);
      const float before = heap.fetchUpdate<AtomicOp::Set>(&at->swapped, 1.5F, 0);
      isRight &= (before == 0 || before == 1.5F) && heap.atomicLoad(&at->swapped, 0) == 1.5F;
    }
    return heap.quiet<Callers::Block>(context) && heap.quiet<Callers::Block>() && isRight;
  }
};

TEST_P(Heaps, LoseNoAtomicAndLetOneHoldALock) {
  run(3, [](Rank& self) {
    SymmetricHeap heap = heapOf(self);
    const Contend body{heap.deviceHandle(), heap.allocate<Counters>(1)};
    const Kernel<Contend> kernel(self);
    EXPECT_TRUE(kernel.inBlocks(body, Counters::kBlocks, kThreads));
    heap.barrier();
    Counters got{};
    std::memcpy(&got, viewOf(self, body.at, sizeof got).read().data(), sizeof got);
    constexpr uint64_t kTotal = uint64_t{3} * Counters::kBlocks * Counters::kRounds;
    EXPECT_EQ(got.guarded, self.rank == 1 ? kTotal : 0);
    if (self.rank != 0) return;
    EXPECT_EQ(std::tuple(got.tickets, got.ticketSum, got.signals),
              std::tuple(kTotal, kTotal * (kTotal - 1) / 2, 3 * kTotal));
    EXPECT_EQ(std::tuple(got.low, -got.high, got.bits, got.winners), std::tuple(kTotal, kTotal, 0444444, 1));
  });
}

/// Passes ever new data round the ring, each time with another way to say that it is there.
struct Relay {
  static constexpr uint32_t kWords = 700;
  static constexpr uint64_t kRounds = 24;

  Heap heap;
  uint64_t* outbox;
  uint64_t* inbox;
  uint64_t* signal;

  WEFT_DEVICE_INLINE bool send(uint64_t round) const {
    constexpr Callers kBlock = Callers::Block;
    const int next = nextOf(heap);
    if (round % 4 < 2) {
      const SignalOp op = round % 4 == 0 ? SignalOp::Set : SignalOp::Add;
      return heap.putWithSignal<kBlock>(inbox, outbox, kWords, signal, op == SignalOp::Set ? round : 1, op, next);
    }
    if (!heap.startPut<kBlock>(inbox, outbox, kWords, next)) return false;
    if (round % 4 == 3) return heap.quiet<kBlock>() && heap.update<AtomicOp::Add, kBlock>(signal, 1, next);
    const auto low = static_cast<uint8_t>(round);
    return heap.fence<kBlock>() && heap.put<kBlock>(reinterpret_cast<uint8_t*>(signal), &low, 1, next);
  }

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    bool isRight = true;
    for (uint64_t round = 1; round <= kRounds; ++round) {
      for (uint32_t i = lane.id; i < kWords; i += lane.count) outbox[i] = round * kWords + i + nextOf(heap);
      if (!send(round) || heap.waitForSignal<Callers::Block>(signal, Comparison::GreaterOrEqual, round) != round)
        return false;
      for (uint32_t i = lane.id; i < kWords; i += lane.count) isRight &= inbox[i] == round * kWords + i + heap.rank();
      if (!heap.barrier<Callers::Block>()) return false;
    }
    return isRight;
  }
};

struct LeaveUnfinished {
  Heap heap;
  char* inbox;
  const char* outbox;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const { return heap.startPut(inbox, outbox, 4096, nextOf(heap)); }
};

TEST_P(Heaps, HaveTheHostsBarrierCompleteWhatAKernelLeft) {
  run(2, [](Rank& self) {
    SymmetricHeap heap = heapOf(self);
    const Block inbox = viewOf(self, heap.allocate(4096), 4096);
    const Block outbox = viewOf(self, heap.allocate(4096), 4096);
    const Kernel<LeaveUnfinished> kernel(self);
    for (int round = 0; round < 10; ++round) {
      outbox.write(noise(4096, round));
      EXPECT_TRUE(kernel({heap.deviceHandle(), inbox.data(), outbox.data()}));
      heap.barrier();
      EXPECT_TRUE(sameBytes(inbox.read(), noise(4096, round)));
      heap.barrier();
    }
  });
}

TEST_P(Heaps, ShowDataOnceItsSignalHasComeAlsoInASecondHeap) {
  run(3, [](Rank& self) {
    const Kernel<Relay> kernel(self);
    const Team team(self.bootstrap, {self.device, std::chrono::seconds(60)});
    for (int twice = 0; twice < 2; ++twice) {
      SymmetricHeap heap(team, 1 << 16, {GetParam().transport, {}, 1});
      auto* words = heap.allocate<uint64_t>(2 * Relay::kWords + 1);
      EXPECT_TRUE(kernel({heap.deviceHandle(), words + 1, words + 1 + Relay::kWords, words}, kThreads));
      heap.barrier();
    }
  });
}

/// Rank 0 keeps changing one half of a word, until rank 1 has set the other.
struct Interrupt {
  Heap heap;
  uint32_t* halves;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    if (heap.rank() == 1)
      return heap.waitUntil(halves, Comparison::Equal, 1) && heap.update<AtomicOp::Set>(halves + 1, 7, 0) &&
             heap.quiet();
    if (!heap.store(halves, 1, 1)) return false;
    for (uint32_t count = 1; !heap.test(halves + 1, Comparison::Equal, 7); ++count) {
      detail::storeValue(halves, count);
      if (count % 4096 == 0 && heap.failed()) return false;
    }
    return true;
  }
};

class HeapProxies : public HeapTest {};
WEFT_HEAP_CASES(HeapProxies, HeapCase{kCpuHosts}, HeapCase{kCpuProcesses, Transport::IB0, Rdma::Host},
                HeapCase{kGpuHosts});
LABEL_SUITE(HeapProxies, "no-tsan@processes");

TEST_P(HeapProxies, SetAValueWhoseNeighbourNeverRests) {
  run(2, [](Rank& self) {
    const Kernel<Interrupt> kernel(self);
    SymmetricHeap heap = heapOf(self);
    EXPECT_TRUE(kernel({heap.deviceHandle(), heap.allocate<uint32_t>(2)}));
    heap.barrier();
  });
}

/// Returns whether the call went through.
struct Misstep {
  enum class Kind { Put, Atomic, Wait, Signal, PutWithSignal, Unlock, Barrier };

  Heap heap;
  Kind kind;
  uint64_t* word;
  int rank = 0;
  size_t count = 1;
  Comparison comparison = Comparison::Equal;
  uint64_t* signal = nullptr;
  SignalOp op = SignalOp::Set;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    const uint64_t source[2] = {1, 1};
    if (kind == Kind::Put) return heap.put(word, source, count, rank);
    if (kind == Kind::Atomic) return heap.fetchUpdate<AtomicOp::Add>(word, 1, rank) != ~uint64_t{0};
    if (kind == Kind::Wait) return heap.waitUntil(word, comparison, 5);
    if (kind == Kind::Signal) return heap.signal(word, 5, SignalOp::Set, rank);
    if (kind == Kind::PutWithSignal) return heap.putWithSignal(word, source, count, signal, 5, op, rank);
    return kind == Kind::Unlock ? heap.unlock(word) : heap.barrier();
  }
};

TEST_P(HeapFaults, NameABadArgumentOnAllRanksAndMoveNothing) {
  run(2, [](Rank& self) {
    using Kind = Misstep::Kind;
    const Kernel<Misstep> kernel(self);
    const Block plain = Block::plain(self, 8);
    for (size_t index = 0; index < 8; ++index) {
      SymmetricHeap heap = heapOf(self);
      const Heap handle = heap.deviceHandle();
      uint64_t* last = heap.allocate<uint64_t>(kBytes / 8) + kBytes / 8 - 1;
      const std::array<std::pair<Misstep, const char*>, 8> cases{{
          {{handle, Kind::Put, last, 1, 2}, "16 bytes at"},
          {{handle, Kind::Wait, reinterpret_cast<uint64_t*>(plain.data())}, "not symmetric"},
          {{handle, Kind::Put, last, 2}, "rank 2, which is out of range for 2 ranks"},
          {{handle, Kind::Atomic, reinterpret_cast<uint64_t*>(reinterpret_cast<char*>(last) - 4), 1},
           "not aligned to 8"},
          {{handle, Kind::Wait, last, 0, 1, static_cast<Comparison>(9)}, "gave 9 as a comparison"},
          {{handle, Kind::Unlock, last - 2}, "which nobody held"},
          {{handle, Kind::PutWithSignal, last, 1, 1, {}, last + 1}, "not symmetric"},
          {{handle, Kind::PutWithSignal, last, 1, 1, {}, last - 1, static_cast<SignalOp>(7)}, "gave 7 as"},
      }};
      self.settle();
      EXPECT_FALSE(kernel(self.rank == 0 ? cases[index].first : Misstep{handle, Kind::Wait, last}));
      EXPECT_FAILS(heap.check(), "rank 0", cases[index].second);
      EXPECT_FALSE(kernel({handle, Kind::Signal, last, 1 - self.rank}));
      EXPECT_FALSE(kernel({handle, Kind::PutWithSignal, last - 3, 1 - self.rank, 1, {}, last}));
      self.settle();
      EXPECT_TRUE(sameBytes(viewOf(self, last - 1, 16).read(), Bytes(16)));
    }
  });
}

LABELLED_TEST_P(HeapFaults, NameARankThatIsLateAndAValueThatNeverComes, "slow") {
  run(3, [](Rank& self) {
    const Kernel<Misstep> kernel(self);
    for (const Misstep::Kind kind : {Misstep::Kind::Barrier, Misstep::Kind::Wait}) {
      SymmetricHeap heap = heapOf(self, std::chrono::seconds(self.stream != nullptr ? 4 : 2));
      const Misstep step{heap.deviceHandle(), kind, heap.allocate<uint64_t>(1)};
      if (self.rank != 2) {
        EXPECT_FALSE(kernel(step));
        EXPECT_FAILS(heap.check(),
                     kind == Misstep::Kind::Barrier ? "rank 2 is late" : "to meet its condition (it is 0)");
      }
      self.settle();
    }
  });
}

TEST_P(HeapFaults, EndAWaitWhenARankDies) {
  const auto body = [](Rank& self) {
    const Kernel<Misstep> kernel(self);
    SymmetricHeap heap = heapOf(self);
    auto* word = heap.allocate<uint64_t>(1);
    self.settle();
    if (self.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200)), die();
    EXPECT_FALSE(kernel({heap.deviceHandle(), self.rank == 0 ? Misstep::Kind::Wait : Misstep::Kind::Barrier, word}));
    EXPECT_FAILS(heap.barrier(), "rank 1", "died");
  };
  run(3, body, 1);
}

}  // namespace
}  // namespace weft::test
