#include "team/memory/peer_mappings.hpp"

#include <numeric>

#include "base/log.hpp"
#include "bootstrap/mesh.hpp"
#include "core/state.hpp"
#include "platform/peer_level.hpp"

namespace weft::detail {

namespace {

using MappingState = PeerMapping::State;
using Proof = std::array<uint64_t, std::extent_v<decltype(Scratch::proofs), 1>>;

/// It differs for each pair, and from the zeros and ones that a broken link gives.
Proof proofFor(size_t writer, size_t owner) {
  Proof proof{};
  std::iota(proof.begin(), proof.end(), 0x5a5a'0000'0000'a500 | writer << 32U | owner << 16U);
  return proof;
}

}  // namespace

PeerMappings::PeerMappings(const TeamInfo& teamInfo, Bootstrap& bootstrap, const std::vector<Bytes>& descriptors,
                           std::map<int, RegisteredMemory>& scratch)
    : teamInfo_(teamInfo), names_(namesOf(bootstrap)), reports_(teamInfo.ranks()) {
  std::map<uint64_t, size_t> latestByHost;
  for (int rank = 0; rank < teamInfo.ranks(); ++rank) {
    const auto [latest, isNew] = latestByHost.try_emplace(teamInfo.hosts[rank], runs_.size());
    if (isNew ||
        std::ssize(runs_[latest->second]) == (teamInfo.mapsPeers || teamInfo.mayUseHostMemory ? kMaxRanks : 1)) {
      latest->second = runs_.size();
      runs_.emplace_back();
    }
    if (rank == teamInfo.rank) std::tie(ownRun_, ownIndex_) = std::pair(latest->second, runs_[latest->second].size());
    runs_[latest->second].push_back(rank);
  }

  for (size_t index = 0; index < ownRun().size(); ++index) {
    if (index != ownIndex_ && !teamInfo.mapsPeers) continue;
    mapNeighbour(index, scratch[ownRun()[index]], descriptors[ownRun()[index]]);
  }
  reports_[teamInfo.rank].hasReceived.fill(true);
  if (isGpu(teamInfo.device) && teamInfo.mapsPeers && std::ssize(runs_) < teamInfo.ranks()) prove(bootstrap);
  bootstrap.allGather(reports_.data(), sizeof(Report));

  for (size_t index = 0; index < ownRun().size(); ++index) {
    if (addresses_[index] == nullptr || !isGpu(teamInfo.device)) continue;
    const bool hasArrived = between(ownRun(), ownIndex_, index).state == MappingState::Works;
    noteProof(teamInfo.device.id, teamInfo.gpus[ownRun()[index]], hasArrived);
    if (!hasArrived) whyUnmapped_[index] = kLinkLostData;
  }
}

void PeerMappings::mapNeighbour(size_t index, RegisteredMemory& memory, ByteView descriptor) {
  const int rank = ownRun()[index];
  const Device device = teamInfo_.device;
  PeerMapping& mapping = reports_[teamInfo_.rank].mappings[index];
  try {
    if (isGpu(device)) {
      mapping.link = linkBetween(device.id, teamInfo_.gpus[rank]);
      if (!isWithinPeerLevel(device.id, teamInfo_.gpus[rank])) {
        mapping.state = MappingState::BeyondPeerLevel;
        throwBeyondPeerLevel(device.id);
      }
    }
    if (index != ownIndex_) memory = readMemory(descriptor, device);
    addresses_[index] =
        reinterpret_cast<Scratch*>(inside(memory).addressFor(device, text("the scratch of {}", names_.of(rank))));
    mapping.state = MappingState::Works;
  } catch (const BaseError& error) {
    if (index == ownIndex_) throw;
    whyUnmapped_[index] = messageOf(error);
  }
}

// The driver maps a peer's memory even where ACS or an IOMMU drops what goes there. A kernel moves the data, since the
// driver may take a copy another way. The owner checks it too, since the writer might read it from its own cache.
void PeerMappings::prove(Bootstrap& bootstrap) {
  struct Staging {
    std::array<Proof, kMaxRanks> written;
    std::array<Proof, kMaxRanks> readBack;
    std::array<Proof, kMaxRanks> received;
  };
  const Clock::time_point start = Clock::now();
  const std::shared_ptr<void> pinned = allocateHostBlock(teamInfo_.device, sizeof(Staging));
  Staging& staging = *static_cast<Staging*>(pinned.get());
  const auto copyOf = [](auto& to, const auto& from) {
    return Copy{reinterpret_cast<char*>(&to), reinterpret_cast<const char*>(&from), sizeof to};
  };
  std::vector<Copy> writes;
  std::vector<Copy> reads{copyOf(staging.received, addresses_[ownIndex_]->proofs)};
  for (size_t index = 0; index < ownRun().size(); ++index) {
    if (addresses_[index] == nullptr) continue;
    staging.written[index] = proofFor(ownIndex_, index);
    writes.push_back(copyOf(addresses_[index]->proofs[ownIndex_], staging.written[index]));
    reads.push_back(copyOf(staging.readBack[index], addresses_[index]->proofs[ownIndex_]));
  }

  // Not on the connections' queue, whose copies a kernel that leaves no room for these may be waiting for.
  SideQueue queue(requireGpu().createQueue(teamInfo_.device.id), pinned);
  queue->loadKernels();
  const auto carryOut = [&](std::span<const Copy> copies) {
    try {
      queue->gather(copies);
      queue.drain();
    } catch (const BaseError& error) {
      throwError(ErrorCode::SystemError,
                 "{} failed as it first touched its peers' GPU memory: {}. ACS or an IOMMU can cause that; "
                 "WEFT_PEER_MAPPING=off avoids those links",
                 names_.of(teamInfo_.rank), messageOf(error));
    }
  };
  carryOut(writes);
  bootstrap.barrier();
  carryOut(reads);

  Report& own = reports_[teamInfo_.rank];
  for (size_t index = 0; index < ownRun().size(); ++index) {
    own.hasReceived[index] = staging.received[index] == proofFor(index, ownIndex_);
    if (staging.readBack[index] != staging.written[index])
      own.mappings[index] = {MappingState::Fails, PeerLink::LosesData};
  }
  log(LogLevel::Debug,
      text("{} proved its mappings in {} s", names_.of(teamInfo_.rank), toSeconds(Clock::now() - start)));
}

PeerMapping PeerMappings::between(const std::vector<int>& run, size_t from, size_t to) const {
  const PeerMapping mapping = reports_[run[from]].mappings[to];
  const bool isLost = mapping.state == MappingState::Works && !reports_[run[to]].hasReceived[from];
  return isLost ? PeerMapping{MappingState::Fails, PeerLink::LosesData} : mapping;
}

// A rank joins the first island in its run whose members all map it and are mapped by it.
std::vector<int> PeerMappings::labelIslands() const {
  std::vector<int> labels(teamInfo_.ranks());
  for (const std::vector<int>& run : runs_) {
    const auto works = [&](size_t from, size_t to) { return between(run, from, to).state == MappingState::Works; };
    for (size_t index = 0; index < run.size(); ++index) {
      std::set<int> barred;
      for (size_t other = 0; other < index; ++other) {
        if (!works(index, other) || !works(other, index)) barred.insert(labels[run[other]]);
      }
      labels[run[index]] = run[index];
      labels[run[index]] = labels[*std::ranges::find_if(run, [&](int rank) { return !barred.contains(labels[rank]); })];
    }
  }
  return labels;
}

std::vector<std::vector<int>> PeerMappings::dividedRuns() const {
  const std::vector<int> labels = labelIslands();
  std::vector<std::vector<int>> divided;
  std::ranges::copy_if(runs_, std::back_inserter(divided), [&](const std::vector<int>& run) {
    return std::ranges::any_of(run, [&](int rank) { return labels[rank] != labels[run.front()]; });
  });
  return divided;
}

std::map<int, PeerMapping> PeerMappings::byNeighbour() const {
  std::map<int, PeerMapping> all;
  for (size_t index = 0; index < ownRun().size(); ++index) {
    const PeerMapping there = between(ownRun(), ownIndex_, index);
    const PeerMapping back = between(ownRun(), index, ownIndex_);
    all[ownRun()[index]] = {std::max(there.state, back.state), std::max(there.link, back.link)};
  }
  return all;
}

void PeerMappings::logUnmapped(bool usesHostMemory) const {
  const char* route = usesHostMemory ? "shared host memory" : "a socket, which is slow";
  if (!teamInfo_.mapsPeers && std::ranges::count(teamInfo_.hosts, teamInfo_.hosts[teamInfo_.rank]) > 1) {
    log(LogLevel::Info, text("{} reaches each rank of its host through {}: on a rank, WEFT_PEER_MAPPING is off, or "
                             "NCCL_P2P_DISABLE or NCCL_P2P_LEVEL turns it off",
                             names_.of(teamInfo_.rank), route));
  }
  for (const auto& [index, reason] : whyUnmapped_) {
    // Many hosts have no peer access, but a link that loses data needs repair.
    const bool isUsual = usesHostMemory && between(ownRun(), ownIndex_, index).link != PeerLink::LosesData;
    log(isUsual ? LogLevel::Info : LogLevel::Warning,
        text("{} reaches {} through {}: {}", names_.of(teamInfo_.rank), names_.of(ownRun()[index]), route, reason));
  }
}

}  // namespace weft::detail
