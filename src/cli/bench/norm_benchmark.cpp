#include "cli/bench/norm_benchmark.hpp"

#include <algorithm>
#include <cmath>
#include <weft/device/team/formats.hpp>

namespace weft::cli {

namespace {

constexpr DataType kNormType = NormBenchOptions::kType;

float valueOfBFloat16(uint64_t bits) { return detail::BFloat16::widen(static_cast<uint16_t>(bits)); }

template <class ValueAt>
Pattern patternOf(size_t count, ValueAt valueAt) {
  Pattern pattern = Pattern::uniform(count, kNormType, 0);
  for (size_t i = 0; i < Pattern::kPeriod; ++i) pattern.bits[i] = bitsOf(static_cast<double>(valueAt(i)), kNormType);
  return pattern;
}

}  // namespace

NormBenchmark::NormBenchmark(const NormBenchOptions& options, Ranks& ranks, const Placement& placement)
    : options_(options),
      ranks_(ranks),
      timer_(ranks, placement.device),
      weft_(makeWeft(options.bench, ranks, placement.device)),
      weight_(patternOf(options.hidden, [](size_t i) { return 0.5 + static_cast<double>(i) / 64; })) {
  if (!options.bench.against.empty()) {
    peer_ = makePeer(options.bench, ranks);
    variants_ = makePeerVariants(options.bench, ranks);
  }
  ranks.largest(0);  // Allocating may wait for the kernels of other ranks in this process.
  const size_t bytes = std::ranges::max(options.tokens) * options.rowBytes();
  in_ = harness_.allocate(bytes);
  out_ = harness_.allocate(bytes);
  residual_ = harness_.allocate(bytes);
  void* weight = harness_.allocate(options.rowBytes());
  harness_.fill(weight, weight_);
  norm_ = {.hidden = options.hidden, .weight = weight, .residual = residual_, .residualOut = harness_.allocate(bytes)};
  outOnHost_.resize(bytes / sizeOf(kNormType));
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
  if (peer_) row.peer = timer_.timePeer(*peer_, variants_, [&](Backend& each) { return separateOn(each, tokens); });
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
  const auto countWrong = [this, &backend, tokens] {
    backend.check();
    return harness_.countWrong(norm_.residualOut, newResidual_) + countWrongNorms(tokens);
  };
  return {.name = [&backend, what] { return backend.name() + "'s " + what; },
          .bytes = tokens * options_.rowBytes(),
          .fill = [this, tokens] { fill(tokens); },
          .start = repeat,
          .countWrong = countWrong};
}

TimedCall NormBenchmark::separateOn(Backend& backend, size_t tokens) {
  return timed(backend, "all-reduce before a norm", tokens, [this, &backend, tokens, sum = sumOf(tokens)] {
    backend.start(sum, harness_.stream());
    harness_.start({.rows = out_, .tokens = tokens, .norm = norm_});
  });
}

void NormBenchmark::fill(size_t tokens) {
  const Call sum = sumOf(tokens);
  const Pattern sums = sum.output(++round_).front();
  const auto residualAt = [&](size_t i) { return static_cast<float>((i + round_) % 7); };
  newResidual_ = patternOf(sum.count, [&](size_t i) { return valueOfBFloat16(sums.bits[i]) + residualAt(i); });
  harness_.fill(in_, sum.input(round_));
  harness_.fill(residual_, patternOf(sum.count, residualAt));
  for (void* output : {out_, norm_.residualOut}) {
    harness_.fill(output, Pattern::uniform(sum.count, kNormType, ~uint64_t{0}));  // NaN
  }
}

/// Each row has a factor of its own, which no `Pattern` can express. Either neighbour of the exact result is right.
uint64_t NormBenchmark::countWrongNorms(size_t tokens) {
  constexpr size_t kPeriod = Pattern::kPeriod;
  const size_t hidden = options_.hidden;
  harness_.copy(outOnHost_.data(), out_, tokens * options_.rowBytes());
  uint64_t wrong = 0;
  std::vector<uint16_t> lower(hidden);
  for (size_t first = 0; first < std::min(tokens, kPeriod); ++first) {
    const auto valueAt = [&](size_t i) {
      return double{valueOfBFloat16(newResidual_.bits[(first * hidden + i) % kPeriod])};
    };
    double squares = 0;
    for (size_t i = 0; i < hidden; ++i) squares += valueAt(i) * valueAt(i);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(hidden) + norm_.eps);
    const Pattern row =
        patternOf(hidden, [&](size_t i) { return valueAt(i) * factor * valueOfBFloat16(weight_.bits[i]); });
    for (size_t i = 0; i < hidden; ++i) lower[i] = static_cast<uint16_t>(row.bits[i % kPeriod]);
    for (size_t token = first; token < tokens; token += kPeriod) {
      const uint16_t* found = &outOnHost_[token * hidden];
      for (size_t i = 0; i < hidden; ++i) wrong += static_cast<uint16_t>(found[i] - lower[i]) > 1 ? 1 : 0;
    }
  }
  return wrong;
}

}  // namespace weft::cli
