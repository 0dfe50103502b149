#pragma once

// Puts what a device has recorded into words.

#include <functional>
#include <weft/device/fault.hpp>

#include "base/deadline.hpp"
#include "base/rank_names.hpp"

namespace weft::detail {

struct DomainOptions {
  std::string ownName;
  Duration timeout;  ///< At first; see `FaultDomain::timeout`.
  /// Puts the word that stands for a collective call into text.
  std::function<std::string(uint64_t)> describeCall{};
  int rank = -1;
  /// The devices' waits then have no limit, and the owner calls `FaultDomain::failOverdueWaits`.
  bool waitsForLateRanks = false;
  bool hasPeers = true;
  RankNames names{};
  bool isTimeoutSetting = true;  ///< Whether the limit is `WEFT_TIMEOUT`.
  /// The ranks that the host waits for on the bootstrap, and for how long it has.
  std::function<std::vector<std::pair<int, Duration>>()> hostWaits{};
  /// As `describeCall`, for a call of a heap's team.
  std::function<std::string(uint64_t)> describeHeapCall{};
  /// Gets the final fault before any device can see it. It runs under the domain's lock.
  std::function<void(const Fault&)> onFault{};

  std::string nameOfCall(uint64_t word) const { return describeCall ? describeCall(word) : "a call"; }
  std::string nameOfHeapCall(uint64_t word) const { return describeHeapCall ? describeHeapCall(word) : "a call"; }
};

/// The peer that a record is about.
struct PeerName {
  std::string name = "a peer";
  int rank = -1;
  std::string howLeft = "has left";
};

/// Completes "waiting for ...".
std::string describeAwaited(Awaited awaited, uint64_t expected, uint64_t seen, const DomainOptions& options);
std::string describeTimeOut(const FaultRecord& record, const DomainOptions& options);
Fault explainRecord(const FaultRecord& record, const PeerName& peerName, const DomainOptions& options);

}  // namespace weft::detail
