#pragma once

#include <weft/nic_context.hpp>
#include <weft/symmetric_heap.hpp>

#include "heap/proxy.hpp"
#include "team/team_state.hpp"

namespace weft::detail {

using HeapSegments = std::array<std::span<char>, kHeapSegments>;

/// How this rank's device reaches the heap of each other rank: by its own loads and stores, its NIC, or a proxy.
class HeapRoutes {
 public:
  /// Collective. A `HeapTail` follows the first segment. `team` and the segments outlive it.
  HeapRoutes(TeamState& team, const HeapSegments& segments, const HeapOptions& options);
  ~HeapRoutes();
  HeapRoutes(const HeapRoutes&) = delete;
  HeapRoutes& operator=(const HeapRoutes&) = delete;

  const SymmetricHeapDeviceHandle& handle() const { return handle_; }
  /// Waits until what the device has requested so far is in memory.
  void finish() const;

 private:
  /// Returns whether all are.
  bool mapPeers(const HeapSegments& segments, bool mayMap);
  void connect(const HeapOptions& options, bool isAllMapped);
  void openPool(int contexts);
  void startProxy();
  void upload();
  void awaitRequests() const;

  TeamState& team_;
  const TeamInfo& teamInfo_;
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
