// Teams whose GPUs do not all map each other, on the model of the driver.

#include <weft/internal/diagnosis.hpp>

#include "gpu_model/hosts.hpp"
#include "support/log_file.hpp"
#include "team/drills.hpp"
#include "team/team_state.hpp"

namespace weft::test {
namespace {

using PairKind = detail::PairTransport::Kind;

constexpr ModelHost kTwoWithoutPeerAccess{"", 2, 1, Link::None, Link::None};

Team formUnmapped(const Rank& self) { return Team(self.bootstrap, {self.device, std::chrono::seconds(20)}); }

/// Passes a number round the ranks, and gathers what each has got.
void expectRing(const Rank& self, Team& team) {
  const Buffer buffer(self.device, (self.size + 2) * sizeof(int));
  auto* words = static_cast<int*>(buffer.data());
  words[0] = self.rank + 1;
  team.batch([&] {
    team.send(words, 1, DataType::Int32, (self.rank + 1) % self.size);
    team.recv(words + 1, 1, DataType::Int32, (self.rank + self.size - 1) % self.size);
  });
  team.allGather(words + 1, words + 2, 1, DataType::Int32);
  team.synchronize();
  for (int rank = 0; rank < self.size; ++rank) EXPECT_EQ(words[2 + (rank + 1) % self.size], rank + 1);
}

bool isPinned(const void* pointer) { return detail::describePointer(pointer).kind == detail::MemoryKind::Pinned; }

// The oracle sums as one island does, so these are the bits of ranks that map each other.
TEST(ScratchInHostMemory, GivesEveryCallTheBitsOfAMappedIsland) {
  ModelHost{"", 3, 2, Link::Pcie, Link::None}.run([](Rank& self) {
    Team team = formUnmapped(self);
    Workbench bench(self, team, 12'000'000, Workbench::Memory::Allocated);
    for (const Problem& problem : Inventor(self, 1).everyCall({1000, 200'000, 3'000'000})) {
      bench.prepare(problem);
      bench.start(problem);
      team.synchronize();
      EXPECT_TRUE(bench.verify(problem));
    }
  });
}

TEST(ScratchInHostMemory, LeavesTheCountersOnTheDeviceAndOutlastsASuspension) {
  kTwoWithoutPeerAccess.run([](Rank& self) {
    Team team = formUnmapped(self);
    const detail::TeamView& view = stateOf(team, "Team")->view();
    EXPECT_TRUE(isPinned(view.own));
    EXPECT_EQ(detail::describePointer(view.local).kind, detail::MemoryKind::Gpu);
    expectRing(self, team);
    team.suspend();
    team.resume();
    expectRing(self, team);
    const auto isZero = [](char byte) { return byte == 0; };
    EXPECT_TRUE(std::ranges::all_of(std::span(reinterpret_cast<char*>(&view.own->local), sizeof *view.local), isZero));
  });
}

TEST(ScratchInHostMemory, IsUnpinnedOnlyWhileNoOtherTeamWaits) {
  kTwoWithoutPeerAccess.run([](Rank& self) {
    Team lasting = formUnmapped(self);
    Team brief = formUnmapped(self);
    const void* lastingScratch = stateOf(lasting, "Team")->view().own;
    const void* briefScratch = stateOf(brief, "Team")->view().own;
    if (self.rank == 0) lasting.barrier();
    brief = {};
    EXPECT_EQ(isPinned(briefScratch), self.rank == 0);
    self.bootstrap->barrier();
    if (self.rank == 1) lasting.barrier();
    lasting.synchronize();
    lasting = {};
    EXPECT_FALSE(isPinned(briefScratch) || isPinned(lastingScratch));
  });
}

TEST(ScratchInHostMemory, IsLoggedWhereASettingAsksForIt) {
  const LogFile log;
  kTwoWithoutPeerAccess.run([&](Rank& self) {
    log.use();
    setenv("WEFT_LOG_LEVEL", "info", 1);
    if (self.rank == 1) setenv("NCCL_P2P_DISABLE", "1", 1);
    formUnmapped(self);
  });
  EXPECT_TRUE(log.has("rank 0 reaches each rank of its host through shared host memory")) << log.read();
}

TEST(ScratchInHostMemory, GivesWayToSocketsIfOneRankSaysSo) {
  kTwoWithoutPeerAccess.run([](Rank& self) {
    if (self.rank == 1) setenv("NCCL_SHM_DISABLE", "1", 1);
    Team team = formUnmapped(self);
    const detail::PairTransport transport = detail::transportTo(team, 1 - self.rank);
    EXPECT_EQ(transport.kind, PairKind::UnixSocket);
    EXPECT_NE(transport.advice.find("WEFT_SHARED_MEMORY"), std::string::npos) << transport.advice;
    expectRing(self, team);
  });
}

TEST(ScratchInHostMemory, GivesWayToSocketsIfOneRankCannotPinIt) {
  const LogFile log;
  kTwoWithoutPeerAccess.run([&](Rank& self) {
    log.use();
    if (self.rank == 1) setenv("GPU_MODEL_PINS_LITTLE", "1", 1);
    Team team = formUnmapped(self);
    EXPECT_EQ(detail::transportTo(team, 1 - self.rank).kind, PairKind::UnixSocket);
    expectRing(self, team);
  });
  EXPECT_TRUE(log.has("rank 1 cannot use shared host memory")) << log.read();
  EXPECT_TRUE(log.has("rank 0 reaches rank 1 through a socket")) << log.read();
}

}  // namespace
}  // namespace weft::test
