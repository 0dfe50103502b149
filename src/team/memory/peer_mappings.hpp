#pragma once

#include <map>
#include <weft/core.hpp>
#include <weft/device/team/team_view.hpp>

#include "base/rank_names.hpp"
#include "platform/peer_link.hpp"
#include "team/setup/team_info.hpp"

namespace weft::detail {

/// How one rank gets at another's scratch.
struct PeerMapping {
  /// From the best to the worst.
  enum class State : uint8_t { Works, Fails, BeyondPeerLevel };

  State state = State::Fails;
  PeerLink link = PeerLink::SameGpu;  ///< Only between GPUs.
};

/// Maps the scratch of this rank's neighbours, proves each mapping with data, and groups the team's ranks into islands.
/// Neighbours are the ranks of one host, in runs of at most `kMaxRanks`.
class PeerMappings {
 public:
  /// Collective, for the whole team. `scratch` has this rank's, and gets those of the others, from their `descriptors`.
  PeerMappings(const TeamInfo& teamInfo, Bootstrap& bootstrap, const std::vector<Bytes>& descriptors,
               std::map<int, RegisteredMemory>& scratch);

  /// For each rank, a rank of its island.
  std::vector<int> labelIslands() const;
  /// The runs that those labels divide.
  std::vector<std::vector<int>> dividedRuns() const;
  /// Says why this rank does not map some neighbours, and which way it takes instead.
  void logUnmapped(bool usesHostMemory) const;
  /// The worse of the two directions between this rank and each neighbour.
  std::map<int, PeerMapping> byNeighbour() const;

 private:
  /// What a rank tells all others. It counts its neighbours by their place in the run.
  struct Report {
    std::array<PeerMapping, kMaxRanks> mappings;
    std::array<bool, kMaxRanks> hasReceived;  ///< What that neighbour wrote is here.
  };

  const std::vector<int>& ownRun() const { return runs_[ownRun_]; }
  void mapNeighbour(size_t index, RegisteredMemory& memory, ByteView descriptor);
  void prove(Bootstrap& bootstrap);
  PeerMapping between(const std::vector<int>& run, size_t from, size_t to) const;

  const TeamInfo& teamInfo_;
  const RankNames names_;
  std::vector<std::vector<int>> runs_;
  size_t ownRun_ = 0;
  size_t ownIndex_ = 0;
  std::array<Scratch*, kMaxRanks> addresses_{};  ///< Null where it is not mapped.
  std::vector<Report> reports_;
  std::map<size_t, std::string> whyUnmapped_;  ///< By the place in the run.
};

}  // namespace weft::detail
