#include "team/memory/island.hpp"

#include "bootstrap/collectives.hpp"
#include "core/state.hpp"
#include "platform/work_lifetime.hpp"

namespace weft::detail {

Island::Island(const TeamInfo& teamInfo, Communicator& communicator) : shape_(teamInfo.shape) {
  Bootstrap& bootstrap = *communicator.bootstrap();
  std::map<int, RegisteredMemory> scratch;
  const std::vector<Bytes> descriptors = gatherBytes(bootstrap, "provide its memory", [&] {
    scratch_ = Buffer(teamInfo.device, teamInfo.algorithms->scratchBytes());
    scratch[teamInfo.rank] = RegisteredMemory(std::make_shared<Memory>(
        Service::shared(), scratch_.data(), scratch_.size(), Transport::Auto, Memory::Proof::ByTeam));
    return scratch[teamInfo.rank].serialize();
  });

  const PeerMappings mappings(teamInfo, bootstrap, descriptors, scratch);
  neighbours_ = mappings.byNeighbour();
  topology_.emplace(mappings.labelIslands());
  index_ = topology_->islandOf(teamInfo.rank);
  shape_.ranks = static_cast<int>(members().size());
  shape_.islands = topology_->islands();
  const auto sharesGpu = [&](int rank) { return teamInfo.gpus[rank] == teamInfo.gpus[teamInfo.rank]; };
  if (shape_.onGpu && std::ranges::all_of(members(), sharesGpu)) shape_.link = TeamShape::Link::SameGpu;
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
    view_.local = &view_.own->local;
    view_.faulted = handle.semaphore_.watch_.faulted;
    view_.scratch[peer] = static_cast<Scratch*>(handle.dst_);
    view_.status[peer] = handle.semaphore_.watch_.peer;
  }
}

void Island::abandon() { detail::abandon(std::make_shared<std::vector<MemoryChannel>>(std::move(channels_))); }

}  // namespace weft::detail
