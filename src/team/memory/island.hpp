#pragma once

#include <weft/buffer.hpp>
#include <weft/device/team/team_view.hpp>
#include <weft/memory_channel.hpp>

#include "algorithms/hierarchical/topology.hpp"
#include "team/memory/peer_mappings.hpp"

namespace weft::detail {

/// The ranks whose scratch this one maps, and that map its own.
class Island {
 public:
  /// Collective, for the whole team.
  Island(const TeamInfo& teamInfo, Communicator& communicator);

  const Topology& topology() const { return *topology_; }
  const std::vector<int>& members() const { return topology_->members(index_); }
  const TeamShape& shape() const { return shape_; }
  const TeamView& view() const { return view_; }
  const Buffer& scratch() const { return scratch_; }
  /// The other ranks' scratch, where this one has mapped it.
  const std::vector<RegisteredMemory>& peersScratch() const { return peersScratch_; }
  bool has(int rank) const { return topology_->islandOf(rank) == index_; }
  /// The ranks that might have been members, by rank.
  const std::map<int, PeerMapping>& neighbours() const { return neighbours_; }
  /// Leaks the scratch, which an overdue kernel may still touch.
  void abandon();

 private:
  void connect(const TeamInfo& teamInfo, Communicator& communicator, const std::map<int, RegisteredMemory>& scratch);

  std::optional<Topology> topology_;
  std::map<int, PeerMapping> neighbours_;
  int index_ = 0;
  TeamShape shape_;
  Buffer scratch_;
  std::vector<RegisteredMemory> peersScratch_;
  /// One to each member, this one included. Their semaphores are not used; see `TeamView::signal`.
  std::vector<MemoryChannel> channels_;
  TeamView view_{};
};

}  // namespace weft::detail
