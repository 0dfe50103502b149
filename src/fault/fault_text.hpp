#pragma once

// Puts what a device has recorded into words.

#include <functional>
#include <weft/device/fault.hpp>

#include "base/deadline.hpp"
#include "base/errors.hpp"

namespace weft::detail {

struct DomainOptions {
  std::string ownName;
  Duration timeout;
  /// Puts the word that stands for a collective call into text.
  std::function<std::string(uint64_t)> describeCall;
  int rank = -1;
  /// The devices' waits then have no limit, and the owner calls `FaultDomain::failOverdueWaits`.
  bool waitsForLateRanks = false;
  bool hasPeers = true;

  std::string nameOfCall(uint64_t word) const { return describeCall ? describeCall(word) : "a call"; }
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
