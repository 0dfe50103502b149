#include "cli/bench/expert_benchmark.hpp"

#include <algorithm>

namespace weft::cli {

ExpertBenchmark::ExpertBenchmark(const ExpertBenchOptions& options, Ranks& ranks, const Placement& placement)
    : options_(options),
      ranks_(ranks),
      timer_(ranks, placement.device),
      weft_(makeWeft(options.bench, ranks, placement.device)),
      values_{.rank = ranks.rank(), .ranks = ranks.size(), .hidden = options.hidden, .round = 0} {
  peer_ = makePeerWithVariants(options.bench, ranks);
  ranks.largest(0);  // Allocating may wait for the kernels of other ranks in this process.
  const size_t tokens = std::ranges::max(options.tokenCounts());
  indices_ = harness_.allocate(tokens * options.choices * sizeof(int64_t));
  in_ = harness_.allocate(tokens * options.rowBytes());
  received_ = harness_.allocate(ranks.size() * tokens * options.rowBytes());
  handle_ = harness_.allocate(ExpertHandle::bytesFor(routingOf(tokens), ranks.size() * tokens));
  out_ = harness_.allocate(tokens * options.rowBytes());
  outOnHost_.resize(tokens * options.hidden);
  ranks.largest(0);
}

ExpertRow ExpertBenchmark::measure(Popularity popularity, size_t tokens) {
  const TokenRouting routing(options_, popularity, tokens, ranks_.rank());
  harness_.copy(indices_, routing.indices.data(), routing.indices.size() * sizeof(int64_t));
  ExpertRow row{.routing = popularity,
                .tokens = tokens,
                .inPlace = measureLayout(ExpertLayout::InPlace, routing.copies),
                .packed = measureLayout(ExpertLayout::ByToken, routing.copies),
                .gather = timer_.time(gatherAndScatter(*weft_, tokens)),
                .peerGather = std::nullopt};
  if (peer_.backend) {
    row.peerGather = timer_.timePeer(peer_, [&](Backend& backend) { return gatherAndScatter(backend, tokens); });
  }
  return row;
}

LayoutCost ExpertBenchmark::measureLayout(ExpertLayout layout, const std::vector<int>& copies) {
  const bool isInPlace = layout == ExpertLayout::InPlace;
  ranks_.largest(0);
  ExpertBuffer buffer(*weft_->team(), {.tokens = copies.size(),
                                       .rowBytes = options_.rowBytes(),
                                       .choices = options_.choices,
                                       .experts = options_.experts,
                                       .openCalls = isInPlace ? 1 : options_.openCalls,
                                       .servesInPlace = isInPlace});
  const LayoutCost cost{timer_.time(dispatchAndCombine(buffer, layout, copies)), buffer.bytes()};
  buffer = {};
  ranks_.largest(0);  // Freeing waits for running kernels, so no rank starts one before all are done.
  return cost;
}

TimedCall ExpertBenchmark::dispatchAndCombine(ExpertBuffer& buffer, ExpertLayout layout,
                                              const std::vector<int>& copies) {
  const size_t tokens = copies.size();
  const bool isInPlace = layout == ExpertLayout::InPlace;
  const DispatchInput input{.routing = routingOf(tokens),
                            .rows = in_,
                            .hidden = options_.hidden,
                            .type = ExpertBenchOptions::kType,
                            .layout = layout};
  const DispatchOutput output{
      .rows = isInPlace ? nullptr : received_, .capacity = ranks_.size() * tokens, .handle = handle_};
  const auto start = [this, &buffer, input, output, stream = harness_.stream()](int count) {
    for (int index = 0; index < count; ++index) {
      const ExpertHandle handle = buffer.dispatch(input, output, stream);
      buffer.combine({.handle = handle, .rows = output.rows, .hidden = input.hidden, .type = input.type},
                     {.rows = out_}, stream);
    }
  };
  // Each token has a factor of its own, which no `Pattern` can express.
  const auto countWrong = [this, &buffer, &copies] {
    buffer.check();
    harness_.copy(outOnHost_.data(), out_, copies.size() * options_.rowBytes());
    return values_.countWrong(outOnHost_.data(), copies);
  };
  return {.name = [=] { return std::string("Weft's dispatch and combine ") + (isInPlace ? "in place" : "by token"); },
          .bytes = tokens * options_.rowBytes(),
          .fill = [this, tokens] { fillTokens(tokens); },
          .start = start,
          .countWrong = countWrong};
}

TimedCall ExpertBenchmark::gatherAndScatter(Backend& backend, size_t tokens) {
  const auto callOf = [&](Collective collective, void* in, void* out) {
    const Workload workload{collective, ExpertBenchOptions::kType, Operation::Sum};
    return Call{workload, ranks_.rank(), ranks_.size(), tokens * options_.hidden, in, out};
  };
  const Call gather = callOf(Collective::AllGather, in_, received_);
  const Call scatter = callOf(Collective::ReduceScatter, received_, out_);
  const auto start = [&backend, gather, scatter, stream = harness_.stream()](int count) {
    for (int index = 0; index < count; ++index) {
      backend.start(gather, stream);
      backend.start(scatter, stream);
    }
  };
  const auto countWrong = [this, &backend, tokens] {
    backend.check();
    return harness_.countWrong(out_, values_.pattern(tokens, ranks_.size()));
  };
  return {.name = [&backend] { return backend.name() + "'s all-gather and reduce-scatter"; },
          .bytes = tokens * options_.rowBytes(),
          .fill = [this, tokens] { fillTokens(tokens); },
          .start = start,
          .countWrong = countWrong};
}

void ExpertBenchmark::fillTokens(size_t tokens) {
  ++values_.round;
  harness_.fill(in_, values_.pattern(tokens));
  harness_.fill(out_, Pattern::uniform(tokens * options_.hidden, ExpertBenchOptions::kType, ~uint64_t{0}));  // NaN
}

}  // namespace weft::cli
