#include "cli/bench/norm_benchmark.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <weft/device/team/formats.hpp>

namespace weft::cli {

namespace {

constexpr DataType kNormType = NormBenchOptions::kType;

float valueOfBFloat16(uint64_t bits) { return detail::BFloat16::widen(static_cast<uint16_t>(bits)); }

/// Neighbouring rows differ in size, so that a row with another's factor is wrong.
float residualAt(size_t token, size_t i) { return static_cast<float>(i % 7 * (1 + token % Pattern::kPeriod % 4)); }

Pattern weightsOf(size_t hidden) {
  Pattern pattern = Pattern::uniform(hidden, kNormType, 0);
  for (size_t i = 0; i < Pattern::kPeriod; ++i) pattern.bits[i] = bitsOf(0.5 + static_cast<double>(i) / 64, kNormType);
  return pattern;
}

}  // namespace

NormBenchmark::NormBenchmark(const NormBenchOptions& options, Ranks& ranks, const Placement& placement)
    : options_(options),
      ranks_(ranks),
      timer_(ranks, placement.device),
      weft_(makeWeft(options.bench, ranks, placement.device)),
      weight_(weightsOf(options.hidden)) {
  peer_ = makePeerWithVariants(options.bench, ranks);
  ranks.largest(0);  // Allocating may wait for the kernels of other ranks in this process.
  const size_t bytes = std::ranges::max(options.tokens) * options.rowBytes();
  in_ = harness_.allocate(bytes);
  out_ = harness_.allocate(bytes);
  void* residual = harness_.allocate(bytes);
  void* weight = harness_.allocate(options.rowBytes());
  harness_.fill(weight, weight_);
  norm_ = {.hidden = options.hidden,
           .weight = weight,
           .residual = residual,
           .residualOut = harness_.allocate(bytes),
           .eps = 1};
  onHost_.resize(bytes / sizeOf(kNormType));
  for (size_t at = 0; at < onHost_.size(); ++at) {
    onHost_[at] = detail::BFloat16::narrow(residualAt(at / options.hidden, at % options.hidden));
  }
  harness_.copy(residual, onHost_.data(), bytes);
  ranks.largest(0);
}

NormRow NormBenchmark::measure(size_t tokens) {
  Team& team = *weft_->team();
  const TeamCall call{.collective = weft::Collective::AllReduceRmsNorm,
                      .in = in_,
                      .out = out_,
                      .count = tokens * options_.hidden,
                      .type = kNormType,
                      .stream = harness_.stream(),
                      .arguments = &norm_};
  const auto start = [&] { team.allReduceRmsNorm(in_, out_, tokens, kNormType, norm_, call.stream); };
  NormRow row{.tokens = tokens,
              .algorithm = team.algorithmFor(call),
              .fused = timer_.time(timed(*weft_, "fused all-reduce and norm", tokens, start)),
              .separate = timer_.time(separateOn(*weft_, tokens)),
              .peer = std::nullopt};
  if (peer_.backend) row.peer = timer_.timePeer(peer_, [&](Backend& each) { return separateOn(each, tokens); });
  return row;
}

Call NormBenchmark::sumOf(size_t tokens) const {
  const Workload workload{Collective::AllReduce, kNormType, Operation::Sum};
  return {workload, ranks_.rank(), ranks_.size(), tokens * options_.hidden, in_, out_};
}

TimedCall NormBenchmark::timed(Backend& backend, const char* what, size_t tokens, const std::function<void()>& start) {
  const auto repeat = [start](int count) {
    for (int index = 0; index < count; ++index) start();
  };
  const auto check = [this, &backend, tokens] {
    backend.check();
    return countWrong(tokens);
  };
  return {.name = [&backend, what] { return backend.name() + "'s " + what; },
          .bytes = tokens * options_.rowBytes(),
          .fill = [this, tokens] { fill(tokens); },
          .start = repeat,
          .countWrong = check};
}

TimedCall NormBenchmark::separateOn(Backend& backend, size_t tokens) {
  return timed(backend, "all-reduce before a norm", tokens, [this, &backend, tokens, sum = sumOf(tokens)] {
    backend.start(sum, harness_.stream());
    harness_.start({.rows = out_, .tokens = tokens, .norm = norm_});
  });
}

void NormBenchmark::fill(size_t tokens) {
  const Call sum = sumOf(tokens);
  harness_.fill(in_, sum.input(++round_));
  for (void* output : {out_, norm_.residualOut}) {
    harness_.fill(output, Pattern::uniform(sum.count, kNormType, ~uint64_t{0}));  // NaN
  }
}

/// Rows repeat with the period of a `Pattern`. Either neighbour of the exact norm is right.
uint64_t NormBenchmark::countWrong(size_t tokens) {
  constexpr size_t kPeriod = Pattern::kPeriod;
  const size_t hidden = options_.hidden;
  const Pattern sums = sumOf(tokens).output(round_).front();
  std::vector<float> exact(hidden);
  uint64_t wrong = 0;
  for (const bool isNorm : {false, true}) {
    harness_.copy(onHost_.data(), isNorm ? out_ : norm_.residualOut, tokens * options_.rowBytes());
    for (size_t first = 0; first < std::min(tokens, kPeriod); ++first) {
      double squares = 0;
      for (size_t i = 0; i < hidden; ++i) {
        exact[i] = valueOfBFloat16(sums.bits[(first * hidden + i) % kPeriod]) + residualAt(first, i);
        squares += double{exact[i]} * exact[i];
      }
      const auto factor = static_cast<float>(1 / std::sqrt(squares / static_cast<double>(hidden) + norm_.eps));
      for (size_t i = 0; isNorm && i < hidden; ++i) exact[i] *= factor * valueOfBFloat16(weight_.bits[i % kPeriod]);
      for (size_t token = first; token < tokens; token += kPeriod) {
        const uint16_t* found = &onHost_[token * hidden];
        for (size_t i = 0; i < hidden; ++i) {
          wrong += found[i] - (std::bit_cast<uint32_t>(exact[i]) >> 16U) > (isNorm ? 1U : 0U) ? 1 : 0;
        }
      }
    }
  }
  return wrong;
}

}  // namespace weft::cli
