// Graphs and streams.

#include <thread>

#include "team/workbench.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Memory = Workbench::Memory;

class Streams : public LayoutTest {};
WEFT_INSTANTIATE(Streams, kGpuThreads, kGpuProcesses);

TEST_P(Streams, AGraphIsRightAThousandTimesAmongDirectCalls) {
  run(4, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    Workbench small(self, team, 4000);
    Workbench middle(self, team, 200'000);
    Workbench large(self, team, 700'000, Memory::Allocated);
    Workbench direct(self, team, 800'000);
    const std::array<std::pair<Workbench*, size_t>, 3> captured{
        {{&small, 2000}, {&middle, 100'000}, {&large, 350'000}}};
    const auto replay = gpu::capture(self.stream, [&] {
      for (const auto& [bench, count] : captured) bench->start({count});
    });
    self.settle();
    constexpr std::array<size_t, 5> kOtherCounts{1, 400'000, 3000, 0, 90'001};
    for (uint64_t round = 0; round < 1000; ++round) {
      for (const auto& [bench, count] : captured) bench->prepare({.count = count, .seed = round});
      const Problem other{.count = kOtherCounts[round % 5], .seed = round};
      direct.prepare(other);
      replay();
      if (round % 3 != 0) direct.start(other);
      for (const auto& [bench, count] : captured) ASSERT_TRUE(bench->verify({.count = count, .seed = round}));
      ASSERT_TRUE(round % 3 == 0 || direct.verify(other));
    }
    self.settle();
  });
}

TEST_P(Streams, EachCallSeesTheOutputOfTheOneBefore) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    constexpr size_t kCount = 1 << 20;
    const TeamBuffer registered = team.allocate(4 * kCount);
    for (const Block& block : {Block::plain(self, 4 * kCount), Block::of(self, registered)}) {
      // In place, on ever other prefixes, with nothing between the calls. Each doubles what it covers.
      std::vector<float> expected(kCount, 0x1p-100F);
      block.write(bytesOf(expected));
      const auto calls = [&] {
        for (size_t call = 0; call < 100; ++call) {
          team.allReduce(block.data(), block.data(), kCount >> (call * 7 % 20), DataType::Float32, ReduceOp::Sum,
                         self.stream);
        }
      };
      const auto replay = gpu::capture(self.stream, calls);
      self.settle();
      calls();
      replay();
      for (size_t call = 0; call < 100; ++call) {
        for (size_t i = 0; i < kCount >> (call * 7 % 20); ++i) expected[i] *= 4;
      }
      EXPECT_TRUE(sameBytes(block.read(), bytesOf(expected)));
      self.settle();
    }
  });
}

TEST_P(Streams, CallsOnDifferentStreamsKeepTheirOrderInAGraphToo) {
  run(2, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    Workbench first(self, team, 8 << 20);
    Workbench second(self, team, 8 << 20);
    const auto other = gpu::openStream(self.device.id);
    for (uint64_t round = 0; round < 10; ++round) {
      const Problem large{.count = 4 << 20, .seed = round};
      const Problem small{.count = 1000, .seed = round};
      first.prepare(large);
      second.prepare(small);
      const auto calls = [&] {
        gpu::order(other.get(), self.stream);
        for (int call = 0; call < 5; ++call) first.start(large), second.start(small, other.get());
        gpu::order(self.stream, other.get());
      };
      const std::function<void()> work = round % 2 == 0 ? calls : gpu::capture(self.stream, calls);
      self.settle();
      if (self.rank == 1) std::this_thread::sleep_for(2ms);
      work();
      gpu::synchronize(other.get());
      EXPECT_TRUE(first.verify(large));
      EXPECT_TRUE(second.verify(small));
    }
  });
}

TEST(GpuGraphs, ThatOverlapWithTheOrderTurnedOffAreAFault) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    setenv("WEFT_ORDER_REPLAYS", "off", 1);
    const Team team(self.bootstrap, {self.device});
    Workbench first(self, team, 2000);
    Workbench second(self, team, 2000);
    const auto other = gpu::openStream(self.device.id);
    const auto replayFirst = gpu::capture(self.stream, [&] { first.start({1000}); });
    const auto replaySecond = gpu::capture(other.get(), [&] { second.start({1000}, other.get()); });
    if (self.rank == 0) {
      first.prepare({1000});
      second.prepare({1000});
      replayFirst();
      replaySecond();
      gpu::synchronize(other.get());
      EXPECT_TRUE(first.verifyPoisoned({1000}));
      EXPECT_TRUE(second.verifyPoisoned({1000}));
      EXPECT_FAILS(team.check(), "two calls of one team ran at once");
    }
  });
}

TEST(GpuTeams, BreakNoCaptureInAnotherThread) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    Workbench bench(self, team, 2000);
    const auto other = gpu::openStream(self.device.id);
    const auto meanwhile = [&](int) {
      Team second(self.bootstrap, {self.device});
      const TeamBuffer buffer = second.allocate(4 << 20);
      second.allReduce(buffer.data(), buffer.data(), 1 << 20, DataType::Int32, ReduceOp::Sum, other.get());
    };
    const auto replay = gpu::capture(self.stream, [&] { bench.start({1000}), runThreads(1, meanwhile); }, true);
    bench.prepare({1000});
    replay();
    EXPECT_TRUE(bench.verify({1000}));
  });
}

TEST(GpuTeams, WaitForTheirKernelsBeforeTheyFreeMemory) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    const Block block = Block::plain(self, 4 << 20);
    for (const bool captured : {false, true}) {
      block.write(bytesOf(std::vector<int>(1 << 20, self.rank + 1)));
      std::function<void()> work;
      {
        Team team(self.bootstrap, {self.device});
        work = [&] {
          team.allReduce(block.data(), block.data(), 1 << 20, DataType::Int32, ReduceOp::Sum, self.stream);
        };
        if (captured) work = gpu::capture(self.stream, work);
        if (self.rank == 1) std::this_thread::sleep_for(100ms);
        work();
      }
      EXPECT_TRUE(sameBytes(block.read(), bytesOf(std::vector<int>(1 << 20, 3))));
    }
  });
}

TEST(GpuTeams, SurviveAResetOfTheirDevice) {
  WEFT_NEEDS_GPU();
  runAlone([] {
    for (int round = 0; round < 2; ++round) {
      auto stream = gpu::openStream(0);
      const Rank self{0, 1, {DeviceType::GPU, 0}, meet(randomId(), 0, 1), stream.get()};
      const Team team(self.bootstrap);
      EXPECT_TRUE(Workbench(self, team, 200).solve({100}));
      stream.reset();
      gpu::reset();
      std::this_thread::sleep_for(100ms);  // The service thread goes on looking for faults.
    }
  });
}

TEST(GpuTeams, InOneProcessRefuseTheSharedDefaultStream) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuThreads, 2, [](Rank& self) {
    Team team(self.bootstrap, {{DeviceType::GPU, 0}});
    EXPECT_FAILS(team.allReduce(nullptr, nullptr, 0, DataType::Int32), "stream of its own");
    EXPECT_EQ(gpu::current(), self.device.id);
  });
}

TEST(GpuTeams, WorkOnEveryKindOfGpuMemoryInTheDefaultStream) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    constexpr size_t kCount = 3 << 19;
    Team team(self.bootstrap, {self.device});
    for (const gpu::Allocator allocator :
         {gpu::Allocator::Managed, gpu::Allocator::Pool, gpu::Allocator::Mappings, gpu::Allocator::Pinned}) {
      const Block block(self, gpu::allocate(allocator, 4 * kCount), 4 * kCount);
      block.write(bytesOf(std::vector<int>(kCount, self.rank + 1)));
      team.allReduce(block.data(), block.data(), kCount, DataType::Int32);
      const TeamBuffer registered = team.registerBuffer(block.data(), block.size());
      team.allReduce(block.data(), block.data(), kCount, DataType::Int32);
      gpu::synchronize(nullptr);
      EXPECT_TRUE(sameBytes(block.read(), bytesOf(std::vector<int>(kCount, 6))));
      self.settle();
    }
  });
}

}  // namespace
}  // namespace weft::test
