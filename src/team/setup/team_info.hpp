#pragma once

#include <memory>
#include <weft/team.hpp>

#include "algorithms/registry.hpp"
#include "algorithms/tuning_table.hpp"
#include "base/deadline.hpp"
#include "platform/gpu.hpp"
#include "team/setup/multiprocessor_pool.hpp"

namespace weft::detail {

/// The facts and settings that the ranks exchange first when they form a team.
struct TeamInfo {
  int rank;
  Device device;
  Duration timeout;
  bool holdsStreamOnFault;
  bool hasIndependentMessages;
  TeamShape shape;  ///< With all ranks, of which an island may have fewer.
  std::vector<AlgorithmFactory> factories;
  std::shared_ptr<AlgorithmSet> algorithms;
  std::string preferredAlgorithm;
  Tuning tuning;
  std::vector<uint64_t> hosts;
  std::vector<uint64_t> machines;  ///< Several hosts may be containers of one.
  std::vector<GpuUuid> gpus;       ///< Zeros on the CPU.
  bool mapsPeers;
  bool mayUseHostMemory;  ///< For the scratch of GPUs that do not all map each other.
  uint32_t tcpStreams;
  double cores;  ///< This rank's share of its machine's, among the team's ranks.
  VectorSet vectors;
  /// Another rank uses this GPU from this process.
  bool sharesProcess;
  int ranksInProcess;                                      ///< On any device, this one included.
  std::shared_ptr<MultiprocessorReservation> reservation;  ///< The first rank on each GPU holds it.

  int ranks() const { return shape.ranks; }
  bool spansHosts() const { return std::ranges::count(hosts, hosts.front()) < ranks(); }

  /// If any rank cannot take part, all of them throw. Without a `parent`, it reads the registry and the tuning table.
  static TeamInfo take(Bootstrap& bootstrap, const TeamOptions& options, const TeamInfo* parent);
};

inline constexpr std::string_view kRemedyForContainers =
    "give the containers one network namespace (`--network host`, or one pod), one host name or WEFT_HOSTID, and all "
    "of "
    "the machine's GPUs";

/// The team's time limit.
Duration limitOf(const TeamOptions& options);
/// How long a rank waits for one that is alive: the same, or for ever.
Duration timeoutOf(const TeamOptions& options);

}  // namespace weft::detail
