#include <cfenv>
#include <weft/device/team/cpu_math.hpp>

#include "support/oracle.hpp"

namespace weft::test {
namespace {

using detail::VectorSet;

Bytes reduceWith(VectorSet vectors, const std::vector<Bytes>& inputs, DataType type, ReduceOp op) {
  std::vector<const char*> sources(inputs.size());
  for (size_t rank = 0; rank < inputs.size(); ++rank) sources[rank] = inputs[rank].data();
  Bytes result(inputs[0].size());
  char* target = result.data();
  const auto ranks = static_cast<int>(inputs.size());
  const detail::Rule rule = detail::Rule::of(type, op, {.ranks = ranks}, ranks);
  findCpuReduce(type, rule.combine, vectors)(sources.data(), sources.size(), &target, 1, result.size(), rule);
  return result;
}

void expectEverySetToAgree(const std::vector<Bytes>& inputs, DataType type) {
  std::vector<ReduceOp> ops = allOps();
  if (type <= DataType::UInt64) ops.insert(ops.end(), {ReduceOp::And, ReduceOp::Or, ReduceOp::Xor});
  for (const ReduceOp op : ops) {
    const Bytes expected = reduceSlowly(inputs, type, op);
    for (int set = 0; set <= static_cast<int>(detail::widestVectorSet()); ++set) {
      EXPECT_TRUE(sameBytes(reduceWith(static_cast<VectorSet>(set), inputs, type, op), expected))
          << type << " " << op << " of " << inputs.size() << " ranks, vector set " << set;
    }
  }
}

TEST(CpuMath, MatchesTheOracleWithEverySetOfInstructions) {
  for (const DataType type : allTypes()) {
    for (const size_t ranks : {1, 2, 3, 16}) {
      std::vector<Bytes> inputs(ranks);
      for (size_t rank = 0; rank < ranks; ++rank) inputs[rank] = sampleInput(1021, type, rank);
      expectEverySetToAgree(inputs, type);
    }
  }
}

TEST(CpuMath, MatchesItOnEveryValueOfTheNarrowTypes) {
  std::vector<uint16_t> halves(1 << 16);
  Bytes low(halves.size());
  Bytes high(halves.size());
  for (size_t i = 0; i < halves.size(); ++i) {
    halves[i] = static_cast<uint16_t>(i);
    low[i] = static_cast<char>(i);
    high[i] = static_cast<char>(i >> 8U);
  }
  for (const DataType type : {DataType::Float8E4M3, DataType::Float8E5M2}) expectEverySetToAgree({low, high}, type);
  for (const DataType type : {DataType::Float16, DataType::BFloat16}) {
    expectEverySetToAgree({bytesOf(halves), noise(2 * halves.size(), 1)}, type);
  }
}

TEST(CpuMath, GivesKnownAnswers) {
  const auto sum = [](DataType type, const auto& a, const auto& b) {
    return reduceWith(detail::widestVectorSet(), {bytesOf(a), bytesOf(b)}, type, ReduceOp::Sum);
  };
  using Halves = std::vector<uint16_t>;
  using Octets = std::vector<uint8_t>;
  // 2048 + 1 and 2050 + 1 are ties; 65504 + 16 overflows; infinity - infinity is NaN.
  EXPECT_EQ(sum(DataType::Float16, Halves{0x6800, 0x6801, 0x7bff, 0x7c00}, Halves{0x3c00, 0x3c00, 0x4c00, 0xfc00}),
            bytesOf(Halves{0x6800, 0x6802, 0x7c00, 0x7fff}));
  // 448 + 448 saturates, as does its negative; 1 + 1 is 2.
  EXPECT_EQ(sum(DataType::Float8E4M3, Octets{0x7e, 0xfe, 0x38}, Octets{0x7e, 0xfe, 0x38}),
            bytesOf(Octets{0x7e, 0xfe, 0x40}));
  EXPECT_EQ(sum(DataType::Int8, Octets{0x7f}, Octets{1}), bytesOf(Octets{0x80}));
}

TEST(CpuMath, IgnoresTheProgramsRoundingMode) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    Team team(self.bootstrap, {DeviceType::CPU});
    const std::vector<Bytes> inputs{sampleInput(999, DataType::Float32, 0), sampleInput(999, DataType::Float32, 1)};
    const Bytes expected = reduceSlowly(inputs, DataType::Float32, ReduceOp::Sum);
    Bytes result(expected.size());
    std::fesetround(FE_UPWARD);
    team.allReduce(inputs[self.rank].data(), result.data(), 999, DataType::Float32);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    EXPECT_TRUE(sameBytes(result, expected));
  });
}

}  // namespace
}  // namespace weft::test
