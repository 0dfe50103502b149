#pragma once

#include <optional>

#include "cli/bench/matmul.hpp"
#include "cli/bench/timer.hpp"

namespace weft::cli {

struct Row {
  uint64_t bytes;  ///< As asked for. A collective with a part for each rank may round it down.
  uint64_t exactBytes;
  Timing weft;
  std::optional<Timing> peer;
  std::string algorithm = {};
  std::string peerProtocol = {};  ///< That of its fastest variant; empty for its default.

  /// The peer's time over Weft's, or 0 without a peer.
  double ratio() const { return peer ? peer->call / weft.call : 0; }
};

/// Of a matrix product beside a call that waits.
struct Slowdown {
  double alone;   ///< Microseconds.
  double factor;  ///< Its time beside the call, over that.
};

struct SlowdownRow {
  uint64_t bytes;
  Slowdown weft;
  std::optional<Slowdown> peer;
};

/// Of a communicator, through its first all-reduce.
struct StartCost {
  double milliseconds;
  std::optional<double> gpuMiB;  ///< For each rank.
};

struct HostCost {
  double call;
  double emptyLaunch;
};

/// Weft and its peer on the same buffers. All ranks make each call, which throws if any result is wrong.
class Benchmark {
 public:
  Benchmark(const BenchOptions& options, Ranks& ranks, const Placement& placement);

  const Peer& peer() const { return peer_; }
  /// Null if Weft is called through NCCL's interface.
  const Team* team() const { return weft_->team(); }
  const StartCost& weftStart() const { return weftStart_; }
  const std::optional<StartCost>& peerStart() const { return peerStart_; }

  std::string algorithmFor(Collective collective, uint64_t bytes) const {
    return weft_->algorithmFor(callOf(options_.usualWorkload(collective), bytes));
  }
  Row measure(Collective collective, uint64_t bytes) { return measure(options_.usualWorkload(collective), bytes); }
  Row measure(const Workload& workload, uint64_t bytes);
  SlowdownRow measureSlowdown(const Workload& workload, uint64_t bytes);
  /// What the host pays to start one of Weft's calls of 1 KiB, where calls are asynchronous.
  std::optional<HostCost> measureHostCost(const Workload& workload);

 private:
  StartCost timeStart(std::unique_ptr<Backend>& backend, const std::function<std::unique_ptr<Backend>()>& make,
                      int sharers);
  void* allocate(uint64_t bytes);
  Call callOf(const Workload& workload, uint64_t bytes) const;
  TimedCall timedOn(Backend& backend, const Call& call);

  Slowdown timeSlowdown(Backend& backend, const Call& call);
  void checkBarrier(Backend& backend, const Call& call);
  uint64_t bytesOf(const Call& call) const;

  const BenchOptions& options_;
  Ranks& ranks_;
  Timer timer_;
  Harness& harness_ = timer_.harness();
  GpuHarness* gpu_ = timer_.gpu();
  std::unique_ptr<Matmul> matmul_;  ///< Only on rank 0.
  Peer peer_;
  std::unique_ptr<Backend> weft_;  ///< Ends before the peer, whose memory it may have registered.
  StartCost weftStart_;
  std::optional<StartCost> peerStart_;
  void* in_;
  void* out_;
  uint32_t round_ = 0;
  std::vector<Pattern> expected_;  ///< Of this round.
};

}  // namespace weft::cli
