#include "team/norm_call.hpp"

namespace weft::test {
namespace {

class RmsNorms : public LayoutTest {
 protected:
  static void withEachAlgorithm(int ranks, const std::function<void(Rank&)>& body) {
    for (const char* algorithm : {"one-shot", "two-step"}) {
      if (GetParam().mode == Mode::Hosts && algorithm == std::string("one-shot")) continue;
      SCOPED_TRACE(algorithm);
      Environment environment;
      environment.set("WEFT_ALGORITHM", algorithm);
      run(ranks, body);
    }
  }
};
WEFT_INSTANTIATE(RmsNorms, kCpuThreads, kCpuHosts, kGpuProcesses, kGpuHosts);

TEST_P(RmsNorms, HaveTheBitsOfTheSlowWayForAnyShapeAndInAnyBatch) {
  withEachAlgorithm(3, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    constexpr std::array<size_t, 7> kHidden{1, 6, 128, 515, 1024, 2050, 5124};
    constexpr std::array kTypes{DataType::Float16, DataType::BFloat16, DataType::Float32};
    for (size_t round = 0; round < 14; ++round) {
      SCOPED_TRACE(round);
      const size_t hidden = kHidden[round % kHidden.size()];
      const NormCall call(self, {.tokens = round == 7      ? 0
                                           : hidden > 1000 ? 1 + round / 7
                                                           : 5 + round,
                                 .hidden = hidden,
                                 .type = kTypes[round % 3],
                                 .fp8Scales = static_cast<Fp8Scales>(round % 4),
                                 .weightBias = static_cast<float>(round % 2),
                                 .hasResidual = round % 5 != 4,
                                 .isInPlace = round % 6 < 4,
                                 .skew = round % 5 == 3 ? 1U : 0U,
                                 .firstToken = round % 2 * 3});
      call.make(team);
      self.settle();
      call.expectRight();
      self.settle();
    }
  });
}

// The first takes several rounds of a GPU's block, and the second several kernels.
LABELLED_TEST_P(RmsNorms, TakeVeryLongRowsAndVeryManyShortOnes, "slow") {
  withEachAlgorithm(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device});
    for (const NormProblem& problem :
         {NormProblem{1, 100'001, DataType::Float32, Fp8Scales::PerToken}, NormProblem{66'000, 1, DataType::Float32}}) {
      const NormCall call(self, problem);
      call.make(team);
      self.settle();
      call.expectRight();
      self.settle();
    }
  });
}

TEST_P(RmsNorms, ThatDifferBetweenRanksShowBothAndPoisonEveryOutput) {
  withEachAlgorithm(2, [](Rank& self) {
    const NormProblem usual{.tokens = 4, .hidden = 6, .fp8Scales = Fp8Scales::PerGroup};
    const std::vector<std::pair<NormProblem, std::vector<std::string>>> cases{
        {{.tokens = 4, .hidden = 6, .fp8Scales = usual.fp8Scales, .eps = 0.5}, {"eps of 1e-05", "eps of 0.5"}},
        {{.tokens = 6, .hidden = 4, .fp8Scales = Fp8Scales::PerToken}, {"hidden size of 6", "hidden size of 4"}},
        {{.tokens = 5, .hidden = 6}, {"allReduceRmsNorm(count 24, BFloat16)", "count 30"}}};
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

    team.batch([&] {
      call.make(team);
      call.norm.eps = 100;
    });
    call.expectRight();
  });
}

}  // namespace
}  // namespace weft::test
