// Algorithms and collectives that a program registers. Only the ranks' processes do so, not the test program.

#include <weft/algorithm.hpp>

#include "support/memory.hpp"

namespace weft::test {
namespace {

constexpr uint32_t kMostBytes = 1 << 20;
constexpr Workspace kInputs{"inputs", kMostBytes};

/// Each block takes an equal share. It reads the peers' inputs where they are mapped, and else their workspaces.
struct SumKernel {
  uint32_t bytes;
  bool reachesPeers;
  int ranks;

  WEFT_DEVICE_INLINE void operator()(DeviceTeam& team) const {
    const uint32_t share = detail::roundUp(detail::divideUp(bytes, team.blocks()), 64U);
    const uint32_t at = detail::smaller(bytes, team.block() * share);
    const uint32_t length = detail::smaller(bytes - at, share);
    if (!reachesPeers && !team.waitUntil(1 - team.rank(), [] { return DeviceTeam::thread() != 0; })) return;
    if (!team.mapsInputs()) {
      team.copy(team.workspace(team.rank()) + at, team.input() + at, length);
      if (!team.barrier()) return;
    }
    const auto source = [&](int rank) { return (team.mapsInputs() ? team.input(rank) : team.workspace(rank)) + at; };
    team.reduce(team.output() + at, ranks, source, length);
  }
};

struct EpochKernel {
  WEFT_DEVICE_INLINE void operator()(DeviceTeam& team) const {
    if (team.thread() == 0 && team.workspace(0) == nullptr)
      *reinterpret_cast<uint64_t*>(team.output()) = 2 * team.epoch() + (team.mapsInputs() ? 1 : 0);
  }
};

Collective ownCollective() {
  static const Collective kOwn = registerCollective({"ownSum", Parts::One, Parts::One, true});
  return kOwn;
}

enum Behaviour : uint32_t {
  kSum,
  kWaitForNothing,
  kGiveEpoch,
  kMaxOfHalf,
  kAverageOfTwo,
  kLaunchNothing,
  kThrowNumber,
  kTwiceOnRankZero
};

class OwnSum final : public Algorithm {
 public:
  explicit OwnSum(const char* name = "own-sum") : Algorithm({name, {ownCollective(), Collective::AllReduce}}) {}

  Support supports(const TeamShape& /*shape*/, const CheckedCall& call) const override {
    if (call.bytes > kMostBytes) return Support::None;
    return call.collective == ownCollective() ? Support::ByDefault : Support::OnRequest;
  }
  std::vector<Workspace> workspaces(bool /*onGpu*/) const override { return {kInputs}; }
  void launch(Launcher& launcher, const CheckedCall& call) override {
    if (call.parameter == kGiveEpoch) return launcher.launch(call, EpochKernel{}, 1);
    if (call.parameter == kLaunchNothing) return;
    if (call.parameter == kThrowNumber) throw 7;
    if (call.parameter == kTwiceOnRankZero && launcher.rank() == 0) launcher.launch(call, EpochKernel{}, 1);
    if (call.parameter == kTwiceOnRankZero) return launcher.launch(call, EpochKernel{}, 1);
    if (call.parameter == kMaxOfHalf) {
      CheckedCall step = call;
      step.collective = Collective::AllReduce;
      step.op = ReduceOp::Max;
      step.bytes /= 2;
      return launcher.run(step);
    }
    launcher.launch(call,
                    SumKernel{static_cast<uint32_t>(call.bytes), call.parameter != kWaitForNothing,
                              call.parameter == kAverageOfTwo ? 2 : launcher.shape().ranks},
                    1000, kInputs);
  }
};

/// A rank's team, and buffers of ones and of zeros.
struct Member {
  explicit Member(const Rank& self, std::chrono::milliseconds timeout = std::chrono::seconds(20)) : self(self) {
    [[maybe_unused]] static const bool kRegistered = (registerAlgorithm<OwnSum>(), true);
    in.write(Bytes(kMostBytes, 1));
    out.write(Bytes(kMostBytes));
    team = Team(self.bootstrap, {self.device, timeout});
  }
  TeamCall call(size_t count, uint32_t parameter = kSum) const {
    TeamCall made{ownCollective(), in.data(), out.data(), count, DataType::UInt8, {}, 0, self.stream};
    made.parameter = parameter;
    return made;
  }
  testing::AssertionResult holds(size_t count, int value) const {
    return sameBytes(out.read(0, count), Bytes(count, static_cast<char>(value)));
  }

  const Rank& self;
  const Block in = Block::plain(self, kMostBytes);
  const Block out = Block::plain(self, kMostBytes);
  Team team;
};

class RegisteredAlgorithms : public LayoutTest {};
WEFT_INSTANTIATE(RegisteredAlgorithms, kCpuThreads, kCpuProcesses, kGpuProcesses);

TEST_P(RegisteredAlgorithms, RunBetweenBuiltInOnesAndInGraphs) {
  run(3, [](Rank& self) {
    Member member(self);
    for (const size_t count : {0, 1, 1001, 1 << 20}) {
      member.team.submit({member.call(count), {Collective::Barrier, nullptr, nullptr, 0, {}, {}, 0, self.stream}})
          .wait();
      EXPECT_TRUE(member.holds(count, 3));
    }
    if (self.stream == nullptr) return;
    const auto replay = gpu::capture(self.stream, [&] { member.team.submit({member.call(5000)}); });
    self.settle();
    for (char round = 2; round < 20; ++round) {
      member.in.write(Bytes(5000, round));
      replay();
      EXPECT_TRUE(member.holds(5000, 3 * round));
    }
    self.settle();
  });
}

TEST_P(RegisteredAlgorithms, RunBuiltInOnesAsStepsAndAverageSomeRanks) {
  run(3, [](Rank& self) {
    Member member(self);
    member.in.write(Bytes(1000, static_cast<char>(10 * self.rank)));
    member.team.submit({member.call(1000, kMaxOfHalf)}).wait();
    EXPECT_TRUE(sameBytes(member.out.read(0, 1000), patched(Bytes(1000), 0, Bytes(500, 20))));
    TeamCall average = member.call(1000, kAverageOfTwo);
    average.op = ReduceOp::Average;
    member.team.submit({average}).wait();
    EXPECT_TRUE(member.holds(1000, 5));
  });
}

TEST_P(RegisteredAlgorithms, SeeTheEpochAndThePeersRegisteredInputs) {
  run(2, [](Rank& self) {
    Member member(self);
    const Block shared = Block::of(self, member.team.allocate(4096));
    const auto ask = [&](bool isRegistered) {
      TeamCall call = member.call(8, kGiveEpoch);
      if (isRegistered) call.in = shared.data();
      member.team.submit({call}).wait();
      uint64_t answer = 0;
      std::memcpy(&answer, member.out.read(0, 8).data(), 8);
      return answer;
    };
    const uint64_t first = ask(false);
    EXPECT_EQ(ask(true), first + 3);
    EXPECT_EQ(ask(self.rank == 0), first + 4);

    shared.write(Bytes(4096, 7));
    TeamCall call = member.call(4000);
    call.in = shared.data() + 16 * self.rank;
    member.team.submit({call}).wait();
    EXPECT_TRUE(member.holds(4000, 14));
    self.settle();
  });
}

TEST_P(RegisteredAlgorithms, AreChosenByName) {
  setenv("WEFT_ALGORITHM", " Own-Sum", 1);
  run(2, [](Rank& self) {
    Member member(self);
    TeamCall call = member.call(1000);
    call.collective = Collective::AllReduce;
    EXPECT_EQ(member.team.algorithmFor(call), "own-sum");
    EXPECT_EQ(algorithmNames(Collective::AllReduce).front(), "own-sum");
    member.team.submit({call}).wait();
    EXPECT_TRUE(member.holds(1000, 2));
    call.scalar = Scalar::of<uint8_t>(2);
    EXPECT_FAILS(member.team.submit({call}), "own-sum cannot multiply by a scalar");
    call.count = 2 * kMostBytes;
    EXPECT_EQ(member.team.algorithmFor(call), "bulk");
  });
  unsetenv("WEFT_ALGORITHM");
}

TEST_P(RegisteredAlgorithms, GetTheCallCheck) {
  const auto expect = [](const std::function<TeamCall(Member&)>& odd, const std::vector<std::string>& words) {
    run(2, [&](Rank& self) {
      Member member(self);
      const TeamCall call = self.rank == 0 ? member.call(100) : odd(member);
      EXPECT_TRUE(failsWith([&] { member.team.submit({call}).wait(); }, words));
      member.team.finish();
      EXPECT_TRUE(member.holds(8, -1));
    });
  };
  expect([](Member& member) { return member.call(99); }, {"ownSum(count 100, UInt8, Sum)", "ownSum(count 99"});
  expect([](Member& member) { return member.call(100, kGiveEpoch); }, {"different calls", "parameter 2"});
  expect(
      [](Member& member) {
        TeamCall call = member.call(100);
        call.collective = Collective::AllReduce;
        return call;
      },
      {"ownSum(", "allReduce("});
}

TEST_P(RegisteredAlgorithms, ThatFallOutOfStepAreCaught) {
  run(2, [](Rank& self) {
    Member member(self);
    EXPECT_FAILS(member.team.submit({member.call(8, kLaunchNothing)}, {false}), "own-sum launched no kernel");
    EXPECT_FAILS(member.team.submit({member.call(8, kThrowNumber)}, {false}), "own-sum threw");
    const TeamCall uneven = member.call(8, kTwiceOnRankZero);
    EXPECT_FAILS(member.team.submit({uneven, uneven}).wait(), "different numbers of kernels");
  });
}

TEST(Registry, AThrowAfterTheCallerHasGoneOnPoisonsTheOutputs) {
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    Member member(self);
    const TeamCall call = member.call(8, kThrowNumber);
    const TeamRequest request = member.team.submit({call});
    EXPECT_FAILS(request.wait(), "own-sum threw");
    EXPECT_TRUE(member.holds(8, -1));
    EXPECT_FAILS(member.team.check(), "could not start all of a call");
  });
}

TEST_P(RegisteredAlgorithms, WaitWithinTheTimeLimit) {
  run(2, [](Rank& self) {
    Member member(self, std::chrono::milliseconds(300));
    EXPECT_FAILS(member.team.submit({member.call(100, kWaitForNothing)}).wait(), "ownSum(count 100");
    member.team.finish();
    EXPECT_TRUE(member.holds(100, -1));
  });
}

class RegisteredAlgorithmsOfProcesses : public LayoutTest {};
WEFT_ON_PROCESSES(RegisteredAlgorithmsOfProcesses);

TEST_P(RegisteredAlgorithmsOfProcesses, NameARankThatDies) {
  const auto play = [](Rank& self) {
    Member member(self);
    self.settle();
    if (self.rank == 2) die();
    EXPECT_FAILS(member.team.submit({member.call(100)}).wait(), "rank 2 died");
    member.team.finish();
    EXPECT_TRUE(member.holds(100, -1));
  };
  run(3, play, 2);
}

TEST(Registry, RefusesWhatCannotWork) {
  runRanks(kCpuHosts, 2, [](Rank& self) {
    EXPECT_FAILS(registerCollective({"a \"name\""}), "letters, digits");
    EXPECT_FAILS(registerCollective({"allReduce"}), "already");
    EXPECT_FAILS(registerAlgorithm(nullptr), "empty");
    {
      Member member(self);
      EXPECT_FAILS(member.team.submit({member.call(8)}), "ownSum(count 8", "several islands");
    }
    EXPECT_FAILS(registerAlgorithm<OwnSum>(), "has an algorithm own-sum already");
    if (self.rank == 0) registerAlgorithm([] { return std::make_unique<OwnSum>("another"); });
    EXPECT_FAILS(Team(self.bootstrap, {self.device}), "registered different algorithms");
    size_t added = 1;
    EXPECT_FAILS(for (;; ++added) registerCollective({"c" + std::to_string(added)}), "no room");
    EXPECT_EQ(added, 490);
  });
}

}  // namespace
}  // namespace weft::test
