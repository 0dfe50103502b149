#include <deque>
#include <thread>

#include "support/gpu.hpp"
#include "team/norm_call.hpp"

namespace weft::test {
namespace {

constexpr std::array kNormTypes{DataType::Float16, DataType::BFloat16, DataType::Float32};

class RmsNorms : public LayoutTest {
 protected:
  /// One that does not support a call leaves it to the others.
  static void withEachAlgorithm(int ranks, const std::function<void(Rank&)>& body) {
    for (const std::string algorithm : {"one-shot", "two-shot", "bulk", "two-step"}) {
      if (GetParam().mode == Mode::Hosts && algorithm != "two-step") continue;
      if (ranks == 2 && algorithm == "two-shot") continue;
      SCOPED_TRACE(algorithm);
      Environment environment;
      environment.set("WEFT_ALGORITHM", algorithm);
      run(ranks, body);
    }
  }
};
WEFT_INSTANTIATE(RmsNorms, kCpuThreads, kCpuHosts, kGpuProcesses, kGpuHosts);

TEST_P(RmsNorms, HaveTheBitsOfTheSlowWayForAnyShapeAndInAnyBatch) {
  const auto body = [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    constexpr std::array<size_t, 11> kHidden{1, 6, 8, 128, 515, 576, 1024, 2050, 4096, 5120, 9000};
    for (size_t round = 0; round < 22; ++round) {
      SCOPED_TRACE(round);
      const size_t hidden = kHidden[round % kHidden.size()];
      const size_t tokens = hidden > 1000 ? 1 + round / 11 : 5 + round;
      NormCall(self, {.tokens = round == 11 ? 0 : tokens,
                      .hidden = hidden,
                      .type = kNormTypes[round % 3],
                      .fp8Scales = static_cast<Fp8Scales>(round % 4),
                      .weightBias = static_cast<float>(round % 2),
                      .hasResidual = round % 5 != 4,
                      .isInPlace = round % 6 < 4,
                      .skew = (round + self.rank) % 7 == 3 ? 1U : 0U,
                      .firstToken = round % 2 * 3})
          .makeAndCheck(team);
    }
  };
  withEachAlgorithm(2, body);
  withEachAlgorithm(3, body);
}

LABELLED_TEST_P(RmsNorms, TakeVeryLongRowsAndVeryManyShortOnes, "slow") {
  withEachAlgorithm(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    NormCall(self, {1, 100'008, DataType::Float32, Fp8Scales::PerToken}).makeAndCheck(team);
    NormCall(self, {66'000, 1, DataType::Float32}).makeAndCheck(team);
  });
}

TEST_P(RmsNorms, TakeManyRoundsOfPlainAndRegisteredRows) {
  withEachAlgorithm(3, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    const size_t tokens = self.device.type == DeviceType::GPU ? 3001 : 301;
    const NormCall call(self, {.tokens = tokens, .hidden = 1440});
    call.makeAndCheck(team);
    const TeamBuffer registered = team.registerBuffer(call.in, tokens * 1440 * 2);
    call.refill();
    call.makeAndCheck(team);
  });
}

class GpuRmsNorms : public RmsNorms {};
WEFT_INSTANTIATE(GpuRmsNorms, kGpuProcesses);

// These sizes of team have kernels of their own.
TEST_P(GpuRmsNorms, OfModelsAreRightInAGraphWithALateRank) {
  for (const int ranks : {2, 4, 8}) {
    run(ranks, [](Rank& self) {
      // Ranks that blamed each other or themselves for the late one would fail after the time limit.
      constexpr std::chrono::milliseconds kLimit{500};
      Team team(self.bootstrap, {.device = self.device, .timeout = kLimit, .waitsForLateRanks = true});
      constexpr std::array<size_t, 5> kHidden{4096, 2880, 7168, 4096, 16384};
      std::deque<NormCall> calls;
      for (const size_t tokens : {17, 1, 3, 40, 100, 333}) {
        for (const DataType type : kNormTypes) {
          const size_t round = calls.size();
          calls.emplace_back(self, NormProblem{.tokens = tokens,
                                               .hidden = kHidden[round % (tokens > 100 ? 2 : 5)],
                                               .type = type,
                                               .fp8Scales = static_cast<Fp8Scales>(tokens > 100 ? 0 : round % 4),
                                               .isInPlace = round % 2 == 0});
        }
      }
      self.settle();
      const auto replay = gpu::capture(self.stream, [&] {
        for (const NormCall& call : calls) call.make(team);
      });
      for (const int late : {0, self.size - 1}) {
        for (const NormCall& call : calls) call.refill();
        self.settle();
        if (self.rank == late) std::this_thread::sleep_for(late == 0 ? 2 * kLimit : kLimit / 25);
        replay();
        self.settle();
        for (const NormCall& call : calls) call.expectRight();
      }
      self.settle();
    });
  }
}

TEST_P(RmsNorms, ThatDifferBetweenRanksShowBothAndPoisonEveryOutput) {
  withEachAlgorithm(2, [](Rank& self) {
    const NormProblem usual{.tokens = 4, .hidden = 16, .fp8Scales = Fp8Scales::PerGroup};
    const std::vector<std::pair<NormProblem, std::vector<std::string>>> cases{
        {{.tokens = 4, .hidden = 16, .fp8Scales = usual.fp8Scales, .eps = 0.5}, {"eps of 1e-05", "eps of 0.5"}},
        {{.tokens = 8, .hidden = 8, .fp8Scales = Fp8Scales::PerToken}, {"shape [4, 16]", "shape [8, 8]"}},
        {{.tokens = 5, .hidden = 7, .type = DataType::Float32},
         {"(shape [4, 16], BFloat16)", "(shape [5, 7], Float32)"}}};
    for (const auto& [other, words] : cases) {
      Team team(self.bootstrap, {self.device});
      const NormCall call(self, self.rank == 0 ? usual : other);
      const auto makeAndCheck = [&] {
        call.make(team);
        self.finish();
        team.check();
      };
      EXPECT_TRUE(failsWith(makeAndCheck, words));
      self.finish();
      const NormOutputs got = call.outputs();
      for (const Bytes& each : {got.norm, got.residual, got.quantized, got.scales}) {
        EXPECT_TRUE(sameBytes(each, Bytes(each.size(), '\xff')));
      }
      self.settle();
    }
  });
}

TEST_P(RmsNorms, ThatARankNeverMakesBlameIt) {
  withEachAlgorithm(3, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    const NormCall call(self, {.tokens = 24, .hidden = 64});
    self.settle();
    team.setTimeout(std::chrono::milliseconds(200));
    if (self.rank != 2) {
      const auto makeAndCheck = [&] {
        call.make(team);
        self.finish();
        team.check();
      };
      EXPECT_TRUE(failsWith(makeAndCheck, {"rank 2"}));
      self.finish();
      EXPECT_TRUE(sameBytes(call.outputs().residual, Bytes(size_t{24} * 64 * 2, '\xff')));
    }
    self.settle();
  });
}

TEST(CpuRmsNorms, KeepTheirArgumentsInABatchAndRejectBadOnes) {
  runRanks(kCpuThreads, 1, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    NormCall call(self, {});
    const RmsNorm sound = call.norm;
    const auto expectRejected = [&](const std::string& words, const std::function<void(RmsNorm&)>& spoil) {
      spoil(call.norm);
      EXPECT_FAILS(call.make(team), words);
      call.norm = sound;
    };
    expectRejected("hidden size must be from 1", [](RmsNorm& norm) { norm.hidden = 0; });
    expectRejected("not -1", [](RmsNorm& norm) { norm.eps = -1; });
    expectRejected("the weight is a null pointer", [](RmsNorm& norm) { norm.weight = nullptr; });
    expectRejected("the new residual overlaps the output", [&](RmsNorm& norm) { norm.residualOut = call.out; });
    expectRejected("the FP8 output is a null pointer", [](RmsNorm& norm) { norm.fp8Scales = Fp8Scales::Given; });
    EXPECT_FAILS(team.allReduceRmsNorm(call.in, call.out, 1, DataType::Int8, sound), "not Int8");
    EXPECT_FAILS(team.algorithmFor({.collective = Collective::AllReduceRmsNorm}), "needs an RmsNorm");

    team.batch([&] {
      call.make(team);
      call.norm.eps = 100;
    });
    call.expectRight();
  });
}

}  // namespace
}  // namespace weft::test
