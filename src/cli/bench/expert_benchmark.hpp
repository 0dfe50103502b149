#pragma once

#include <weft/experts.hpp>

#include "cli/bench/timer.hpp"
#include "cli/bench/tokens.hpp"

namespace weft::cli {

/// Dispatch and then combine, in one layout.
struct LayoutCost {
  Timing timing;
  size_t bufferBytes;  ///< On each rank.
};

struct ExpertRow {
  Popularity routing;
  size_t tokens;
  LayoutCost inPlace;
  LayoutCost packed;
  Timing gather;  ///< Weft's all-gather and reduce-scatter.
  std::optional<PeerTiming> peerGather;
};

/// Sends the same tokens to their experts and back in each way. The experts leave their rows as they are.
/// All ranks make each call, which throws if any result is wrong.
class ExpertBenchmark {
 public:
  ExpertBenchmark(const ExpertBenchOptions& options, Ranks& ranks, const Placement& placement);

  const Peer& peer() const { return peer_; }

  ExpertRow measure(Popularity popularity, size_t tokens);

 private:
  LayoutCost measureLayout(ExpertLayout layout, const std::vector<int>& copies);
  TimedCall dispatchAndCombine(ExpertBuffer& buffer, ExpertLayout layout, const std::vector<int>& copies);
  TimedCall gatherAndScatter(Backend& backend, size_t tokens);
  void fillTokens(size_t tokens);
  Routing routingOf(size_t tokens) const { return {indices_, tokens, options_.choices, options_.experts}; }

  const ExpertBenchOptions& options_;
  Ranks& ranks_;
  Timer timer_;
  Harness& harness_ = timer_.harness();
  Peer peer_;
  std::unique_ptr<Backend> weft_;
  TokenValues values_;
  void* indices_ = nullptr;
  void* in_;
  void* received_;  ///< Room for the tokens of all ranks.
  void* handle_;
  void* out_;
  std::vector<uint16_t> outOnHost_;
};

}  // namespace weft::cli
