#include <filesystem>
#include <fstream>
#include <thread>
#include <weft/device/team/epoch.hpp>

#include "algorithms/signature.hpp"
#include "team/team_state.hpp"
#include "team/workbench.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Memory = Workbench::Memory;

class TeamFaults : public LayoutTest {};
WEFT_ON_PROCESSES(TeamFaults);
LABEL_SUITE(TeamFaults, "no-tsan");

constexpr size_t kLarge = 2'000'000;

/// On a GPU the error surfaces only at `check`.
testing::AssertionResult callFailsWith(const Rank& self, const Team& team, Workbench& bench, const Problem& problem,
                                       const std::vector<std::string>& words) {
  bench.prepare(problem);
  const auto call = [&] {
    bench.start(problem);
    self.finish();
    team.check();
  };
  const testing::AssertionResult failed = failsWith(call, words);
  return failed ? bench.verifyPoisoned(problem) : failed;
}

TEST_P(TeamFaults, DifferentCallsAreAnErrorOnEveryRank) {
  struct Difference {
    Problem usual;
    Problem odd;
    std::vector<std::string> words;
    Memory memory = Memory::Plain;
  };
  const std::vector<Difference> differences{
      {{100}, {101}, {"count 100,", "count 101,"}},
      {{100}, {0}, {"count 100,", "count 0,"}},
      {{0}, {0, DataType::Int8}, {"Float16", "Int8"}},
      {{100}, {kLarge}, {"count 100,", "count 2000000,"}},
      {{kLarge}, {100'000}, {"count 100000,", "count 2000000,"}, Memory::Allocated},
      {{kLarge}, {kLarge - 1}, {"count 1999999,", "count 2000000,"}, Memory::Allocated},
      {{kLarge}, {kLarge, DataType::BFloat16}, {" Float16", "BFloat16"}},
      {{100'000}, {100'000, DataType::Float16, ReduceOp::Max}, {"Sum", "Max"}},
  };
  run(3, [&](Rank& self) {
    for (const auto& [usual, odd, words, memory] : differences) {
      const Team team(self.bootstrap, {self.device});
      Workbench bench(self, team, 2 * kLarge, memory);
      EXPECT_TRUE(bench.solve(usual));
      self.settle();
      EXPECT_TRUE(callFailsWith(self, team, bench, self.rank == 1 ? odd : usual, words));
      EXPECT_TRUE(callFailsWith(self, team, bench, {1001}, words)) << "a later call";
    }
  });
}

TEST_P(TeamFaults, ARankThatSkipsARejectedCallGetsNoWrongSum) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    Workbench bench(self, team, 200);
    if (self.rank == 1) {
      EXPECT_FAILS(team.allReduce(nullptr, nullptr, 100, DataType::Float16), "null");
    }
    EXPECT_TRUE(callFailsWith(self, team, bench, {100}, {"different calls", "after 1 that it rejected"}));
  });
}

TEST_P(TeamFaults, ManyRejectedCallsDoNotLookLikeFewer) {
  run(2, [](Rank& self) {
    for (const int onRankZero : {0, 7}) {
      Team team(self.bootstrap, {self.device});
      Workbench bench(self, team, 200);
      for (int call = 0; call < (self.rank == 0 ? onRankZero : 8); ++call) {
        EXPECT_FAILS(team.allReduce(nullptr, nullptr, 100, DataType::Float16), "null");
      }
      EXPECT_TRUE(callFailsWith(self, team, bench, {100}, {"different calls", "that it rejected"}));
    }
  });
}

TEST_P(TeamFaults, NobodySumsABufferThatItsOwnerHasSpoiled) {
  // The others send their headers and then stall. Rank 0 does its part, signals, times out and poisons its buffer.
  const auto play = [](Rank& self) {
    const char* blame = self.size == 2 ? "rank 1 is late" : "is late";  // Of two that stall, either may be named.
    const Team team(self.bootstrap, {self.device, self.rank == 0 ? 100ms : 100s});
    Workbench bench(self, team, 4 * kLarge, Memory::Allocated);
    const Problem problem{.count = kLarge, .type = DataType::Int32, .inPlace = true};
    detail::Scratch* scratch = stateOf(team, "Team")->view().own;
    const auto at = [&](auto& field) { return viewOf(self, &field, sizeof field); };
    if (self.rank == 0) {
      // A CPU team has counted its two allocations as calls.
      const detail::Epoch epoch{self.stream != nullptr ? 1U : 3U, true};
      std::vector<LL16Packet> header;
      for (const uint64_t word : {detail::signatureOf(Collective::AllReduce, kLarge, problem.type, problem.op, 0),
                                  uint64_t{2} << 32U | 2, uint64_t{64}}) {
        header.emplace_back(uint2{detail::dataOf(word), detail::flagOf(word)}, epoch.flag());
      }
      for (int peer = 1; peer < self.size; ++peer) at(scratch->headers[epoch.half()][peer]).write(bytesOf(header));
      EXPECT_TRUE(callFailsWith(self, team, bench, problem, {blame, "signal"}));
    }
    self.settle();
    if (self.rank != 0) {
      EXPECT_TRUE(callFailsWith(self, team, bench, problem, {blame}));
    }
    self.settle();
    EXPECT_TRUE(bench.verifyPoisoned(problem));
    // The first makes a peer that is in mid-call stop. The others void the signals that its last barrier would take:
    // rank 0's, and that of the third rank, which may have summed the poisoned buffer for it.
    const bool hasStalled = self.rank != 0;
    EXPECT_EQ(at(scratch->abortFlag).read(), bytesOf<uint64_t>({hasStalled ? 1U : 0U}));
    EXPECT_EQ(at(scratch->semaphores[0].inbound[hasStalled ? 0 : 1]).read(),
              bytesOf<uint64_t>({hasStalled ? detail::kPoisonedCount : 0U, hasStalled ? 1U : 0U}));
    if (hasStalled && self.size == 3) {
      EXPECT_EQ(at(scratch->semaphores[0].inbound[3 - self.rank][0]).read(),
                bytesOf<uint64_t>({detail::kPoisonedCount}));
    }
  };
  for (const int ranks : {2, 3}) run(ranks, play);
}

TEST_P(TeamFaults, ACallThatStartsAfterARetreatKeepsOffThePeersBuffers) {
  run(2, [](Rank& self) {
    const Team team(self.bootstrap, {self.device, self.rank == 0 ? 300ms : 100s});
    Workbench bench(self, team, 1'200'000, Memory::Allocated);
    auto* abortFlag = reinterpret_cast<char*>(&stateOf(team, "Team")->view().own->abortFlag);
    viewOf(self, abortFlag, 8).write(bytesOf<uint64_t>({2U - self.rank}));
    self.settle();
    EXPECT_TRUE(callFailsWith(self, team, bench, {600'000}, {"rank 1 is late"}));
    self.settle();
    EXPECT_TRUE(bench.verifyPoisoned({600'000}));
  });
}

TEST(CpuTeams, FinishTheLastCallOfRanksThatExitWithoutAGoodbye) {
  for (int round = 0; round < 5; ++round) {
    runRanks(kCpuProcesses, 4, [](Rank& self) {
      Team team(self.bootstrap, {DeviceType::CPU});
      // Once a rank is done, the others have all they need of everyone, however late they are to look.
      std::vector<int> values(8192, 1);
      team.allReduce(values.data(), values.data(), values.size(), DataType::Int32);
      _exit(values.back() == 4 ? 0 : 1);
    });
  }
}

TEST_P(TeamFaults, ADifferentCollectiveIsAnErrorOnEveryRank) {
  run(3, [](Rank& self) {
    for (const int allocating : {1, 2}) {
      Team team(self.bootstrap, {self.device});
      Workbench bench(self, team, 200);
      EXPECT_TRUE(bench.solve({100}));
      self.settle();
      if (self.rank < allocating) {
        EXPECT_FAILS(team.allocate(8), "allReduce(count 7,", "allocate");
      } else {
        EXPECT_TRUE(callFailsWith(self, team, bench, {7}, {"allReduce(count 7,", "allocate"}));
      }
      self.settle();
    }
  });
}

TEST_P(TeamFaults, ARankThatNeverAllocatesIsNamed) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 200ms});
    if (self.rank == 0) {
      EXPECT_FAILS(team.allocate(8), "rank 1 is late", "allocate");
    }
    self.settle();
  });
}

TEST_P(TeamFaults, AKilledRankIsNamedByAllSurvivors) {
  for (const auto& [count, memory] : {std::pair{size_t{100}, Memory::Plain},
                                      {100'000, Memory::Plain},
                                      {kLarge, Memory::Plain},
                                      {kLarge, Memory::Allocated}}) {
    const auto body = [count = count, memory = memory](Rank& self) {
      const Team team(self.bootstrap, {self.device});
      Workbench bench(self, team, 2 * kLarge, memory);
      EXPECT_TRUE(bench.solve({count}));
      if (self.rank == 1) std::this_thread::sleep_for(300ms), die();
      EXPECT_TRUE(callFailsWith(self, team, bench, {count}, {"rank 1 died"}));

      // The device is still of use.
      const Rank alone{0, 1, self.device, meet(randomId(), 0, 1), self.stream};
      EXPECT_TRUE(Workbench(alone, Team(alone.bootstrap, {self.device}), 200).solve({100}));
    };
    run(3, body, 1);
  }
}

TEST_P(TeamFaults, ARankThatNeverCallsOrHasLeftIsNamed) {
  run(3, [](Rank& self) {
    for (const bool leaves : {false, true}) {
      std::optional<Team> team(std::in_place, self.bootstrap, TeamOptions{self.device, leaves ? 100s : 200ms});
      const Block block = Block::plain(self, 400'000);
      const auto call = [&] {
        team->allReduce(block.data(), block.data(), 100'000, DataType::Float32, ReduceOp::Sum, self.stream);
        self.finish();
        team->check();
      };
      if (self.rank != 2) {
        EXPECT_FAILS(call(), leaves ? "rank 2 has left" : "rank 2 is late", "call 1, allReduce(count 100000");
      } else if (leaves) {
        team.reset();
      }
      self.settle();
    }
  });
}

TEST_P(TeamFaults, BadArgumentsChangeNothingAndAreNoFault) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    const Block block = Block::plain(self, 4096);
    block.write(noise(4096, 1));
    char* data = block.data();
    const auto call = [&](const void* in, void* out, size_t count, DataType type = DataType::Float32,
                          ReduceOp op = {}) { team.allReduce(in, out, count, type, op, self.stream); };
    EXPECT_FAILS(call(nullptr, data, 1), "input is a null pointer");
    EXPECT_FAILS(call(data, nullptr, 1), "output is a null pointer");
    EXPECT_FAILS(call(data, data + 4, 2), "overlap");
    EXPECT_FAILS(call(data, data, SIZE_MAX / 4 + 2), "count", "out of range");
    // NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange)
    EXPECT_FAILS(call(data, data, 1, static_cast<DataType>(12)), "12 is not a DataType");
    EXPECT_FAILS(call(data, data, 1, DataType::Int8, static_cast<ReduceOp>(8)), "8 is not a ReduceOp");
    // NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)
    EXPECT_FAILS(team.registerBuffer(self.rank == 1 ? nullptr : data, 8), "null pointer");
    const TeamBuffer small = team.allocate(100);
    EXPECT_FAILS(call(small.data(), small.data(), 1 << 20), "outside");
    if (self.stream != nullptr) {
      std::array<float, 4> host{};
      EXPECT_FAILS(call(host.data(), data, 4), "input is a host pointer");
      EXPECT_FAILS(call(data, host.data(), 4), "output is a host pointer", "not pinned");
      EXPECT_FAILS(call(data + 4, data + 4, 1024), "outside its allocation");
      EXPECT_FAILS(team.registerBuffer(host.data(), 16), "host pointer");
      Team onCpu(self.bootstrap, {DeviceType::CPU});
      EXPECT_FAILS(onCpu.allReduce(data, data, 1, DataType::Float32), "GPU pointer");
    }
    EXPECT_TRUE(sameBytes(block.read(), noise(4096, 1)));
    call(nullptr, nullptr, 0);
    EXPECT_TRUE(Workbench(self, team, 200).solve({100}));
  });
}

TEST(Teams, ThatCannotFormSayWhyOnEveryRank) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const auto form = [&](int maxBlocks = 0) {
      Team(self.bootstrap, {.device = DeviceType::CPU, .maxBlocks = maxBlocks});
    };
    EXPECT_FAILS(form(-self.rank), "rank 1 cannot join", "maxBlocks");
    setenv("WEFT_ALGORITHM", self.rank == 0 ? "bulk" : "auto", 1);
    EXPECT_FAILS(form(), "differ in WEFT_ALGORITHM");
    unsetenv("WEFT_ALGORITHM");
    setenv("WEFT_CPU_VECTORS", self.rank == 0 ? "mmx" : "avx2", 1);
    EXPECT_FAILS(form(), "rank 0 cannot join", "WEFT_CPU_VECTORS");
  });
}

TEST(Teams, AreNeverOfOneRankUnderAnUnknownLauncher) {
  runAlone([] {
    EXPECT_EQ(Team::fromEnvironment({DeviceType::CPU}).size(), 1);
    setenv("WORLD_SIZE", "4", 1);
    EXPECT_FAILS(Team::fromEnvironment({DeviceType::CPU}), "WORLD_SIZE", "weft run");
    setenv("WEFT_NRANKS", "2", 1);
    setenv("WEFT_RANK", "2", 1);
    EXPECT_FAILS(Team::fromEnvironment({DeviceType::CPU}), "WEFT_RANK", "0 to 1");
  });
}

TEST(GpuGraphs, GiveNanAndLogTheFaultWhenAPeerDies) {
  WEFT_NEEDS_GPU();
  const std::string log = std::filesystem::temp_directory_path() / ("weft-test-" + std::to_string(getpid()));
  const auto body = [&](Rank& self) {
    setenv("WEFT_LOG_FILE", log.c_str(), 1);
    setenv("WEFT_LOG_LEVEL", "error", 1);
    const Team team(self.bootstrap, {self.device});
    Workbench small(self, team, 2 * kLarge);
    Workbench large(self, team, 2 * kLarge);
    const auto replay = gpu::capture(self.stream, [&] { small.start({1000}), large.start({kLarge}); });
    if (self.rank == 1) std::this_thread::sleep_for(300ms), die();
    for (int round = 0; round < 2; ++round) {
      small.prepare({1000});
      large.prepare({kLarge});
      replay();
      EXPECT_TRUE(small.verifyPoisoned({1000}));
      EXPECT_TRUE(large.verifyPoisoned({kLarge}));
    }
    std::string logged;
    std::getline(std::ifstream(log), logged, '\0');
    EXPECT_NE(logged.find("rank 0: rank 1 died"), std::string::npos) << logged;
  };
  runRanks(kGpuProcesses, 2, body, 1);
  std::filesystem::remove(log);
}

}  // namespace
}  // namespace weft::test
