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

PairTransport explainCudaIpc(PeerLink link) {
  const auto over = [](std::string_view how) {
    return text("they are on one host, and map each other's memory{}", how);
  };
  if (link == PeerLink::SameGpu) return {PairKind::CudaIpc, over(" on the GPU that they share")};
  if (link == PeerLink::NvLink) return {PairKind::CudaIpc, over(" over NVLink")};
  if (link == PeerLink::Pcie) return {PairKind::CudaIpc, over(" over PCIe, which has no atomics")};
  return {.kind = PairKind::CudaIpc,
          .reason = over(", but can learn nothing of each other's GPU, so they assume a link without atomics"),
          .advice =
              "let each rank see all of the host's GPUs (CUDA_VISIBLE_DEVICES), or give it NVML; on NVLink that speeds "
              "up the heap's atomics and the channels' signals"};
}

/// For two ranks of one host that do not use each other's device memory.
PairTransport explainUnmapped(const TeamState& state, int peer) {
  const bool usesHostMemory = state.island().has(peer);
  const PairKind kind = usesHostMemory ? PairKind::HostMemory : PairKind::UnixSocket;
  const auto since = [kind](std::string_view reason, std::string remedy = {}) {
    return PairTransport{kind, text("they are on one host, but {}", reason), std::move(remedy)};
  };
  const auto asToldBy = [kind](std::string reason, std::string_view variables) {
    return PairTransport{
        .kind = kind, .reason = std::move(reason), .advice = text("unset {}, unless the links are broken", variables)};
  };
  if (!state.teamInfo().mapsPeers) {
    return asToldBy("WEFT_PEER_MAPPING is off on a rank", "WEFT_PEER_MAPPING, NCCL_P2P_DISABLE and NCCL_P2P_LEVEL");
  }
  const auto found = state.island().neighbours().find(peer);
  if (found == state.island().neighbours().end()) return since(text("at most {} ranks share memory", kMaxRanks));

  const PeerMapping& mapping = found->second;
  if (mapping.state == PeerMapping::State::Works) {
    return since(usesHostMemory ? "other GPUs of their host do not map each other"
                                : "one cannot map all the ranks of the other's island");
  }
  if (mapping.state == PeerMapping::State::BeyondPeerLevel) {
    if (mapping.link != PeerLink::Hidden) {
      return asToldBy("their GPUs have no NVLink, and are not known to be as near as the peer level asks",
                      "WEFT_PEER_LEVEL and NCCL_P2P_LEVEL");
    }
    return since(
        "cannot tell whether their GPUs, which are hidden from each other, are as near as WEFT_PEER_LEVEL asks",
        "let each rank see all of the host's GPUs, or unset WEFT_PEER_LEVEL and NCCL_P2P_LEVEL");
  }
  switch (mapping.link) {
    case PeerLink::LosesData:
      return since(
          "the link between their GPUs has lost data, although the driver reports peer access",
          "turn off ACS on the PCI bridges between the GPUs, and turn the IOMMU off or set iommu=pt; a virtual "
          "machine needs ATS instead");
    case PeerLink::NoPeerAccess:
      if (usesHostMemory) return since("their GPUs have no peer access");  // Many hosts can do no better.
      return since("their GPUs have no peer access",
                   "give each team GPUs that have it, as `nvidia-smi topo -p2p r` shows them");
    case PeerLink::Hidden:
      return since("cannot open the memory of each other's GPU, which they do not see",
                   "let each rank see all of the host's GPUs: in CUDA_VISIBLE_DEVICES, in its container, and under "
                   "Slurm with --gpu-bind=none. Instances of MIG never map each other");
    default:
      return since("cannot map each other's memory", "run with WEFT_LOG_LEVEL=warn, and each rank gives its cause");
  }
}

/// For two ranks of one host that are on different islands.
PairTransport explainUnixSocket(const TeamState& state, int peer) {
  PairTransport transport = explainUnmapped(state, peer);
  if (!isGpu(state.teamInfo().device)) return transport;
  if (!state.teamInfo().mayUseHostMemory) {
    transport.reason += ", and WEFT_SHARED_MEMORY is off on a rank";
    transport.advice = "unset WEFT_SHARED_MEMORY and NCCL_SHM_DISABLE; a socket is far slower than shared host memory";
  } else if (state.island().neighbours().contains(peer)) {
    transport.reason += ", and a rank could not get or pin shared host memory";
    transport.remedy = "run with WEFT_LOG_LEVEL=warn, and that rank gives its cause";
  }
  return transport;
}

}  // namespace

LaunchedRank findLaunchedRank() {
  const Launch launch = Launch::fromEnvironment();
  return {launch.rank, launch.size, hostHash()};
}

PairTransport transportTo(const Team& team, int peer) {
  const TeamState& state = *stateOf(team, "Team");
  const TeamInfo& teamInfo = state.teamInfo();
  if (state.island().has(peer)) {
    if (state.island().isInHostMemory()) return explainUnmapped(state, peer);
    if (isGpu(teamInfo.device)) return explainCudaIpc(state.island().neighbours().at(peer).link);
    return {PairKind::SharedMemory, "they are on one host, and map each other's memory"};
  }
  const Endpoint& local = state.networkProxy()->endpoint();
  const Endpoint remote = state.networkProxy()->endpointOf(peer);
  if (local.hostHash() == remote.hostHash()) return explainUnixSocket(state, peer);
  const PairKind kind = isRdma(chooseTransport(local, remote, text("rank {}", peer))) ? PairKind::Rdma : PairKind::Tcp;
  if (isGpu(teamInfo.device) && teamInfo.mapsPeers && teamInfo.machines[peer] == teamInfo.machines[teamInfo.rank]) {
    return {kind, "they are in different containers of one machine", std::string(kRemedyForContainers)};
  }
  const AutoChoice choice = chooseForAuto(local, remote);
  return {kind, std::string(choice.reason),
          choice.wastesNic ? "give all hosts a working NIC on one fabric, and name it in WEFT_HCA_DEVICES; or set "
                             "WEFT_IB_DISABLE=1 on all"
                           : ""};
}

bool usesCrossMemoryAttach(const Team& team) { return stateOf(team, "Team")->readsPeers(); }

void copyForTeam(const Team& team, void* to, const void* from, size_t bytes) {
  copyWith(team.device(), to, from, bytes);
}

}  // namespace weft::detail
