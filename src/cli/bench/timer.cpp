#include "cli/bench/timer.hpp"

#include <algorithm>
#include <cstdio>

namespace weft::cli {

namespace {

/// All ranks throw it together. NCCL does not promise right results from a protocol that is forced on it.
struct WrongVariant : std::exception {};

/// Short runs are noisy and cheap, so they are repeated until `budget` is spent. All times are in microseconds.
double medianRun(double budget, const std::function<double()>& run) {
  constexpr size_t kMostRuns = 7;
  std::vector<double> times;
  while (times.size() % 2 == 0 || (times.size() < kMostRuns && budget > 0)) budget -= times.emplace_back(run());
  return median(times);
}

}  // namespace

int callsWithin(double budget, double each, int most) {
  return static_cast<int>(std::clamp<double>(budget / each, 1, most));
}

Timer::Timer(Ranks& ranks, Device device) : ranks_(ranks) {
  if (device.type == DeviceType::GPU) {
    std::unique_ptr<GpuHarness> gpu = makeGpuHarness(device.id);
    gpu_ = gpu.get();
    harness_ = std::move(gpu);
  } else {
    harness_ = makeCpuHarness();
  }
}

Timing Timer::time(const TimedCall& call) {
  timeCalls(call, 1);  // The first call may open connections.
  if (call.checkOnce) call.checkOnce();
  const Timing timing = gpu_ != nullptr ? timeOnGpu(call) : timeOnCpu(call);
  ranks_.largest(0);  // A figure counts only once every rank has found its results right.
  return timing;
}

PeerTiming Timer::timePeer(const Peer& peer, const std::function<TimedCall(Backend&)>& callOn) {
  PeerTiming result{time(callOn(*peer.backend)), ""};
  Timing& best = result.best;
  for (const PeerVariant& variant : peer.variants) {
    TimedCall call = callOn(*variant.backend);
    call.isVariant = true;
    try {
      // The margin is for noise, and for the launch and the wait that a single call includes.
      if (probe(call) > 1.25 * best.call + 100) continue;
      const Timing timing = time(call);
      if (timing.call < best.call) result.protocol = variant.protocol;
      best = {std::min(best.call, timing.call), std::min(best.withoutGraph, timing.withoutGraph)};
    } catch (const WrongVariant&) {
      if (ranks_.rank() != 0) continue;
      static_cast<void>(std::fprintf(stderr, "weft: with NCCL_PROTO=%s, %s of %s was wrong, and does not count\n",
                                     variant.protocol.c_str(), call.name().c_str(), sizeText(call.bytes).c_str()));
    }
  }
  return result;
}

double Timer::probe(const TimedCall& call) {
  timeCalls(call, 1);  // The first call may open connections.
  return medianRun(3000, [&] { return timeCalls(call, 1); });
}

Timing Timer::timeOnCpu(const TimedCall& call) {
  constexpr double kShortestBatch = 5000;
  // The search for a batch's length is also the warm-up.
  int calls = 1;
  while (timeCalls(call, calls) < kShortestBatch) calls *= 4;
  return {medianRun(150'000, [&] { return timeCalls(call, calls); }) / calls, std::nullopt};
}

Timing Timer::timeOnGpu(const TimedCall& call) {
  constexpr int kCallsPerGraph = 20;
  constexpr int kReplays = 5;
  constexpr double kBudget = 10'000;
  const double one = timeCalls(call, 1);
  const int calls = callsWithin(kBudget / 3, one, kReplays * kCallsPerGraph);
  const double withoutGraph = medianRun(kBudget / 3, [&] { return timeCalls(call, calls); }) / calls;

  // A hundred of the slowest calls would take longer than all other sizes together.
  const bool isSlow = call.bytes > 64 << 20 || one > 2000;
  const int captured = isSlow ? callsWithin(kBudget / 2, one, kCallsPerGraph) : kCallsPerGraph;
  const int replays = isSlow ? 2 : kReplays;
  const std::function<void()> replay = gpu_->capture([&] { call.start(captured); });
  // Instantiating may wait for running kernels, so no rank starts one before all are done.
  ranks_.time([&] { replay(), harness_->finish(); });
  const double withGraph = medianRun(kBudget, [&] {
    return timeChecked(call, [&] {
      for (int index = 0; index < replays; ++index) replay();
    });
  });
  return {withGraph / (replays * captured), withoutGraph};
}

double Timer::timeCalls(const TimedCall& call, int count) {
  return timeChecked(call, [&] { call.start(count); });
}

double Timer::timeChecked(const TimedCall& call, const std::function<void()>& work) {
  call.fill();
  harness_->finish();

  const double microseconds = ranks_.time([&] { work(), harness_->finish(); });

  const uint64_t wrong = call.countWrong();
  if (call.isVariant && ranks_.largest(static_cast<double>(wrong)) > 0) throw WrongVariant();
  if (wrong > 0) throwWrongResult(call.name(), ranks_.rank(), call.bytes, wrong);
  return microseconds;
}

}  // namespace weft::cli
