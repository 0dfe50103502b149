// Reads off a team what it has chosen, for `weft doctor`.

#include <weft/internal/diagnosis.hpp>

#include "bootstrap/launcher.hpp"
#include "core/transport_choice.hpp"
#include "platform/device.hpp"
#include "platform/identity.hpp"
#include "team/team_state.hpp"

namespace weft::detail {

namespace {

using PairKind = PairTransport::Kind;

/// For two ranks of one host that are on different islands.
PairTransport explainUnixSocket(const TeamInfo& teamInfo, int peer) {
  if (!teamInfo.mapsPeers) return {PairKind::UnixSocket, "WEFT_PEER_MAPPING is off on a rank", ""};
  const auto runOf = [&](int rank) {
    return std::count(teamInfo.hosts.begin(), teamInfo.hosts.begin() + rank, teamInfo.hosts[rank]) / kMaxRanks;
  };
  if (runOf(teamInfo.rank) != runOf(peer)) {
    return {PairKind::UnixSocket, text("they are on one host, but at most {} ranks share memory", kMaxRanks), ""};
  }
  return {PairKind::UnixSocket, "they are on one host, but cannot map each other's memory",
          "let each rank see all of the host's GPUs (CUDA_VISIBLE_DEVICES), and check their peer access; with "
          "WEFT_LOG_LEVEL=warn each rank gives its cause"};
}

}  // namespace

LaunchedRank findLaunchedRank() {
  const Launch launch = Launch::fromEnvironment();
  return {launch.rank, launch.size, hostHash()};
}

PairTransport transportTo(const Team& team, int peer) {
  const TeamState& state = *stateOf(team, "Team");
  if (state.island().has(peer)) {
    return {isGpu(state.teamInfo().device) ? PairKind::CudaIpc : PairKind::SharedMemory,
            "they are on one host, and map each other's memory", ""};
  }
  const Endpoint& local = state.networkProxy()->endpoint();
  const Endpoint remote = state.networkProxy()->endpointOf(peer);
  if (local.hostHash() == remote.hostHash()) return explainUnixSocket(state.teamInfo(), peer);
  const AutoChoice choice = chooseForAuto(local, remote);
  return {isRdma(chooseTransport(local, remote, text("rank {}", peer))) ? PairKind::Rdma : PairKind::Tcp,
          std::string(choice.reason),
          choice.wastesNic ? "give all hosts a working NIC on one fabric, and name it in WEFT_HCA_DEVICES; or set "
                             "WEFT_IB_DISABLE=1 on all"
                           : ""};
}

bool usesCrossMemoryAttach(const Team& team) { return stateOf(team, "Team")->readsPeers(); }

void copyForTeam(const Team& team, void* to, const void* from, size_t bytes) {
  copyWith(team.device(), to, from, bytes);
}

}  // namespace weft::detail
