// A heap's collectives inside kernels, over every route.

#include <numeric>
#include <thread>

#include "channel/kernel.hpp"
#include "heap/cases.hpp"
#include "support/oracle.hpp"

#if defined(__CUDACC__)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace weft::test {
namespace {

using CallKind = detail::HeapCall::Kind;

class HeapCollectives : public HeapTest {};
WEFT_HEAP_CASES(HeapCollectives, HeapCase{kCpuThreads}, HeapCase{kCpuHosts}, HeapCase{kCpuThreads, Transport::Ethernet},
                HeapCase{kCpuProcesses, Transport::IB0, Rdma::Host},
                HeapCase{kCpuThreads, Transport::IB0, Rdma::Reliable},
                HeapCase{kCpuHosts, Transport::Auto, Rdma::Dynamic}, HeapCase{kGpuProcesses}, HeapCase{kGpuHosts},
                HeapCase{kGpuProcesses, Transport::IB0, Rdma::Reliable});

class HeapCollectiveFaults : public HeapTest {};
WEFT_HEAP_CASES(HeapCollectiveFaults, HeapCase{kCpuThreads}, HeapCase{kCpuHosts}, HeapCase{kGpuProcesses});

#if defined(__CUDACC__)
constexpr std::array kReducedTypes{DataType::Float32, DataType::Int8,    DataType::UInt32,  DataType::Int64,
                                   DataType::Float64, DataType::Float16, DataType::BFloat16};
#else
constexpr std::array kReducedTypes{DataType::Float32, DataType::Int8, DataType::UInt32, DataType::Int64,
                                   DataType::Float64};
#endif

/// One call. Only a block reduces every type, which spares the compiler.
struct TeamStep {
  HeapTeamDeviceHandle team;
  CallKind kind;
  char* dst;
  const char* src;
  size_t bytes;
  int root = 0;
  DataType type = DataType::Float32;
  ReduceOp op = ReduceOp::Sum;
  Callers callers = Callers::Block;
  const size_t* ranges = nullptr;  ///< The four arrays of an `allToAllV`.

  template <Callers kCallers, class T>
  WEFT_DEVICE_INLINE bool reduce() const {
    auto* to = reinterpret_cast<T*>(dst);
    const auto* from = reinterpret_cast<const T*>(src);
    return kind == CallKind::AllReduce ? team.allReduce<kCallers>(to, from, bytes / sizeof(T), op)
                                       : team.reduceScatter<kCallers>(to, from, bytes / sizeof(T), op);
  }

  template <Callers kCallers>
  WEFT_DEVICE_INLINE bool with() const {
    const size_t size = detail::larger(team.size(), 0);
    if (kind == CallKind::Sync) return team.sync<kCallers>();
    if (kind == CallKind::Barrier) return team.barrier<kCallers>();
    if (kind == CallKind::Broadcast) return team.broadcast<kCallers>(dst, src, bytes, root);
    if (kind == CallKind::AllGather) return team.allGather<kCallers>(dst, src, bytes);
    if (kind == CallKind::AllToAll) return team.allToAll<kCallers>(dst, src, bytes);
    if (kind != CallKind::AllToAllV) return reduce<kCallers, float>();
    return team.allToAllV<kCallers>(dst, ranges, ranges + size, src, ranges + 2 * size, ranges + 3 * size);
  }

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    if (type == DataType::Int8) return reduce<Callers::Block, int8_t>();
    if (type == DataType::UInt32) return reduce<Callers::Block, uint32_t>();
    if (type == DataType::Int64) return reduce<Callers::Block, int64_t>();
    if (type == DataType::Float64) return reduce<Callers::Block, double>();
#if defined(__CUDACC__)
    if (type == DataType::Float16) return reduce<Callers::Block, __half>();
    if (type == DataType::BFloat16) return reduce<Callers::Block, __nv_bfloat16>();
#endif
    if (callers == Callers::Block) return with<Callers::Block>();
    // The last warp, which need not be whole.
    return lane.id / detail::kWarpLanes < (lane.count - 1) / detail::kWarpLanes || with<Callers::Warp>();
  }
};

/// Makes calls on one team of a heap, and checks each against the oracle.
class TeamBench {
 public:
  static constexpr size_t kRoom = 1 << 20;

  /// Collective in the heap.
  TeamBench(const Rank& self, SymmetricHeap& heap)
      : self_(self),
        kernel_(self),
        output_(viewOf(self, heap.allocate(kRoom), kRoom)),
        inputs_{viewOf(self, heap.allocate(kRoom), kRoom), Block::plain(self, kRoom)} {}

  void expectReduced(const HeapTeam& team, CallKind kind, size_t bytes, DataType type, ReduceOp op) {
    const size_t parts = kind == CallKind::AllReduce ? 1 : team.size();
    std::vector<Bytes> inputs;
    std::vector<int> hosts;
    for (const int rank : team.heapRanks()) {
      inputs.push_back(sampleInput(parts * bytes / sizeOf(type), type, 100 * calls_ + rank));
      hosts.push_back(self_.hosts.empty() ? 0 : self_.hosts[rank]);
    }
    const size_t own = team.rank() % parts * bytes;
    TeamStep step{team.deviceHandle(), kind, nullptr, nullptr, bytes, 0, type, op};
    const bool isInPlace = calls_ % 3 == 0;
    expectOutput(step, inputs[team.rank()], slice(reduceSlowly(inputs, type, op, hosts), own, bytes),
                 isInPlace ? std::optional(-static_cast<ptrdiff_t>(own)) : std::nullopt);
  }

  void expectMoved(const HeapTeam& team, CallKind kind, size_t bytes) {
    const int root = static_cast<int>(calls_) % team.size();
    const auto inputOf = [&](int member) {
      return noise(kind == CallKind::AllToAll ? bytes * team.size() : bytes, 100 * calls_ + member);
    };
    Bytes expected;
    for (int member = 0; member < team.size(); ++member) {
      if (kind == CallKind::Broadcast && (member != root || team.rank() == root)) continue;
      const Bytes part = slice(inputOf(member), kind == CallKind::AllToAll ? team.rank() * bytes : 0, bytes);
      expected.insert(expected.end(), part.begin(), part.end());
    }
    const bool isInPlace = kind == CallKind::AllGather && calls_ % 2 == 0;
    expectOutput({team.deviceHandle(), kind, nullptr, nullptr, bytes, root}, inputOf(team.rank()), expected,
                 isInPlace ? std::optional<ptrdiff_t>(team.rank() * bytes) : std::nullopt);
  }

  /// Some pairs exchange nothing, and each receiver takes the parts in reverse order.
  void expectMovedUnevenly(const HeapTeam& team, size_t unit) {
    const int size = team.size();
    const auto countOf = [&](int from, int to) { return (from + 2 * to) % 3 * unit; };
    const auto inputOf = [&](int member) { return noise(2 * unit * size, 100 * calls_ + member); };
    std::vector<size_t> ranges(size_t{4} * size);
    Bytes expected;
    for (int member = size - 1; member >= 0; --member) {
      ranges[member] = countOf(member, team.rank());
      ranges[size + member] = expected.size();
      ranges[2 * size + member] = countOf(team.rank(), member);
      ranges[3 * size + member] = 2 * unit * member;
      const Bytes part = slice(inputOf(member), 2 * unit * team.rank(), ranges[member]);
      expected.insert(expected.end(), part.begin(), part.end());
    }
    inputs_[1].write(bytesOf(ranges), kRoom - 4096);
    TeamStep step{team.deviceHandle(), CallKind::AllToAllV, nullptr, nullptr, 0};
    step.ranges = reinterpret_cast<const size_t*>(inputs_[1].data() + kRoom - 4096);
    expectOutput(step, inputOf(team.rank()), expected, std::nullopt);
  }

 private:
  /// The input lies `inPlace` bytes from the output, or else in turn in the heap and in plain memory.
  void expectOutput(TeamStep step, const Bytes& input, const Bytes& expected, std::optional<ptrdiff_t> inPlace) {
    constexpr size_t kMargin = 64;
    ++calls_;
    const size_t skew = step.kind < CallKind::AllReduce ? calls_ % 5 : calls_ % 3 * sizeOf(step.type);
    const size_t at = kMargin + skew + std::max<ptrdiff_t>(-inPlace.value_or(0), 0);
    Bytes frame = noise(at + input.size() + expected.size() + kMargin, calls_);
    if (inPlace) frame = patched(frame, at + *inPlace, input);
    output_.write(frame);
    const Block& source = inputs_[calls_ / 2 % 2];
    source.write(input);
    step.dst = output_.data() + at;
    step.src = inPlace ? step.dst + *inPlace : source.data();
    if (step.type == DataType::Float32 && calls_ % 4 == 1) step.callers = Callers::Warp;
    EXPECT_TRUE(kernel_(step, calls_ % 3 == 0 ? 112 : 256));
    EXPECT_TRUE(sameBytes(output_.read(0, frame.size()), patched(frame, at, expected)))
        << "call " << calls_ << " of kind " << static_cast<int>(step.kind) << ": " << step.bytes << " bytes, "
        << step.type << ", " << step.op;
  }

  const Rank& self_;
  const Kernel<TeamStep> kernel_;
  const Block output_;
  const std::array<Block, 2> inputs_;
  size_t calls_ = 0;
};

LABELLED_TEST_P(HeapCollectives, MoveExactlyWhatIsAskedAndReduceToTheBitsOfATeam, "slow@nic", "slow@tcp") {
  run(5, [](Rank& self) {
    SymmetricHeap heap = heapOf(self);
    TeamBench bench(self, heap);
    // Its members have different slots for it, and on two hosts its islands come in another order.
    const HeapTeam lone = heap.team().split(self.rank == 1 ? 0 : -1, 0);
    const HeapTeam part = heap.team().split(self.rank == 0 ? 1 : 0, self.rank == 3 ? -1 : 0);
    const std::vector expected = self.rank == 0 ? std::vector{0} : std::vector{3, 1, 2, 4};
    EXPECT_EQ(part.heapRanks(), expected);
    for (const HeapTeam& team : {heap.team(), part}) {
      for (const size_t bytes : {0, 1001, 40'004}) {
        for (const CallKind kind : {CallKind::Broadcast, CallKind::AllGather, CallKind::AllToAll}) {
          bench.expectMoved(team, kind, bytes);
        }
        bench.expectMovedUnevenly(team, bytes);
        bench.expectReduced(team, CallKind::ReduceScatter, bytes / 4 * 4, DataType::Float32, ReduceOp::Sum);
      }
      for (const size_t bytes : {0, 4, 1004, 9000, 140'004, 140'000}) {
        bench.expectReduced(team, CallKind::AllReduce, bytes, DataType::Float32, ReduceOp::Sum);
      }
    }
    for (const DataType type : kReducedTypes) {
      for (const ReduceOp op : allOps()) {
        if (op == ReduceOp::Average || (op > ReduceOp::Average && type >= DataType::Float16)) continue;
        bench.expectReduced(heap.team(), CallKind::AllReduce, 131 * sizeOf(type), type, op);
      }
    }
    heap.barrier();
  });
}

LABELLED_TEST(CpuHeapCollectives, KeepTheOrderOfManyIslandsAndOfTeamsThatTakeSeveralRounds, "no-tsan") {
  const auto body = [](Rank& self) {
    SymmetricHeap heap(Team(self.bootstrap, {self.device}), 4 << 20);
    TeamBench bench(self, heap);
    for (const HeapTeam& team : {heap.team(), heap.team().split(self.rank % 5 == 1 ? 1 : 0, -self.rank)}) {
      bench.expectReduced(team, CallKind::AllReduce, 4000, DataType::Float32, ReduceOp::Sum);
      bench.expectMoved(team, CallKind::AllToAll, 100);
    }
    heap.barrier();
  };
  runOnHosts(DeviceType::CPU, {0, 1, 2, 3, 4, 5, 6, 1, 3}, body);
  runRanks(kCpuThreads, 19, body);
}

/// Each block makes calls without a pause on a team of its own. All but the last are single threads.
struct SideBySide {
  static constexpr int kBlocks = 3;
  static constexpr int kMost = 6000;

  HeapTeamDeviceHandle teams[kBlocks];
  SymmetricHeapDeviceHandle heap;
  int16_t* values;
  int64_t* marks;

  WEFT_DEVICE_INLINE bool passMarks(const HeapTeamDeviceHandle& team, int64_t* mark, HeapContext context) const {
    const int next = team.heapRankOf((team.rank() + 1) % team.size());
    bool isRight = team.memberOf(next) == (team.rank() + 1) % team.size() && team.memberOf(heap.size()) == -1;
    for (int round = 1; round <= 30; ++round) {
      isRight = heap.store(mark, round, next, context) && team.barrier(context) && *mark == round &&
                team.sync(context) && isRight;
    }
    const int64_t own = team.rank() + 100;
    return team.broadcast(mark, &own, 1, 0, context) && *mark == (team.rank() == 0 ? 30 : 100) && isRight;
  }

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    const HeapTeamDeviceHandle team = heap.team(teams[lane.block].id());
    if (lane.block + 1 < kBlocks) return lane.id > 0 || passMarks(team, marks + lane.block, {lane.block});
    bool isRight = true;
    for (int round = 0; round < 40; ++round) {
      const int count = round % 8 == 7 ? kMost : 1 + round % 3 * 100;
      for (auto i = static_cast<int>(lane.id); i < count; i += static_cast<int>(lane.count)) {
        values[i] = static_cast<int16_t>(team.rank() == 1 ? -round - i : 200);
      }
      isRight =
          team.allReduce<Callers::Block>(values, values, count, round % 2 == 0 ? ReduceOp::Product : ReduceOp::Min) &&
          isRight;
      for (auto i = static_cast<int>(lane.id); i < count; i += static_cast<int>(lane.count)) {
        isRight = isRight && values[i] == static_cast<int16_t>((-round - i) * (round % 2 == 0 ? 200 * 200 : 1));
      }
    }
    return isRight;
  }
};

TEST_P(HeapCollectives, RunSideBySideOnDifferentTeamsAndPastTheEndOfTheFlags) {
  run(3, [](Rank& self) {
    const Kernel<SideBySide> kernel(self);
    SymmetricHeap heap = heapOf(self);
    const std::array teams{heap.team().split(self.rank / 2, 0), heap.team({2, 0, 1}), heap.team()};
    const SideBySide body{{teams[0].deviceHandle(), teams[1].deviceHandle(), teams[2].deviceHandle()},
                          heap.deviceHandle(),
                          heap.allocate<int16_t>(SideBySide::kMost),
                          heap.allocate<int64_t>(SideBySide::kBlocks)};
    for (const HeapTeamDeviceHandle& team : body.teams) {
      viewOf(self, &team.team_.state->epochs, 8).write(bytesOf<uint64_t>({(uint64_t{1} << 31U) - 20}));
    }
    heap.barrier();
    EXPECT_TRUE(kernel.inBlocks(body, SideBySide::kBlocks, 96));
    heap.barrier();
  });
}

TEST_P(HeapCollectiveFaults, NameTheCallAndTheRanksAndPoisonTheOutput) {
  run(2, [](Rank& self) {
    const Kernel<TeamStep> kernel(self);
    const Block plain = Block::plain(self, 64);
    plain.write(bytesOf<size_t>({4, 4, 0, 4, 4, static_cast<size_t>(4 + self.rank), 0, 4}));
    for (size_t index = 0; index < 9; ++index) {
      SymmetricHeap heap = heapOf(self);
      char* dst = heap.allocate(200'000);
      const HeapTeamDeviceHandle all = heap.team().deviceHandle();
      const HeapTeamDeviceHandle dropped = heap.team().split(0, 0).deviceHandle();
      const TeamStep usual{all, CallKind::AllReduce, dst, dst, 8};
      TeamStep uneven{all, CallKind::AllToAllV, dst, dst + 100, 0};
      uneven.ranges = reinterpret_cast<const size_t*>(plain.data());
      TeamStep outside = uneven;
      outside.dst = dst + kBytes - 6;
      const std::array<std::pair<TeamStep, std::vector<std::string>>, 9> cases{{
          {{all, CallKind::AllReduce, dst, dst, 100'000},
           {"different calls", "rank 0 called allReduce(8 bytes, Float32, Sum)", "rank 1 called allReduce(100000"}},
          {{all, CallKind::AllReduce, dst + 4, dst + 4, 8}, {"rank 0", "rank 1", "4 bytes from its own"}},
          {{dropped, CallKind::AllGather, dst, dst, 8}, {"rank 1 called allGather(8 bytes each) on a team that is"}},
          {{all, CallKind::Broadcast, dst, dst, 8, 2}, {"rank 1 called broadcast with root 2"}},
          {{all, CallKind::AllToAll, dst, dst + 15, 8}, {"rank 1 called allToAll", "overlaps"}},
          {{all, CallKind::AllReduce, plain.data(), dst, 8}, {"rank 1 called allReduce", "not symmetric"}},
          {{all, CallKind::AllReduce, dst, dst, 8, 0, DataType::Float32, ReduceOp::Xor}, {"Xor", "no such operation"}},
          {uneven, {"rank 1 sends 5 bytes to rank 1, which expects 4"}},
          {outside, {"rank 1 called allToAllV", "goes outside the heap"}},
      }};
      self.settle();
      EXPECT_FALSE(kernel(self.rank == 1 || index == 7 ? cases[index].first : usual, 64));
      EXPECT_TRUE(failsWith([&] { heap.check(); }, cases[index].second));
      self.settle();
      if (self.rank == 0 || index == 7) {
        EXPECT_TRUE(sameBytes(viewOf(self, dst, 8).read(), Bytes(8, '\xff'))) << index;
      }
    }
  });
}

LABELLED_TEST_P(HeapCollectiveFaults, NameAMemberThatIsLate, "slow") {
  run(3, [](Rank& self) {
    const Kernel<TeamStep> kernel(self);
    SymmetricHeap heap = heapOf(self, std::chrono::seconds(2));
    char* dst = heap.allocate(8);
    const HeapTeam team = heap.team().split(0, -self.rank);
    if (self.rank != 2) {
      EXPECT_FALSE(kernel({team.deviceHandle(), CallKind::AllReduce, dst, dst, 8}, 64));
      EXPECT_FAILS(heap.check(), "rank 2 is late", "allReduce(8 bytes, Float32, Sum)");
    }
    self.settle();
  });
}

// Flags repeat, so a packet that was never overwritten would pass for a new one.
TEST(CpuHeapCollectives, ClearTheirPacketsBeforeAFlagComesAgain) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    SymmetricHeap heap(Team(self.bootstrap, {self.device}), 1024);
    int* value = heap.allocate<int>(2);
    const HeapTeamDeviceHandle team = heap.team().deviceHandle();
    EXPECT_TRUE(team.allGather(value, value + self.rank, 1));
    team.team_.state->epochs += detail::Epoch::kCallsPerScrub - 4;  // The headers' flags repeat after 4.
    for (int round = 0; round < 12; ++round) EXPECT_TRUE(team.sync());
    EXPECT_EQ(team.team_.state->own->packets[1][0].peekFlag(), 0U);
    heap.barrier();
  });
}

TEST(CpuHeapCollectives, OfOneTeamFromTwoThreadsAreAFault) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    const SymmetricHeap heap(Team(self.bootstrap, {self.device}), 1024);
    if (self.rank == 0) {
      runThreads(2, [&](int) { EXPECT_FALSE(heap.team().deviceHandle().sync()); });
      EXPECT_FAILS(heap.check(), "rank 0 called sync while another");
    }
    self.settle();
  });
}

TEST(CpuHeapTeams, ThatCannotBeMadeThrowOnAllRanksAndLeaveTheHeapUsable) {
  runRanks(kCpuHosts, 3, [](Rank& self) {
    const Team base(self.bootstrap, {self.device});
    EXPECT_FAILS(SymmetricHeap(base, 1024, {.teams = 0}), "1 to 4096 teams");
    SymmetricHeap heap(base, 4 << 20, {.teams = 3});
    TeamBench bench(self, heap);
    EXPECT_FAILS(heap.team({0, 1, 2, 1}), "twice");
    EXPECT_FAILS(heap.team({(self.rank + 1) % 3}), "no member");
    EXPECT_FAILS(heap.team().split(0, 0, self.rank == 2 ? "odd()" : "even()"), "rank 0 called even()",
                 "rank 2 called odd()");
    const HeapTeam lone = heap.team().split(self.rank == 1 ? 0 : -1, 0);
    EXPECT_EQ(static_cast<bool>(lone), self.rank == 1);
    // Each takes the slot of the one before.
    for (int round = 0; round < 4; ++round) {
      const HeapTeam team = heap.team().split(self.rank % 2 * (round % 2), round < 2 ? self.rank : -self.rank);
      EXPECT_FAILS(heap.team().split(0, 0), "too many teams", "rank 1");
      bench.expectReduced(team, CallKind::AllReduce, 400, DataType::Float32, ReduceOp::Sum);
    }
    heap.barrier();
  });
}

}  // namespace
}  // namespace weft::test
