#pragma once

#include <weft/buffer.hpp>
#include <weft/device/team/team_view.hpp>

#include "algorithms/hierarchical/topology.hpp"
#include "team/memory/peer_mappings.hpp"

namespace weft::detail {

/// The ranks whose scratch this one maps, and that map its own. It lies in their devices' memory, or in shared host
/// memory where a host's GPUs do not all map each other.
class Island {
 public:
  /// Collective, for the whole team.
  Island(const TeamInfo& teamInfo, Communicator& communicator);
  ~Island();
  Island(const Island&) = delete;
  Island& operator=(const Island&) = delete;

  const Topology& topology() const { return *topology_; }
  const std::vector<int>& members() const { return topology_->members(index_); }
  const TeamShape& shape() const { return shape_; }
  const TeamView& view() const { return view_; }
  bool isInHostMemory() const { return !hostViews_.empty(); }
  /// What lies on the device: all of this rank's scratch, or only its `Scratch::Local`.
  const Buffer& scratch() const { return scratch_; }
  /// This rank's scratch if that is in shared host memory, and else null.
  std::shared_ptr<char> hostScratch() const { return isInHostMemory() ? hostViews_[view_.rank] : nullptr; }
  /// The other ranks' scratch on their devices, where this one has mapped it.
  const std::vector<RegisteredMemory>& peersScratch() const { return peersScratch_; }
  bool has(int rank) const { return topology_->islandOf(rank) == index_; }
  /// The ranks that might have been members, by rank.
  const std::map<int, PeerMapping>& neighbours() const { return neighbours_; }
  /// Leaks the scratch, which an overdue kernel may still touch.
  void abandon();

 private:
  void useMappedScratch(const TeamInfo& teamInfo, const std::map<int, RegisteredMemory>& scratch);
  void useHostScratch(const TeamInfo& teamInfo);
  void watchMembers(const TeamInfo& teamInfo, Communicator& communicator);

  std::optional<Topology> topology_;
  std::map<int, PeerMapping> neighbours_;
  int index_ = 0;
  TeamShape shape_;
  Buffer scratch_;
  std::vector<RegisteredMemory> peersScratch_;
  std::vector<std::shared_ptr<char>> hostViews_;  ///< By member.
  /// One to each member, this one included. They carry no data, but notice faults.
  std::vector<Connection> connections_;
  TeamView view_{};
};

}  // namespace weft::detail
