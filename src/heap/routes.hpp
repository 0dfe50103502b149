#pragma once

#include <weft/device/heap_core.hpp>
#include <weft/nic_context.hpp>
#include <weft/symmetric_heap.hpp>

#include "channel/port_queue.hpp"
#include "channel/proxy_thread.hpp"
#include "team/team_state.hpp"

namespace weft::detail {

using HeapMemories = std::array<RegisteredMemory, kHeapSegments>;

/// Carries a device's requests for ranks that it cannot reach by itself, over any connection.
class HeapProxy {
 public:
  HeapProxy(const HeapMemories& own, int ranks, HeapCore& core, Device device);

  /// Before `start`. Fills in the peer's ring.
  void add(int rank, const Connection& connection, const HeapMemories& theirs, HeapPeer& peer);
  void start() { thread_.start(false); }

 private:
  class Work;

  struct PeerQueue {
    std::mutex mutex;  ///< A CPU rank's own threads take turns with the proxy's.
    std::optional<PortQueue> queue;

    bool advance() {
      const std::unique_lock lock(mutex, std::try_to_lock);
      return lock && queue && queue->advance();
    }
  };

  const std::shared_ptr<void> results_;
  std::vector<std::shared_ptr<const void>> rings_;  ///< They outlive their registrations.
  PortTables tables_;
  std::vector<PeerQueue> queues_;
  std::vector<PeerQueue*> used_;
  ProxyThread thread_;
};

using HeapSegments = std::array<std::span<char>, kHeapSegments>;

inline size_t tailBytesFor(const HeapOptions& options) {
  return sizeof(HeapTail) + options.teams * sizeof(HeapTeamSpace);
}

/// How this rank's device reaches the heap of each other rank: by its own loads and stores, its NIC, or a proxy.
class HeapRoutes {
 public:
  /// Collective. `tailBytesFor(options)` follow the first segment. `team` and the segments outlive it.
  HeapRoutes(TeamState& team, const HeapSegments& segments, const HeapOptions& options);
  ~HeapRoutes();
  HeapRoutes(const HeapRoutes&) = delete;
  HeapRoutes& operator=(const HeapRoutes&) = delete;

  const SymmetricHeapDeviceHandle& handle() const { return handle_; }
  /// Null unless that rank's heap is mapped.
  char* baseOf(int rank) const { return peers_[rank].bases[0]; }
  /// Waits until what the device has requested so far is in memory.
  void finish() const;

 private:
  /// Returns whether all are.
  bool mapPeers(const HeapSegments& segments, const HeapOptions& options);
  void connect(const HeapOptions& options, bool isAllMapped);
  std::shared_ptr<FaultDomain> domainForPeer() const;
  void openPool(int contexts);
  void startProxy();
  void upload();
  void awaitRequests() const;

  TeamState& team_;
  const TeamInfo& teamInfo_;
  const bool isolatesRanks_;
  const std::shared_ptr<Context> context_ = Context::create();
  HeapCore core_{};
  std::vector<HeapPeer> peers_;
  std::vector<HeapMemories> memories_;
  std::vector<Connection> connections_;
  std::optional<NicContextPool> pool_;
  std::optional<HeapProxy> proxy_;
  std::shared_ptr<void> onDevice_;
  SymmetricHeapDeviceHandle handle_{};
};

}  // namespace weft::detail
