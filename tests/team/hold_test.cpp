// Streams that a failed call holds.

#include <fstream>
#include <sstream>
#include <thread>

#include "team/drills.hpp"
#include "team/executor/stream_hold.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Holds : public LayoutTest {};
WEFT_INSTANTIATE(Holds, kGpuProcesses, kGpuHosts);

Team holdingTeamOf(const Rank& self) {
  return Team(self.bootstrap, {.device = self.device, .timeout = 20s, .holdsStreamOnFault = true});
}

TEST_P(Holds, LastUntilTheProgramAbortsShrinksOrDropsTheTeam) {
  const std::vector<Problem> problems{
      {100}, {2'000'000}, {.count = 500'000, .call = Call::AllGather}, {.count = 1000, .call = Call::Shift, .root = 1}};
  run(2, [&](Rank& self) {
    for (size_t round = 0; round < 3 * problems.size(); ++round) {
      const Problem& problem = problems[round / 3];
      const Block block = Block::plain(self, 8 << 20);
      Team team = holdingTeamOf(self);
      TeamBuffer registered = team.allocate(1 << 20);
      if (self.rank == 0) makeCall(team, problem, block.data(), block.data() + (4 << 20), self.stream);
      self.bootstrap->barrier();
      if (self.rank == 1) team.abort();

      if (self.rank == 0) {
        EXPECT_TRUE(detail::Deadline(10s).poll([&] { return failsWith([&] { team.check(); }, {"rank 1 aborted"}); }));
        registered = TeamBuffer();  // Which must not wait for the stream.
        EXPECT_TRUE(isHeld(self)) << problem;
        if (round % 3 == 0) team.abort();
        if (round % 3 == 2) team = Team();
      }
      if (round % 3 == 1) team = team.shrink();
      self.finish();
      EXPECT_TRUE(self.rank == 1 || sameBytes(block.read(4 << 20, 200), Bytes(200, 0xff))) << problem;
      self.settle();
    }
  });
}

TEST_P(Holds, DoNotKeepAProcessFromExiting) {
  run(2, [](Rank& self) {
    const Block block = Block::plain(self, 400);
    Team team = holdingTeamOf(self);
    if (self.rank == 0) team.allReduce(block.data(), block.data(), 100, DataType::Int32, ReduceOp::Sum, self.stream);
    self.bootstrap->barrier();
    if (self.rank == 1) return team.abort();
    EXPECT_TRUE(isHeld(self));
    std::exit(HasFailure() ? 1 : 0);
  });
}

// The flag stands in for a kernel.
TEST(StreamHolds, EndTheProcessWithTheReasonOnlyWhileAKernelHolds) {
  const std::string path = testing::TempDir() + "weft-hold-" + std::to_string(getpid());
  const auto survives = [&](bool holds, bool releases) {
    return succeedsAlone([&] {
      if (std::freopen(path.c_str(), "w", stderr) == nullptr) return false;
      const auto domain = std::make_shared<detail::FaultDomain>(detail::FaultDomain::Options{"rank 0", 10s});
      detail::StreamHold hold(DeviceType::CPU, domain, 0s);
      if (releases) hold.release();
      domain->raise({ErrorCode::RemoteError, "rank 1 died"});
      detail::storeRelaxed(&hold.flags()->isHolding, holds ? 1 : 0);
      std::this_thread::sleep_for(holds && !releases ? 60s : 600ms);
      return true;
    });
  };
  EXPECT_TRUE(survives(false, false));
  EXPECT_TRUE(survives(true, true));
  EXPECT_FALSE(survives(true, false));
  std::stringstream logged;
  logged << std::ifstream(path).rdbuf();
  static_cast<void>(std::remove(path.c_str()));
  EXPECT_TRUE(mentions(logged.str(), {"rank 0 ends", "held its stream for 0 s: rank 1 died"}));
}

}  // namespace
}  // namespace weft::test
