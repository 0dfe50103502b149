#pragma once

#include <optional>

#include "cli/bench/backend.hpp"
#include "cli/bench/harness.hpp"

namespace weft::cli {

/// Microseconds for one call.
struct Timing {
  double call;
  std::optional<double> withoutGraph;
};

struct PeerTiming {
  std::string protocolName() const { return protocol.empty() ? "default" : protocol; }

  Timing best;
  std::string protocol;  ///< That of the fastest variant; empty for the default.
};

/// One rank's part in a call that is timed, and the means to check it.
struct TimedCall {
  /// For errors, as in "Weft's all-reduce".
  std::function<std::string()> name;
  uint64_t bytes;
  /// Gives the input new values, and the output wrong ones.
  std::function<void()> fill;
  /// Starts it so many times in the harness's stream.
  std::function<void(int count)> start;
  /// The wrong elements of the output. Throws if the call has failed.
  std::function<uint64_t()> countWrong;
  /// Optional: a check for what no output shows. It runs once, after the first call.
  std::function<void()> checkOnce = {};
  /// Whether a wrong result only rules out a `PeerVariant`.
  bool isVariant = false;
};

/// Times calls on one rank's device. All ranks make each call, which throws if any result is wrong.
class Timer {
 public:
  Timer(Ranks& ranks, Device device);

  Harness& harness() const { return *harness_; }
  /// The same object on a GPU, and else null.
  GpuHarness* gpu() const { return gpu_; }

  Timing time(const TimedCall& call);
  /// The fastest of the peer and its variants.
  PeerTiming timePeer(const Peer& peer, const std::function<TimedCall(Backend&)>& callOn);
  /// The microseconds for `count` direct calls.
  double timeCalls(const TimedCall& call, int count);
  /// The same for `work`, which makes the call some number of times.
  double timeChecked(const TimedCall& call, const std::function<void()>& work);

 private:
  /// A rough time for one call.
  double probe(const TimedCall& call);
  Timing timeOnCpu(const TimedCall& call);
  Timing timeOnGpu(const TimedCall& call);

  Ranks& ranks_;
  std::unique_ptr<Harness> harness_;
  GpuHarness* gpu_ = nullptr;
};

/// How many calls of `each` microseconds fit in `budget`: from 1 to `most`.
int callsWithin(double budget, double each, int most);

}  // namespace weft::cli
