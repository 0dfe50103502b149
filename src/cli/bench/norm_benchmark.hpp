#pragma once

#include "cli/bench/norm_options.hpp"
#include "cli/bench/timer.hpp"

namespace weft::cli {

struct NormRow {
  size_t tokens;
  std::string algorithm;
  Timing fused;
  Timing separate;                 ///< Weft's all-reduce, and then a kernel for the norm.
  std::optional<PeerTiming> peer;  ///< The peer's, and then the same kernel.
};

/// All ranks make each call, which throws if any result is wrong.
class NormBenchmark {
 public:
  NormBenchmark(const NormBenchOptions& options, Ranks& ranks, const Placement& placement);

  const Peer& peer() const { return peer_; }

  NormRow measure(size_t tokens);

 private:
  Call sumOf(size_t tokens) const;
  /// `start` makes one call.
  TimedCall timed(Backend& backend, const char* what, size_t tokens, const std::function<void()>& start);
  TimedCall separateOn(Backend& backend, size_t tokens);
  void fill(size_t tokens);
  uint64_t countWrong(size_t tokens);

  const NormBenchOptions& options_;
  Ranks& ranks_;
  Timer timer_;
  Harness& harness_ = timer_.harness();
  Peer peer_;
  std::unique_ptr<Backend> weft_;
  // No output replaces an input, so that repeated calls give the same results.
  void* in_;
  void* out_;
  RmsNorm norm_;
  Pattern weight_;
  uint32_t round_ = 0;
  std::vector<uint16_t> onHost_;
};

}  // namespace weft::cli
