#include "team/norm_call.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <span>

namespace weft::test {
namespace {

constexpr size_t kGuard = 16;
constexpr int kResidual = -1;
constexpr int kWeight = -2;

/// Rows repeat after so many, so that the slow way has time for large calls.
constexpr size_t kPeriod = 13;

void append(Bytes& to, const Bytes& more) { to.insert(to.end(), more.begin(), more.end()); }

/// Fills up `rows`, which has one period or all of them.
Bytes repeated(Bytes rows, size_t tokens) {
  if (tokens <= kPeriod) return rows;
  const Bytes period = rows;
  for (size_t token = kPeriod; token < tokens; token += kPeriod) append(rows, period);
  rows.resize(period.size() / kPeriod * tokens);
  return rows;
}

/// Row 1 has a NaN on rank 0, and row 2 an infinity.
Bytes rowsOf(const NormProblem& problem, int owner) {
  std::vector<double> values;
  for (size_t index = 0; index < std::min(problem.tokens, kPeriod); ++index) {
    const size_t token = (problem.firstToken + index) % kPeriod;
    std::minstd_rand random(100 * token + owner + 3);
    for (size_t at = 0; at < problem.hidden; ++at)
      values.push_back(std::ldexp(random() % 4001 - 2000.0, -static_cast<int>(8 + random() % 8)));
    if (owner == 0 && (token == 1 || token == 2)) values.back() = token == 1 ? NAN : INFINITY;
  }
  return repeated(floatsOf(values, problem.type), problem.tokens);
}

Bytes weightOf(const NormProblem& problem) { return rowsOf({1, problem.hidden, problem.type}, kWeight); }

std::vector<float> widened(const Bytes& bytes, DataType type) {
  const std::vector<double> values = valuesOfFloats(bytes, type);
  return {values.begin(), values.end()};
}

float sumOfSquares(const std::vector<float>& row) {
  std::vector<float> sums(std::bit_ceil(row.size()));
  std::ranges::transform(row, sums.begin(), [](float value) { return value * value; });
  for (; sums.size() > 1; sums.resize(sums.size() / 2)) {
    for (size_t at = 0; at < sums.size() / 2; ++at) sums[at] = sums[2 * at] + sums[2 * at + 1];
  }
  return sums.front();
}

void quantizeSlowly(const NormProblem& problem, size_t token, const std::vector<float>& row, NormOutputs& outputs) {
  const size_t group = problem.fp8Scales == Fp8Scales::PerGroup ? 128 : row.size();
  std::vector<double> scaled;
  for (size_t first = 0; first < row.size(); first += group) {
    const std::span part = std::span(row).subspan(first, std::min(group, row.size() - first));
    float largest = 0;
    for (const float value : part) largest = std::fmax(largest, std::fabs(value));
    float scale = std::max(largest / 448, 1.0F / (512 * 448));
    if (problem.fp8Scales == Fp8Scales::PerToken) std::memcpy(&outputs.scales[4 * token], &scale, 4);
    if (problem.fp8Scales == Fp8Scales::PerGroup) {
      const auto exponent = static_cast<int>(std::ceil(std::log2(double{std::max(largest / 448, 1e-10F)})));
      scale = std::ldexp(1.0F, exponent);
      outputs.scales[(first / 512 * ((problem.tokens + 3) / 4 * 4) + token) * 4 + first / 128 % 4] =
          static_cast<char>(exponent + 127);
    }
    for (const float value : part)
      scaled.push_back(problem.fp8Scales == Fp8Scales::Given ? value * (1 / 0.3F) : value / scale);
  }
  append(outputs.quantized, floatsOf(scaled, DataType::Float8E4M3));
}

Bytes firstScales(const NormProblem& problem, char fill) {
  if (problem.fp8Scales == Fp8Scales::Given) return bytesOf<float>({0.3F});
  return Bytes(RmsNorm{.hidden = problem.hidden, .fp8Scales = problem.fp8Scales}.scaleBytes(problem.tokens), fill);
}

NormOutputs normalizeSlowly(const Rank& self, const NormProblem& problem) {
  const DataType type = problem.type;
  const std::vector<float> weight = widened(weightOf(problem), type);
  NormOutputs outputs{.scales = firstScales(problem, 0)};
  for (size_t token = 0; token < std::min(problem.tokens, kPeriod); ++token) {
    const NormProblem row{
        .tokens = 1, .hidden = problem.hidden, .type = type, .firstToken = problem.firstToken + token};
    std::vector<Bytes> inputs(self.size);
    for (int rank = 0; rank < self.size; ++rank) inputs[rank] = rowsOf(row, rank);
    Bytes residual = reduceSlowly(inputs, type, ReduceOp::Sum, self.hosts);
    if (problem.hasResidual) residual = reduceSlowly({residual, rowsOf(row, kResidual)}, type, ReduceOp::Sum);
    append(outputs.residual, residual);

    const std::vector<float> r = widened(residual, type);
    const float factor = 1 / std::sqrt(sumOfSquares(r) / static_cast<float>(r.size()) + problem.eps);
    std::vector<double> y(r.size());
    for (size_t at = 0; at < r.size(); ++at) y[at] = r[at] * factor * (problem.weightBias + weight[at]);
    append(outputs.norm, floatsOf(y, type));
  }
  outputs.residual = repeated(outputs.residual, problem.tokens);
  outputs.norm = repeated(outputs.norm, problem.tokens);
  const size_t rowBytes = problem.hidden * sizeOf(type);
  for (size_t token = 0; problem.fp8Scales != Fp8Scales::None && token < problem.tokens; ++token) {
    quantizeSlowly(problem, token, widened(slice(outputs.norm, token * rowBytes, rowBytes), type), outputs);
  }
  return outputs;
}

}  // namespace

NormCall::NormCall(const Rank& self, const NormProblem& problem) : self_(self), problem_(problem) {
  const Bytes junk(problem.tokens * problem.hidden * sizeOf(problem.type), 7);
  in = add(rowsOf(problem, self.rank));
  out = problem.isInPlace ? in : add(junk);
  char* residual = problem.hasResidual ? add(rowsOf(problem, kResidual)) : nullptr;
  norm = {.hidden = problem.hidden,
          .weight = add(weightOf(problem)),
          .residual = residual,
          .residualOut = !problem.isInPlace    ? in
                         : problem.hasResidual ? residual
                                               : add(junk),
          .eps = problem.eps,
          .weightBias = problem.weightBias,
          .fp8Scales = problem.fp8Scales};
  if (problem.fp8Scales == Fp8Scales::None) return;
  norm.quantized = add(Bytes(problem.tokens * problem.hidden, 7));
  norm.scales = add(firstScales(problem, 7));
}

void NormCall::makeAndCheck(Team& team) const {
  self_.settle();
  make(team);
  self_.settle();
  expectRight();
  self_.settle();
}

void NormCall::refill() const {
  const auto write = [&](const void* array, const Bytes& content) {
    const Block& block = blocks_.at(array);
    block.write(patched(block.read(), kGuard + problem_.skew, content));
  };
  write(in, rowsOf(problem_, self_.rank));
  if (norm.residual != nullptr) write(norm.residual, rowsOf(problem_, kResidual));
}

void NormCall::expectRight() const {
  const NormOutputs got = outputs();
  const NormOutputs wanted = normalizeSlowly(self_, problem_);
  EXPECT_TRUE(sameBytes(got.residual, wanted.residual));
  EXPECT_TRUE(sameBytes(got.norm, wanted.norm));
  EXPECT_TRUE(sameBytes(got.quantized, wanted.quantized));
  EXPECT_TRUE(sameBytes(got.scales, wanted.scales));
}

char* NormCall::add(const Bytes& content) {
  const Block block = Block::forCalls(self_, content.size() + 2 * kGuard + problem_.skew);
  block.write(patched(Bytes(block.size(), 9), kGuard + problem_.skew, content));
  char* start = block.data() + kGuard + problem_.skew;
  blocks_.emplace(start, block);
  return start;
}

Bytes NormCall::read(const void* array) const {
  if (array == nullptr) return {};
  const Bytes all = blocks_.at(array).read();
  const Bytes content = slice(all, kGuard + problem_.skew, all.size() - 2 * kGuard - problem_.skew);
  EXPECT_TRUE(sameBytes(all, patched(Bytes(all.size(), 9), kGuard + problem_.skew, content)));
  return content;
}

}  // namespace weft::test
