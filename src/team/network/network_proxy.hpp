#pragma once

#include <shared_mutex>

#include "algorithms/hierarchical/topology.hpp"
#include "base/per_process.hpp"
#include "channel/pipe/remote_link.hpp"
#include "channel/proxy_thread.hpp"
#include "team/network/pipe_shapes.hpp"
#include "team/setup/team_info.hpp"

namespace weft::detail {

/// A rank's links to other islands, and the threads that carry their slots. On the CPU the caller's thread does that,
/// and a background thread only sends the messages that are still queued when a call returns.
class NetworkProxy {
 public:
  /// Collective. `topology` outlives it.
  NetworkProxy(const TeamInfo& teamInfo, const Topology& topology, const Communicator& communicator,
               std::shared_ptr<FaultDomain> domain);

  /// For a message of `bytes` that is about to be started. It never waits for the peer.
  const Pipe& pipeFor(int peer, bool sends, PipeKind kind, uint64_t bytes);
  /// Serves one thread's stripes once. Says whether anything moved.
  bool advance(uint32_t thread);
  /// On the CPU: `advance`, unless another thread is in it.
  std::optional<bool> tryAdvance();
  /// On the CPU: runs `wait`, which calls `tryAdvance` as it polls. Afterwards the buffers of the transfers are free.
  /// False on a fault. Several threads may be in it, for different pipes.
  bool drive(const Transfers& transfers, const std::function<bool()>& wait);
  /// Waits until the messages that have been sent are with their receivers' hosts, or nobody can receive them. A
  /// process that exits does this too, but never without a time limit.
  void flush(bool isExiting = false) noexcept;
  static void atExit(const std::set<NetworkProxy*>& all);
  bool hasBacklog();
  const Endpoint& endpoint() const { return endpoint_; }
  Endpoint endpointOf(int rank) const { return Endpoint::deserialize(roster_[rank]); }

 private:
  class Work;
  class BacklogWork;

  RemoteLink& linkTo(int peer);
  RemotePipes& pipesWith(int peer, PipeKind kind);
  /// The first peer that has yet to take messages.
  std::optional<int> findBacklog();

  const TeamInfo& teamInfo_;
  const Topology& topology_;
  const std::shared_ptr<Context> context_;
  const std::shared_ptr<FaultDomain> domain_;
  std::vector<std::shared_ptr<const void>> exposed_;
  Endpoint endpoint_;
  /// These two serve ranks that wait for this one, which has made no link to them yet.
  EndpointServer::Subscription timeoutReports_;
  std::optional<FaultDomain::Member> watchers_;
  std::vector<Bytes> roster_;

  std::shared_mutex mutex_;             ///< Taken exclusively only to add a link.
  std::atomic<bool> isAdding_ = false;  ///< Makes readers pause, since the mutex favours them.
  std::map<int, std::unique_ptr<RemoteLink>> links_;
  std::mutex openingMutex_;
  PipeShapes shapes_{teamInfo_.shape.onGpu, std::min(teamInfo_.shape.maxBlocks, teamInfo_.shape.maxMessageBlocks),
                     teamInfo_.tcpStreams};
  std::mutex drivingMutex_;       ///< On the CPU, callers and the thread take turns at `advance`.
  std::atomic<int> drivers_ = 0;  ///< Threads that wait for that mutex; `tryAdvance` yields to them.
  const uint32_t threadCount_ = teamInfo_.shape.onGpu ? StripeThreads::countFor(teamInfo_.cores) : 1;
  std::map<uint32_t, ProxyThread> threads_;  ///< Those that have been needed.
  std::optional<ExitListEntry<NetworkProxy>> exitListEntry_;
};

}  // namespace weft::detail
