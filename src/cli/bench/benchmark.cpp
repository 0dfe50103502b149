#include "cli/bench/benchmark.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>

namespace weft::cli {

namespace {

constexpr uint64_t kSmallBytes = 1024;

/// All ranks throw it together. NCCL does not promise right results from a protocol that is forced on it.
struct WrongVariant : std::exception {};

/// Short runs are noisy and cheap, so they are repeated until `budget` is spent. All times are in microseconds.
double medianRun(double budget, const std::function<double()>& run) {
  constexpr size_t kMostRuns = 7;
  std::vector<double> times;
  while (times.size() % 2 == 0 || (times.size() < kMostRuns && budget > 0)) budget -= times.emplace_back(run());
  return median(times);
}

int callsWithin(double budget, double each, int most) {
  return static_cast<int>(std::clamp<double>(budget / each, 1, most));
}

}  // namespace

Benchmark::Benchmark(const BenchOptions& options, Ranks& ranks, const Placement& placement)
    : options_(options), ranks_(ranks) {
  if (options.onGpu()) {
    std::unique_ptr<GpuHarness> gpu = makeGpuHarness(placement.device.id);
    gpu_ = gpu.get();
    harness_ = std::move(gpu);
  } else {
    harness_ = makeCpuHarness();
  }
  if (options.besideMatmul && ranks.rank() == 0) {
    matmul_ = std::make_unique<Matmul>(options.cublasLibrary, placement.device.id);
  }
  in_ = harness_->allocate(kSmallBytes);
  out_ = harness_->allocate(kSmallBytes);
  // Weft goes first, and so pays for whatever the two have in common.
  weftStart_ = timeStart(weft_, [&] { return makeWeft(options, ranks, placement.device); }, placement.sharers);
  if (!options.against.empty()) {
    peerStart_ = timeStart(peer_, [&] { return makePeer(options, ranks); }, placement.sharers);
    variants_ = makePeerVariants(options, ranks);
  }
  const uint64_t bytes = std::max<uint64_t>(options.byteCounts().back(), 2 << 20);
  in_ = allocate(bytes);
  out_ = allocate(bytes);
  ranks.largest(0);
}

StartCost Benchmark::timeStart(std::unique_ptr<Backend>& backend, const std::function<std::unique_ptr<Backend>()>& make,
                               int sharers) {
  ranks_.largest(0);
  const double freeBefore = gpu_ != nullptr ? gpu_->freeMiB() : 0;
  double microseconds = ranks_.time([&] { backend = make(); });
  microseconds += timeCalls(*backend, callOf(options_.usualWorkload(Collective::AllReduce), kSmallBytes), 1);
  StartCost cost{microseconds / 1e3, std::nullopt};
  if (gpu_ != nullptr) cost.gpuMiB = ranks_.largest((freeBefore - gpu_->freeMiB()) / sharers);
  return cost;
}

void* Benchmark::allocate(uint64_t bytes) {
  if (!options_.registered) return harness_->allocate(bytes);
  void* memory = peer_ ? peer_->allocate(bytes) : nullptr;
  if (memory == nullptr) return weft_->allocate(bytes);
  weft_->adopt(memory, bytes);
  return memory;
}

Call Benchmark::callOf(const Workload& workload, uint64_t bytes) const {
  // MPI has no other broadcast.
  const bool inPlace = workload.collective == Collective::Broadcast && gpu_ == nullptr && ranks_.rank() == kRoot;
  return {workload, ranks_.rank(), ranks_.size(), options_.countOf(workload, bytes), inPlace ? out_ : in_, out_};
}

uint64_t Benchmark::bytesOf(const Call& call) const {
  return call.count * sizeOf(call.type) * (hasParts(call.collective) ? call.ranks : 1);
}

Row Benchmark::measure(const Workload& workload, uint64_t bytes) {
  const Call call = callOf(workload, bytes);
  Row row{bytes, bytesOf(call), time(*weft_, call), std::nullopt, weft_->algorithmFor(call)};
  if (peer_) timePeer(call, row);
  return row;
}

void Benchmark::timePeer(const Call& call, Row& row) {
  Timing& best = row.peer.emplace(time(*peer_, call));
  for (const PeerVariant& variant : variants_) {
    try {
      // The margin is for noise, and for the launch and the wait that a single call includes.
      if (probe(*variant.backend, call) > 1.25 * best.call + 100) continue;
      const Timing timing = time(*variant.backend, call);
      if (timing.call < best.call) row.peerProtocol = variant.protocol;
      best = {std::min(best.call, timing.call), std::min(best.withoutGraph, timing.withoutGraph)};
    } catch (const WrongVariant&) {
      if (call.rank != 0) continue;
      static_cast<void>(std::fprintf(stderr, "weft: NCCL_PROTO=%s gave a wrong %s of %s, and does not count there\n",
                                     variant.protocol.c_str(), nameOf(call.collective), sizeText(row.bytes).c_str()));
    }
  }
}

double Benchmark::probe(Backend& backend, const Call& call) {
  timeCalls(backend, call, 1);  // The first call may open connections.
  return medianRun(3000, [&] { return timeCalls(backend, call, 1); });
}

SlowdownRow Benchmark::measureSlowdown(const Workload& workload, uint64_t bytes) {
  const Call call = callOf(workload, bytes);
  SlowdownRow row{bytes, timeSlowdown(*weft_, call), std::nullopt};
  if (peer_) row.peer = timeSlowdown(*peer_, call);
  return row;
}

Slowdown Benchmark::timeSlowdown(Backend& backend, const Call& call) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  constexpr double kLateness = 100'000;
  constexpr double kMostSlowdown = 5;  // Up to this, the products end before the late rank comes.
  constexpr int kRounds = 3;
  timeCalls(backend, call, 1);  // Opening connections would make the host wait for the late rank.
  const double one = ranks_.largest(matmul_ ? matmul_->time(2) : 0);
  const int products = callsWithin(kLateness / kMostSlowdown, one, 100);
  std::vector<double> alone;
  std::vector<double> factors;
  for (int round = 0; round < kRounds; ++round) {
    alone.push_back(ranks_.largest(matmul_ ? matmul_->time(products) : 0));
    if (matmul_) matmul_->check();
    double beside = 0;
    timeChecked(backend, call, [&] {
      if (!matmul_) std::this_thread::sleep_for(Microseconds(std::max(kLateness, kMostSlowdown * one)));
      backend.start(call, harness_->stream());
      if (!matmul_) return;
      std::this_thread::sleep_for(Microseconds(1000));  // The call takes its multiprocessors first.
      beside = matmul_->time(products);
    });
    if (matmul_) matmul_->check();
    factors.push_back(ranks_.largest(beside) / alone.back());
  }
  return {median(alone), median(factors)};
}

Timing Benchmark::time(Backend& backend, const Call& call) {
  timeCalls(backend, call, 1);  // The first call may open connections.
  if (call.collective == Collective::Barrier) checkBarrier(backend, call);
  const Timing timing = gpu_ != nullptr ? timeOnGpu(backend, call) : timeOnCpu(backend, call);
  ranks_.largest(0);  // A figure counts only once every rank has found its results right.
  return timing;
}

Timing Benchmark::timeOnCpu(Backend& backend, const Call& call) {
  constexpr double kShortestBatch = 5000;
  // The search for a batch's length is also the warm-up.
  int calls = 1;
  while (timeCalls(backend, call, calls) < kShortestBatch) calls *= 4;
  return {medianRun(150'000, [&] { return timeCalls(backend, call, calls); }) / calls, std::nullopt};
}

Timing Benchmark::timeOnGpu(Backend& backend, const Call& call) {
  constexpr int kCallsPerGraph = 20;
  constexpr int kReplays = 5;
  constexpr double kBudget = 10'000;
  const double one = timeCalls(backend, call, 1);
  const int calls = callsWithin(kBudget / 3, one, kReplays * kCallsPerGraph);
  const double withoutGraph = medianRun(kBudget / 3, [&] { return timeCalls(backend, call, calls); }) / calls;

  // A hundred of the slowest calls would take longer than all other sizes together.
  const bool isSlow = bytesOf(call) > 64 << 20 || one > 2000;
  const int captured = isSlow ? callsWithin(kBudget / 2, one, kCallsPerGraph) : kCallsPerGraph;
  const int replays = isSlow ? 2 : kReplays;
  const std::function<void()> replay = gpu_->capture([&] {
    for (int index = 0; index < captured; ++index) backend.start(call, harness_->stream());
  });
  // Instantiating may wait for running kernels, so no rank starts one before all are done.
  ranks_.time([&] { replay(), harness_->finish(); });
  const double withGraph = medianRun(kBudget, [&] {
    return timeChecked(backend, call, [&] {
      for (int index = 0; index < replays; ++index) replay();
    });
  });
  return {withGraph / (replays * captured), withoutGraph};
}

double Benchmark::timeCalls(Backend& backend, const Call& call, int count) {
  return timeChecked(backend, call, [&, stream = harness_->stream()] {
    for (int index = 0; index < count; ++index) backend.start(call, stream);
  });
}

double Benchmark::timeChecked(Backend& backend, const Call& call, const std::function<void()>& work) {
  const std::vector<Pattern> expected = call.output(++round_);
  // All bits set: NaN, or an integer that no result is.
  harness_->fill(call.out, Pattern::uniform(expected.size() * call.count, call.type, ~uint64_t{0}));
  harness_->fill(call.in, call.input(round_));
  harness_->finish();

  const double microseconds = ranks_.time([&] { work(), harness_->finish(); });

  backend.check();
  uint64_t wrong = 0;
  for (const Pattern& pattern : expected) wrong += harness_->countWrong(call.out, pattern);
  const bool isVariant =
      std::ranges::any_of(variants_, [&](const auto& each) { return each.backend.get() == &backend; });
  if (isVariant && ranks_.largest(static_cast<double>(wrong)) > 0) throw WrongVariant();
  if (wrong > 0) {
    const std::string algorithm = backend.algorithmFor(call);
    throwWrongResult(backend.name() + "'s " + options_.titleOf(call) + (algorithm.empty() ? "" : " by " + algorithm),
                     call.rank, bytesOf(call), wrong);
  }
  return microseconds;
}

void Benchmark::checkBarrier(Backend& backend, const Call& call) {
  constexpr std::chrono::milliseconds kDelay{5};
  for (const int late : {0, call.ranks - 1}) {
    // The delay begins after every rank has read its clock.
    const auto begun = std::chrono::steady_clock::now();
    ranks_.largest(0);
    if (call.rank == late) std::this_thread::sleep_for(kDelay);
    backend.start(call, harness_->stream());
    harness_->finish();
    if (std::chrono::steady_clock::now() - begun < kDelay) {
      throw Error(backend.name() + "'s barrier let rank " + std::to_string(call.rank) + " pass before rank " +
                      std::to_string(late) + " had come",
                  ErrorCode::InternalError);
    }
  }
}

std::optional<HostCost> Benchmark::measureHostCost(const Workload& workload) {
  if (gpu_ == nullptr) return std::nullopt;
  constexpr int kCalls = 200;  // Few enough that the launch queue never fills.
  const Call call = callOf(workload, kSmallBytes);
  const auto enqueue = [&](const std::function<void()>& start) {
    const double total = ranks_.time([&] {
      for (int index = 0; index < kCalls; ++index) start();
    });
    harness_->finish();
    return total / kCalls;
  };
  std::vector<double> calls;
  std::vector<double> launches;
  timeChecked(*weft_, call, [&, stream = harness_->stream()] {
    for (int repeat = 0; repeat < 15; ++repeat) {
      launches.push_back(enqueue([&] { gpu_->launchEmptyKernel(); }));
      calls.push_back(enqueue([&] { weft_->start(call, stream); }));
    }
  });
  ranks_.largest(0);
  return HostCost{median(calls), median(launches)};
}

}  // namespace weft::cli
