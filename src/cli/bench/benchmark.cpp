#include "cli/bench/benchmark.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace weft::cli {

namespace {

constexpr uint64_t kSmallBytes = 1024;

}  // namespace

Benchmark::Benchmark(const BenchOptions& options, Ranks& ranks, const Placement& placement)
    : options_(options), ranks_(ranks), timer_(ranks, placement.device) {
  if (options.besideMatmul && ranks.rank() == 0) {
    matmul_ = std::make_unique<Matmul>(options.cublasLibrary, placement.device.id);
  }
  in_ = harness_.allocate(kSmallBytes);
  out_ = harness_.allocate(kSmallBytes);
  // Weft goes first, and so pays for whatever the two have in common.
  weftStart_ = timeStart(weft_, [&] { return makeWeft(options, ranks, placement.device); }, placement.sharers);
  if (!options.against.empty()) {
    peerStart_ = timeStart(peer_.backend, [&] { return makePeer(options, ranks); }, placement.sharers);
    peer_.variants = makePeerVariants(options, ranks);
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
  microseconds +=
      timer_.timeCalls(timedOn(*backend, callOf(options_.usualWorkload(Collective::AllReduce), kSmallBytes)), 1);
  StartCost cost{microseconds / 1e3, std::nullopt};
  if (gpu_ != nullptr) cost.gpuMiB = ranks_.largest((freeBefore - gpu_->freeMiB()) / sharers);
  return cost;
}

void* Benchmark::allocate(uint64_t bytes) {
  if (!options_.registered) return harness_.allocate(bytes);
  void* memory = peer_.backend ? peer_.backend->allocate(bytes) : nullptr;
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

TimedCall Benchmark::timedOn(Backend& backend, const Call& call) {
  const auto name = [this, &backend, call] {
    const std::string algorithm = backend.algorithmFor(call);
    return backend.name() + "'s " + options_.titleOf(call) + (algorithm.empty() ? "" : " by " + algorithm);
  };
  const auto fill = [this, call] {
    expected_ = call.output(++round_);
    // All bits set: NaN, or an integer that no result is.
    harness_.fill(call.out, Pattern::uniform(expected_.size() * call.count, call.type, ~uint64_t{0}));
    harness_.fill(call.in, call.input(round_));
  };
  const auto start = [&backend, call, stream = harness_.stream()](int count) {
    for (int index = 0; index < count; ++index) backend.start(call, stream);
  };
  const auto countWrong = [this, &backend, call] {
    backend.check();
    uint64_t wrong = 0;
    for (const Pattern& pattern : expected_) wrong += harness_.countWrong(call.out, pattern);
    return wrong;
  };
  TimedCall timed{.name = name, .bytes = bytesOf(call), .fill = fill, .start = start, .countWrong = countWrong};
  if (call.collective == Collective::Barrier) timed.checkOnce = [this, &backend, call] { checkBarrier(backend, call); };
  return timed;
}

Row Benchmark::measure(const Workload& workload, uint64_t bytes) {
  const Call call = callOf(workload, bytes);
  Row row{bytes, bytesOf(call), timer_.time(timedOn(*weft_, call)), std::nullopt, weft_->algorithmFor(call)};
  if (peer_.backend) {
    const PeerTiming peer = timer_.timePeer(peer_, [&](Backend& backend) { return timedOn(backend, call); });
    row.peer = peer.best;
    row.peerProtocol = peer.protocol;
  }
  return row;
}

SlowdownRow Benchmark::measureSlowdown(const Workload& workload, uint64_t bytes) {
  const Call call = callOf(workload, bytes);
  SlowdownRow row{bytes, timeSlowdown(*weft_, call), std::nullopt};
  if (peer_.backend) row.peer = timeSlowdown(*peer_.backend, call);
  return row;
}

Slowdown Benchmark::timeSlowdown(Backend& backend, const Call& call) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  constexpr double kLateness = 100'000;
  constexpr double kMostSlowdown = 5;  // Up to this, the products end before the late rank comes.
  constexpr int kRounds = 3;
  const TimedCall timed = timedOn(backend, call);
  timer_.timeCalls(timed, 1);  // Opening connections would make the host wait for the late rank.
  const double one = ranks_.largest(matmul_ ? matmul_->time(2) : 0);
  const int products = callsWithin(kLateness / kMostSlowdown, one, 100);
  std::vector<double> alone;
  std::vector<double> factors;
  for (int round = 0; round < kRounds; ++round) {
    alone.push_back(ranks_.largest(matmul_ ? matmul_->time(products) : 0));
    if (matmul_) matmul_->check();
    double beside = 0;
    timer_.timeChecked(timed, [&] {
      if (!matmul_) std::this_thread::sleep_for(Microseconds(std::max(kLateness, kMostSlowdown * one)));
      backend.start(call, harness_.stream());
      if (!matmul_) return;
      std::this_thread::sleep_for(Microseconds(1000));  // The call takes its multiprocessors first.
      beside = matmul_->time(products);
    });
    if (matmul_) matmul_->check();
    factors.push_back(ranks_.largest(beside) / alone.back());
  }
  return {median(alone), median(factors)};
}

void Benchmark::checkBarrier(Backend& backend, const Call& call) {
  constexpr std::chrono::milliseconds kDelay{5};
  for (const int late : {0, call.ranks - 1}) {
    // The delay begins after every rank has read its clock.
    const auto begun = std::chrono::steady_clock::now();
    ranks_.largest(0);
    if (call.rank == late) std::this_thread::sleep_for(kDelay);
    backend.start(call, harness_.stream());
    harness_.finish();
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
    harness_.finish();
    return total / kCalls;
  };
  std::vector<double> calls;
  std::vector<double> launches;
  timer_.timeChecked(timedOn(*weft_, call), [&, stream = harness_.stream()] {
    for (int repeat = 0; repeat < 15; ++repeat) {
      launches.push_back(enqueue([&] { gpu_->launchEmptyKernel(); }));
      calls.push_back(enqueue([&] { weft_->start(call, stream); }));
    }
  });
  ranks_.largest(0);
  return HostCost{median(calls), median(launches)};
}

}  // namespace weft::cli
