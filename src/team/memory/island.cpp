#include "team/memory/island.hpp"

#include "base/log.hpp"
#include "bootstrap/collectives.hpp"
#include "core/state.hpp"
#include "platform/peer_level.hpp"
#include "team/memory/window.hpp"

namespace weft::detail {

namespace {

/// For each rank, the ranks that it may share an island with: those of its host, cut into runs that are not too long.
std::vector<std::vector<int>> listNeighbours(const TeamInfo& teamInfo) {
  std::vector<std::vector<int>> runs;
  std::map<uint64_t, size_t> latestByHost;
  for (int rank = 0; rank < teamInfo.ranks(); ++rank) {
    const auto [latest, isNew] = latestByHost.try_emplace(teamInfo.hosts[rank], runs.size());
    if (isNew || std::ssize(runs[latest->second]) == (teamInfo.mapsPeers ? kMaxRanks : 1)) {
      latest->second = runs.size();
      runs.emplace_back();
    }
    runs[latest->second].push_back(rank);
  }
  return runs;
}

/// A rank joins the first island in its run whose members all map it and are mapped by it. `mapped` has a bit for each
/// rank of the run.
std::vector<int> labelIslands(const std::vector<std::vector<int>>& runs, const std::vector<uint32_t>& mapped) {
  std::vector<int> labels(mapped.size());
  for (const std::vector<int>& run : runs) {
    for (size_t index = 0; index < run.size(); ++index) {
      std::set<int> barred;
      for (size_t other = 0; other < index; ++other) {
        if ((mapped[run[index]] >> other & mapped[run[other]] >> index & 1U) == 0) barred.insert(labels[run[other]]);
      }
      labels[run[index]] = run[index];
      labels[run[index]] = labels[*std::ranges::find_if(run, [&](int rank) { return !barred.contains(labels[rank]); })];
    }
  }
  return labels;
}

}  // namespace

Island::Island(const TeamInfo& teamInfo, Communicator& communicator) : shape_(teamInfo.shape) {
  Bootstrap& bootstrap = *communicator.bootstrap();
  std::map<int, RegisteredMemory> scratch;
  const std::vector<Bytes> descriptors = gatherBytes(bootstrap, "provide its memory", [&] {
    scratch_ = Buffer(teamInfo.device, teamInfo.algorithms->scratchBytes());
    scratch[teamInfo.rank] = communicator.registerMemory(scratch_.data(), scratch_.size(), Transport::Auto);
    return scratch[teamInfo.rank].serialize();
  });

  const std::vector<std::vector<int>> runs = listNeighbours(teamInfo);
  const auto& run =
      *std::ranges::find_if(runs, [&](const auto& each) { return std::ranges::count(each, teamInfo.rank) > 0; });
  std::vector<uint32_t> mapped(teamInfo.ranks());
  for (size_t index = 0; index < run.size(); ++index) {
    const int rank = run[index];
    try {
      if (isGpu(teamInfo.device)) requireWithinPeerLevel(teamInfo.device.id, teamInfo.gpus[rank]);
      if (rank != teamInfo.rank) scratch[rank] = readMemory(descriptors[rank], teamInfo.device);
      inside(scratch[rank]).addressFor(teamInfo.device, text("the scratch of rank {}", rank));
      mapped[teamInfo.rank] |= 1U << index;
    } catch (const BaseError& error) {
      log(LogLevel::Warning,
          text("rank {} reaches rank {} through a socket, which is slow: {}", teamInfo.rank, rank, error.what()));
    }
  }
  bootstrap.allGather(mapped.data(), sizeof(uint32_t));
  topology_.emplace(labelIslands(runs, mapped));
  index_ = topology_->islandOf(teamInfo.rank);
  shape_.ranks = static_cast<int>(members().size());
  shape_.islands = topology_->islands();
  teamInfo.algorithms->prefer(teamInfo.preferredAlgorithm, teamInfo.tuning.rowsFor(shape_.onGpu, shape_.ranks));
  connect(teamInfo, communicator, scratch);
}

void Island::connect(const TeamInfo& teamInfo, Communicator& communicator,
                     const std::map<int, RegisteredMemory>& scratch) {
  std::vector<std::shared_future<Connection>> connections;
  std::vector<std::shared_future<Semaphore>> semaphores;
  for (const int rank : members()) {
    connections.push_back(
        communicator.connect(makeEndpoint({Transport::Auto, teamInfo.device}, Reach::ThisHost), rank));
  }
  for (const int rank : members())
    semaphores.push_back(communicator.buildSemaphore(connections[semaphores.size()].get(), rank));

  view_.rank = topology_->indexOf(teamInfo.rank);
  view_.size = shape_.ranks;
  view_.vectors = teamInfo.vectors;
  view_.hasIndependentMessages = teamInfo.hasIndependentMessages;
  for (int peer = 0; peer < view_.size; ++peer) {
    const MemoryChannelDeviceHandle handle =
        channels_.emplace_back(semaphores[peer].get(), scratch.at(members()[peer]), scratch.at(teamInfo.rank))
            .deviceHandle();
    if (peer != view_.rank) peersScratch_.push_back(scratch.at(members()[peer]));
    view_.own = static_cast<Scratch*>(handle.src_);
    view_.faulted = handle.semaphore_.watch_.faulted;
    view_.scratch[peer] = static_cast<Scratch*>(handle.dst_);
    view_.status[peer] = handle.semaphore_.watch_.peer;
  }
}

void Island::abandon() { detail::abandon(std::make_shared<std::vector<MemoryChannel>>(std::move(channels_))); }

}  // namespace weft::detail
