#include "platform/device.hpp"
#include "team/drills.hpp"
#include "team/team_state.hpp"

namespace weft::test {
namespace {

class Suspending : public LayoutTest {};
WEFT_INSTANTIATE(Suspending, kCpuProcesses, kGpuThreads, kGpuProcesses, kGpuHosts);

bool hasGpuScratch(const Team& team) {
  const detail::TeamView& view = stateOf(team, "Team")->view();
  return std::any_of(view.scratch, view.scratch + view.size, [](const void* scratch) {
    return detail::describePointer(scratch).kind == detail::MemoryKind::Gpu;
  });
}

class SuspendingOneRank : public LayoutTest {};
WEFT_INSTANTIATE(SuspendingOneRank, kCpuProcesses, kCpuHosts, kGpuProcesses);

TEST_P(SuspendingOneRank, IsADifferentCall) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const auto call = [&] {
      if (self.rank == 0) return team.suspend();
      team.barrier(self.stream);
      self.finish();
      team.check();
    };
    EXPECT_FAILS(call(), "different calls", "suspend", "barrier");
    self.settle();
  });
}

TEST_P(Suspending, FreesTheScratchAndKeepsGraphsAndMessages) {
  run(3, [](Rank& self) {
    Team team = teamOf(self);
    Sequence calls(self, team, Inventor(self, 1).everyCall({1000, 3'000'000}));
    const Block message = Block::plain(self, 100);
    std::function<void()> replay = [&] { calls.start(); };
    if (self.stream != nullptr) replay = gpu::capture(self.stream, replay);
    for (uint64_t round = 0; round < 3; ++round) {
      calls.prepare();
      message.write(noise(100, round + self.rank));
      self.settle();
      replay();
      if (self.rank == 0) team.send(message.data(), 100, DataType::Int8, 2, self.stream);

      team.suspend();
      EXPECT_FALSE(hasGpuScratch(team));
      EXPECT_TRUE(team.idle());
      EXPECT_FAILS(team.barrier(self.stream), "suspended");
      EXPECT_FAILS(team.suspend(), "suspended");
      EXPECT_TRUE(calls.verify());
      self.settle();
      team.resume();
      EXPECT_EQ(hasGpuScratch(team), GetParam().onGpu());
      EXPECT_FAILS(team.resume(), "not suspended");

      if (self.rank == 2) team.recv(message.data(), 100, DataType::Int8, 0, self.stream);
      EXPECT_TRUE(self.rank != 2 || sameBytes(message.read(), noise(100, round)));
      EXPECT_TRUE(calls.solve());
    }
    team.suspend();  // It is dropped like that.
  });
}

}  // namespace
}  // namespace weft::test
