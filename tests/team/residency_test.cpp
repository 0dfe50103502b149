// Kernels of Weft's that wait, beside other work on their GPU.

#include <thread>

#include "support/large_kernel.hpp"
#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

TEST(GpuTeams, ThatWaitLeaveRoomForTheKernelsThatTheirPeersRunFirst) {
  WEFT_NEEDS_GPU();
  for (const bool hasWorld : {true, false}) {
    runRanks(kGpuProcesses, 6, [&](Rank& self) {
      gpu::runLargeKernel(self.stream);
      Team world = teamOf(self);
      const int pair = self.rank / 2;
      const Rank member = amongMembers(self, {2 * pair, 2 * pair + 1});
      Team team = world.split(pair, 0);
      if (!hasWorld) {
        world = Team();
        self.settle();
        team = team.split(0, 0);  // As separate jobs would, these find the whole pool free.
      }
      Workbench bench(member, team, 16 << 20);
      for (const Problem& problem :
           {Problem{50'000}, Problem{4'000'000}, Problem{.count = 2'000'000, .call = Call::AllGather},
            Problem{.count = 4'000'000, .call = Call::Shift, .root = 1}}) {
        bench.prepare(problem);
        self.settle();
        if (member.rank == 0) bench.start(problem);
        self.bootstrap->barrier();
        if (member.rank == 1) {
          std::this_thread::sleep_for(20ms);
          gpu::runLargeKernel(self.stream);
          bench.start(problem);
        }
        ASSERT_TRUE(bench.verify(problem));
      }
    });
  }
}

TEST(GpuTeams, ThatWaitForOneRankLeaveRoomForItsClustersInGraphsToo) {
  WEFT_NEEDS_GPU();
  for (const int ranks : {4, 8}) {
    runRanks(kGpuProcesses, ranks, [&](Rank& self) {
      gpu::runLargeKernel(self.stream);
      Workbench bench(self, Team(self.bootstrap, {self.device, 3s}), 8 << 20);
      for (const Problem& problem :
           {Problem{128 << 10}, Problem{2'000'000}, Problem{.count = 30'000, .call = Call::AllGather},
            Problem{.count = 400'000, .call = Call::AllToAllV},
            Problem{.count = 3'000'000, .call = Call::Shift, .root = 1}}) {
        // A message holds up only its two ends, so it takes many in a row until all ranks wait.
        const std::function<void()> calls = [&] {
          for (int call = 0; call < ranks; ++call) bench.start(problem);
        };
        for (const std::function<void()>& start : {calls, gpu::capture(self.stream, calls)}) {
          bench.prepare(problem);
          self.settle();
          if (self.rank != 0) start();
          self.bootstrap->barrier();
          if (self.rank == 0) {
            std::this_thread::sleep_for(20ms);
            gpu::runLargeKernel(self.stream);
            start();
          }
          ASSERT_TRUE(bench.verify(problem));
        }
      }
    });
  }
}

// With all 25 blocks, three ranks that waited would keep the clusters of a transfer from starting.
TEST(GpuTeams, WithAnOddBudgetLeaveRoomForEachOthersKernels) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuHosts, 5, [&](Rank& self) {
    Sequence sequence(self, Team(self.bootstrap, {self.device, 5s, 25}), Inventor(self, 0).everyCall({200'000}));
    for (int late = 0; late < self.size; ++late) {
      sequence.prepare();
      self.settle();
      if (self.rank == late) std::this_thread::sleep_for(2ms);
      sequence.start();
      ASSERT_TRUE(sequence.verify());
    }
  });
}

TEST(GpuTeams, OfANewSizeStartWhileAReceiveIsPending) {
  WEFT_NEEDS_GPU();
  const std::array pairs{randomId(), randomId()};
  runRanks(kGpuProcesses, 4, [&](Rank& self) {
    const Block message = Block::plain(self, 100);
    message.write(noise(100, self.rank));
    const auto other = gpu::openStream(self.device.id);
    Team pair(meet(pairs[self.rank / 2], self.rank % 2, 2), {self.device, 10s});
    if (self.rank % 2 == 0) pair.recv(message.data(), 100, DataType::Int8, 1, other.get());
    const Team all = teamOf(self);
    if (self.rank % 2 == 1) pair.send(message.data(), 100, DataType::Int8, 0, other.get());
    gpu::synchronize(other.get());
    pair.check();
    EXPECT_TRUE(sameBytes(message.read(), noise(100, self.rank | 1)));
    EXPECT_TRUE(Workbench(self, all, 200).solve({100}));
  });
}

}  // namespace
}  // namespace weft::test
