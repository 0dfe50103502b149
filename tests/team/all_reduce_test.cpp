#include <random>

#include "algorithms/common/launch.hpp"
#include "team/team_state.hpp"
#include "team/workbench.hpp"

namespace weft::test {
namespace {

using Memory = Workbench::Memory;

class AllReduce : public LayoutTest {
 protected:
  void TearDown() override { unsetenv("WEFT_ALGORITHM"); }
};
WEFT_ON_EVERY_LAYOUT(AllReduce);

class AllReduceAnywhere : public LayoutTest {};
WEFT_INSTANTIATE(AllReduceAnywhere, kCpuThreads, kCpuHosts, kGpuThreads, kGpuProcesses, kGpuHosts);
LABEL_SUITE(AllReduceAnywhere, "no-tsan@hosts");

/// Sizes in bytes that reach every algorithm at every team size.
constexpr std::array<size_t, 5> kSizes{64, 24'000, 200'000, 1'200'000, 3'000'000};

TEST_P(AllReduce, IsExactForEveryTypeAndOperation) {
  for (const int ranks : {2, 3}) {
    run(ranks, [](Rank& self) {
      Workbench bench(self, Team(self.bootstrap, {self.device}), kSizes[3]);
      for (const DataType type : allTypes()) {
        for (const ReduceOp op : allOps()) {
          for (const size_t bytes : {size_t{8168}, kSizes[2], kSizes[3]}) {
            if (self.stream == nullptr && bytes == kSizes[3]) continue;  // The same algorithm as the size before.
            EXPECT_TRUE(bench.solve({bytes / sizeOf(type), type, op}));
          }
        }
      }
    });
  }
}

LABELLED_TEST_P(AllReduce, IsExactAtOddCountsAndAddresses, "slow@processes", "no-tsan") {
  for (const int ranks : {3, 5, 7}) {
    run(ranks, [](Rank& self) {
      constexpr size_t kLargest = 10'556'587;
      Workbench bench(self, Team(self.bootstrap, {self.device}), 2 * kLargest);
      for (const size_t count : {0, 1, 7, 100'003}) {
        for (const size_t offset : {0, 2}) {
          EXPECT_TRUE(bench.solve({.count = count, .inOffset = offset, .outOffset = 2 - offset}));
          EXPECT_TRUE(bench.solve({.count = count, .outOffset = offset, .inPlace = true}));
        }
      }
      const size_t offset = size_t{2} * (self.rank % 2);
      EXPECT_TRUE(bench.solve({.count = kLargest, .inOffset = offset, .outOffset = offset}));
    });
  }
}

LABELLED_TEST_P(AllReduce, IsExactAtEachTeamSizeOnEachKindOfMemory, "slow") {
  for (const int ranks : {1, 2, 3, 4, 5, 7, 8, 11, 16}) {
    run(ranks, [](Rank& self) {
      const Team team(self.bootstrap, {self.device});
      EXPECT_EQ(std::pair(team.rank(), team.size()), std::pair(self.rank, self.size));
      std::mt19937 random(self.size);
      for (const Memory memory : {Memory::Plain, Memory::Allocated, Memory::Registered}) {
        Workbench bench(self, team, kSizes.back(), memory);
        for (const size_t bytes : kSizes) {
          for (const DataType type : {DataType::Float16, DataType::BFloat16, DataType::Float32}) {
            if (self.stream == nullptr && bytes > kSizes[2] && type != DataType::Float16) continue;
            // Each rank has offsets of its own, which are aligned for all or for some.
            const size_t step = random() % 2 == 0 ? 16 : 1;
            EXPECT_TRUE(bench.solve({bytes / sizeOf(type) - random() % 2, type,
                                     random() % 2 == 0 ? ReduceOp::Sum : ReduceOp::Average, step * (self.rank % 3),
                                     step * (self.rank % 2), (random() + self.rank) % 3 == 0, random()}));
          }
        }
      }
    });
  }
}

TEST_P(AllReduce, GivesTheSameBitsWithEachAlgorithm) {
  for (const char* algorithm : {"one-shot", "two-shot", "mirror", "bulk"}) {
    setenv("WEFT_ALGORITHM", algorithm, 1);
    run(4, [](Rank& self) {
      Workbench bench(self, Team(self.bootstrap, {.device = self.device, .maxBlocks = 3 + self.rank}), kSizes[3]);
      uint64_t seed = 0;
      for (const size_t count : {0, 1, 5, 1024, 20'001, 2, 600'000}) {
        EXPECT_TRUE(bench.solve({.count = count, .seed = ++seed}));
        EXPECT_TRUE(bench.solve({count, DataType::Int8, ReduceOp::Max, 0, 1, true, ++seed}));
      }
    });
  }
}

TEST_P(AllReduceAnywhere, GivesARowTheSameBitsAloneAndInABatch) {
  run(4, [](Rank& self) {
    constexpr size_t kRow = 1500;
    constexpr size_t kRowBytes = 2 * kRow;
    Team team(self.bootstrap, {self.device});
    const Block block = Block::plain(self, 1000 * kRowBytes);
    const auto sum = [&](size_t rows, size_t place) {
      block.write(
          patched(noise(rows * kRowBytes, place), place * kRowBytes, sampleInput(kRow, DataType::BFloat16, self.rank)));
      team.allReduce(block.data(), block.data(), rows * kRow, DataType::BFloat16, ReduceOp::Sum, self.stream);
      return block.read(place * kRowBytes, kRowBytes);
    };
    self.settle();
    const Bytes alone = sum(1, 0);
    for (const size_t place : {0, 333, 999}) EXPECT_TRUE(sameBytes(sum(1000, place), alone));
    self.settle();
  });
}

TEST_P(AllReduce, WorksWhenOnlySomeRanksPassRegisteredBuffers) {
  run(3, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    Workbench plain(self, team, kSizes.back());
    Workbench first(self, team, kSizes.back(), Memory::Allocated);
    Workbench second(self, team, kSizes.back(), Memory::Allocated);
    const Problem problem{kSizes.back() / 2};
    EXPECT_TRUE((self.rank == 1 ? plain : first).solve(problem));
    EXPECT_TRUE((self.rank == 2 ? second : first).solve(problem));
    EXPECT_TRUE(second.solve(problem));
  });
}

TEST_P(AllReduce, CopiesNoInputFromRegisteredBuffers) {
  run(2, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    // On the CPU, only ranks of one process can map each other's heap.
    const bool mappable = self.stream != nullptr || GetParam().mode == Mode::Threads;
    Workbench bench(self, team, kSizes.back(), mappable ? Memory::Registered : Memory::Allocated);
    Workbench other(self, team, kSizes.back(), Memory::Allocated);
    EXPECT_TRUE(bench.solve({kSizes.back() / 2}));
    EXPECT_TRUE(other.solve({kSizes.back() / 2}));
    // A peer's input would pass through the start of the stage.
    const detail::TeamState& state = *stateOf(team, "Team");
    const uint64_t offset = state.teamInfo().algorithms->offsetOf(detail::kBulkWorkspace);
    char* start = detail::TeamView::workspaceIn<detail::BulkSpace>(state.view().own, offset)->stage;
    const Block stage = viewOf(self, start, 4096);
    EXPECT_TRUE(sameBytes(stage.read(), Bytes(4096)));
  });
}

TEST_P(AllReduceAnywhere, TwoTeamsWorkAtOnceFromTwoThreads) {
  run(2, [](Rank& self) {
    const auto second = self.stream != nullptr ? gpu::openStream(self.device.id) : nullptr;
    const Rank twin{self.rank, self.size, self.device, self.bootstrap, second.get(), self.hosts};
    Workbench left(self, Team(self.bootstrap, {self.device}), 8 << 20);
    Workbench right(twin, Team(self.bootstrap, {self.device}), 8 << 20);
    runThreads(2, [&](int index) {
      Workbench& bench = index == 0 ? left : right;
      for (const size_t count : {100, 250'000, 4 << 20}) {
        const Problem problem{.count = count, .seed = count + index};
        bench.prepare(problem);
        for (int call = 0; call < (self.stream != nullptr ? 200 : 3); ++call) bench.start(problem);
        EXPECT_TRUE(bench.verify(problem));
      }
    });
  });
}

TEST_P(AllReduce, OfOneRankTakesAnOutputThatIsNotAligned) {
  run(1, [](Rank& self) {
    EXPECT_TRUE(Workbench(self, teamOf(self), 4 << 20).solve({.count = 1 << 20, .outOffset = 2}));
  });
}

TEST_P(AllReduce, TakesNoStalePacketWhenFlagsWrapAround) {
  setenv("WEFT_ALGORITHM", "one-shot", 1);
  run(2, [](Rank& self) {
    const Team team(self.bootstrap, {self.device});
    Workbench bench(self, team, 8000);
    detail::Scratch* scratch = stateOf(team, "Team")->view().own;
    auto* counter = reinterpret_cast<char*>(&scratch->local.progress.replayed);
    // Calls 1 and 2 leave large packets behind. Then the count leaps to just before their flags come round again.
    for (const uint64_t seed : {1, 2}) EXPECT_TRUE(bench.solve({.count = 4000, .seed = seed}));
    const uint64_t skipped = (uint64_t{1} << 31) - 6;
    viewOf(self, counter, 8).write(bytesOf<uint64_t>({skipped * detail::Scratch::Progress::kCallUnit}));
    for (int call = 0; call < 4; ++call) EXPECT_TRUE(bench.solve({1}));
    for (auto& half : scratch->packets) {
      const Block stale = viewOf(self, half, 32'000);
      EXPECT_TRUE(sameBytes(stale.read(64, 31'000), Bytes(31'000)));
    }
    self.settle();
    for (const uint64_t seed : {3, 4}) EXPECT_TRUE(bench.solve({.count = 4000, .seed = seed}));
  });
}

LABELLED_TEST(CpuTeams, OfEightKeepMakingProgressOnFewCores, "slow") {
  runRanks(kCpuProcesses, 8, [](Rank& self) {
    cpu_set_t allowed;
    cpu_set_t two;
    CPU_ZERO(&two);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(&two) < 2; ++core) {
      if (CPU_ISSET(core, &allowed)) CPU_SET(core, &two);
    }
    sched_setaffinity(0, sizeof two, &two);
    Team team(self.bootstrap, {DeviceType::CPU});
    for (int round = 0; round < 5000; ++round) {
      int value = round + self.rank;
      team.allReduce(&value, &value, 1, DataType::Int32);
      ASSERT_EQ(value, 8 * round + 28);
    }
  });
}

}  // namespace
}  // namespace weft::test
