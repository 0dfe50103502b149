#include "cli/bench/contest.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

namespace weft::cli {

namespace {

constexpr uint64_t kSmallBytes = 1024;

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

Contest::Contest(const BenchOptions& options, Ranks& ranks, const Placement& placement)
    : options_(options), ranks_(ranks) {
  if (options.onGpu()) {
    std::unique_ptr<GpuRig> gpu = makeGpuRig(placement.device.id);
    gpu_ = gpu.get();
    rig_ = std::move(gpu);
  } else {
    rig_ = makeCpuRig();
  }
  in_ = rig_->allocate(kSmallBytes);
  out_ = rig_->allocate(kSmallBytes);
  // Weft goes first, and so pays for whatever the two have in common.
  weftStart_ = timeStart(weft_, [&] { return makeWeft(options, ranks, placement.device); }, placement.sharers);
  if (!options.against.empty()) {
    peerStart_ = timeStart(peer_, [&] { return makePeer(options, ranks); }, placement.sharers);
  }
  const uint64_t bytes = std::max<uint64_t>(options.byteCounts().back(), 2 << 20);
  in_ = allocate(bytes);
  out_ = allocate(bytes);
  ranks.largest(0);
}

StartCost Contest::timeStart(std::unique_ptr<Contender>& contender,
                             const std::function<std::unique_ptr<Contender>()>& make, int sharers) {
  ranks_.largest(0);
  const double freeBefore = gpu_ != nullptr ? gpu_->freeMiB() : 0;
  double microseconds = ranks_.time([&] { contender = make(); });
  microseconds += timeCalls(*contender, callOf(Collective::AllReduce, kSmallBytes), 1);
  StartCost cost{microseconds / 1e3, std::nullopt};
  if (gpu_ != nullptr) cost.gpuMiB = ranks_.largest((freeBefore - gpu_->freeMiB()) / sharers);
  return cost;
}

void* Contest::allocate(uint64_t bytes) {
  if (!options_.registered) return rig_->allocate(bytes);
  void* memory = peer_ ? peer_->allocate(bytes) : nullptr;
  if (memory == nullptr) return weft_->allocate(bytes);
  weft_->adopt(memory, bytes);
  return memory;
}

Call Contest::callOf(Collective collective, uint64_t bytes) const {
  // MPI has no other broadcast.
  const bool inPlace = collective == Collective::Broadcast && gpu_ == nullptr && ranks_.rank() == kRoot;
  return {collective, ranks_.rank(), ranks_.size(), options_.countOf(collective, bytes), inPlace ? out_ : in_, out_};
}

uint64_t Contest::bytesOf(const Call& call) const {
  return call.count * options_.elementBytes() * (hasParts(call.collective) ? call.ranks : 1);
}

Row Contest::measure(Collective collective, uint64_t bytes) {
  const Call call = callOf(collective, bytes);
  Row row{bytes, bytesOf(call), time(*weft_, call), std::nullopt, weft_->algorithmFor(call)};
  if (peer_) row.peer = time(*peer_, call);
  return row;
}

Timing Contest::time(Contender& contender, const Call& call) {
  timeCalls(contender, call, 1);  // The first call may open connections.
  if (call.collective == Collective::Barrier) checkBarrier(contender, call);
  const Timing timing = gpu_ != nullptr ? timeOnGpu(contender, call) : timeOnCpu(contender, call);
  ranks_.largest(0);  // A figure counts only once every rank has found its results right.
  return timing;
}

Timing Contest::timeOnCpu(Contender& contender, const Call& call) {
  constexpr double kShortestBatch = 5000;
  // The search for a batch's length is also the warm-up.
  int calls = 1;
  while (timeCalls(contender, call, calls) < kShortestBatch) calls *= 4;
  return {medianRun(150'000, [&] { return timeCalls(contender, call, calls); }) / calls, std::nullopt};
}

Timing Contest::timeOnGpu(Contender& contender, const Call& call) {
  constexpr int kCallsPerGraph = 20;
  constexpr int kReplays = 5;
  constexpr double kBudget = 10'000;
  const double one = timeCalls(contender, call, 1);
  const int calls = callsWithin(kBudget / 3, one, kReplays * kCallsPerGraph);
  const double withoutGraph = medianRun(kBudget / 3, [&] { return timeCalls(contender, call, calls); }) / calls;

  // A hundred of the slowest calls would take longer than all other sizes together.
  const bool isSlow = bytesOf(call) > 64 << 20 || one > 2000;
  const int captured = isSlow ? callsWithin(kBudget / 2, one, kCallsPerGraph) : kCallsPerGraph;
  const int replays = isSlow ? 2 : kReplays;
  const std::function<void()> replay = gpu_->capture([&] {
    for (int index = 0; index < captured; ++index) contender.start(call, rig_->stream());
  });
  // Instantiating may wait for running kernels, so no rank starts one before all are done.
  ranks_.time([&] { replay(), rig_->finish(); });
  const double withGraph = medianRun(kBudget, [&] {
    return timeChecked(contender, call, [&] {
      for (int index = 0; index < replays; ++index) replay();
    });
  });
  return {withGraph / (replays * captured), withoutGraph};
}

double Contest::timeCalls(Contender& contender, const Call& call, int count) {
  return timeChecked(contender, call, [&, stream = rig_->stream()] {
    for (int index = 0; index < count; ++index) contender.start(call, stream);
  });
}

double Contest::timeChecked(Contender& contender, const Call& call, const std::function<void()>& work) {
  const std::vector<Stretch> expected = call.output(++round_);
  Stretch blank{0, expected.size() * call.count, {}};
  std::ranges::fill(blank.values, NAN);
  rig_->fill(call.out, blank);
  rig_->fill(call.in, call.input(round_));
  rig_->finish();

  const double microseconds = ranks_.time([&] { work(), rig_->finish(); });

  contender.check();
  uint64_t wrong = 0;
  for (const Stretch& stretch : expected) wrong += rig_->countWrong(call.out, stretch);
  if (wrong > 0) {
    throwWrongResult(contender.name() + "'s " + nameOf(call.collective), call.rank, bytesOf(call), wrong);
  }
  return microseconds;
}

void Contest::checkBarrier(Contender& contender, const Call& call) {
  constexpr std::chrono::milliseconds kDelay{5};
  for (const int late : {0, call.ranks - 1}) {
    // The delay begins after every rank has read its clock.
    const auto begun = std::chrono::steady_clock::now();
    ranks_.largest(0);
    if (call.rank == late) std::this_thread::sleep_for(kDelay);
    contender.start(call, rig_->stream());
    rig_->finish();
    if (std::chrono::steady_clock::now() - begun < kDelay) {
      throw Error(contender.name() + "'s barrier let rank " + std::to_string(call.rank) + " pass before rank " +
                      std::to_string(late) + " had come",
                  ErrorCode::InternalError);
    }
  }
}

std::optional<HostCost> Contest::measureHostCost(Collective collective) {
  if (gpu_ == nullptr) return std::nullopt;
  constexpr int kCalls = 200;  // Few enough that the launch queue never fills.
  const Call call = callOf(collective, kSmallBytes);
  const auto enqueue = [&](const std::function<void()>& start) {
    const double total = ranks_.time([&] {
      for (int index = 0; index < kCalls; ++index) start();
    });
    rig_->finish();
    return total / kCalls;
  };
  std::vector<double> calls;
  std::vector<double> launches;
  timeChecked(*weft_, call, [&, stream = rig_->stream()] {
    for (int repeat = 0; repeat < 15; ++repeat) {
      launches.push_back(enqueue([&] { gpu_->launchEmptyKernel(); }));
      calls.push_back(enqueue([&] { weft_->start(call, stream); }));
    }
  });
  ranks_.largest(0);
  return HostCost{median(calls), median(launches)};
}

}  // namespace weft::cli
