#pragma once

#include <shared_mutex>

#include "channel/proxy_thread.hpp"
#include "collective/census.hpp"
#include "collective/remote/remote_link.hpp"
#include "collective/schedule/topology.hpp"

namespace weft::detail {

/// A rank's links to other islands, and the threads that carry their slots. On the CPU the caller's thread does that.
class Relay {
 public:
  /// Collective. `topology` outlives it.
  Relay(const Census& census, const Topology& topology, const Communicator& communicator,
        std::shared_ptr<FaultDomain> domain);

  /// For a message of `bytes` that is about to be started. It never waits for the peer.
  const Pipe& pipeFor(int peer, bool sends, uint64_t bytes);
  /// One turn of one of the threads. Says whether anything moved.
  bool advance(uint32_t thread);
  const Endpoint& endpoint() const { return endpoint_; }
  Endpoint endpointOf(int rank) const { return Endpoint::deserialize(roster_[rank]); }

 private:
  class Work;

  RemoteLink& linkTo(int peer);
  PipeShape shapeOf(int peer, uint32_t lanes, uint32_t leastShare) const;

  const Census& census_;
  const Topology& topology_;
  const std::shared_ptr<Context> context_;
  const std::shared_ptr<FaultDomain> domain_;
  std::vector<std::shared_ptr<const void>> exposed_;
  Endpoint endpoint_;
  /// These two serve ranks that wait for this one, which has made no link to them yet.
  Service::Subscription complaints_;
  std::optional<FaultDomain::Member> watchers_;
  std::vector<Bytes> roster_;

  std::shared_mutex mutex_;             ///< The caller's thread takes it only to add.
  std::atomic<bool> isAdding_ = false;  ///< The mutex favours readers, and those might never all pause at once.
  std::map<int, std::unique_ptr<RemoteLink>> links_;
  std::deque<ProxyThread> threads_;
};

}  // namespace weft::detail
