#include "team/memory/island.hpp"

#include "bootstrap/collectives.hpp"
#include "core/connection_state.hpp"
#include "platform/work_lifetime.hpp"
#include "team/memory/host_scratch.hpp"
#include "team/memory/pinned_views.hpp"

namespace weft::detail {

Island::Island(const TeamInfo& teamInfo, Communicator& communicator) : shape_(teamInfo.shape) {
  if (shape_.onGpu) unpinDroppedViews();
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
  std::vector<int> labels = mappings.labelIslands();
  if (teamInfo.mayUseHostMemory) {
    HostScratch shared = HostScratch::share(teamInfo, bootstrap, mappings.dividedRuns());
    for (const std::vector<int>& run : shared.runs) {
      for (const int rank : run) labels[rank] = run.front();
    }
    hostViews_ = std::move(shared.views);
  }
  mappings.logUnmapped(isInHostMemory());
  topology_.emplace(labels);
  index_ = topology_->islandOf(teamInfo.rank);
  shape_.ranks = static_cast<int>(members().size());
  shape_.islands = topology_->islands();

  view_.rank = topology_->indexOf(teamInfo.rank);
  view_.size = shape_.ranks;
  view_.vectors = teamInfo.vectors;
  view_.hasIndependentMessages = teamInfo.hasIndependentMessages;
  if (isInHostMemory()) {
    useHostScratch(teamInfo);
  } else {
    useMappedScratch(teamInfo, scratch);
  }
  // A tuning table is measured on ranks that map each other.
  teamInfo.algorithms->prefer(teamInfo.preferredAlgorithm, isInHostMemory()
                                                               ? std::vector<TuningRow>()
                                                               : teamInfo.tuning.rowsFor(shape_.onGpu, shape_.ranks));
  watchMembers(teamInfo, communicator);
}

Island::~Island() {
  hostViews_.clear();
  if (shape_.onGpu) unpinDroppedViews();
}

void Island::useMappedScratch(const TeamInfo& teamInfo, const std::map<int, RegisteredMemory>& scratch) {
  const auto sharesGpu = [&](int rank) { return teamInfo.gpus[rank] == teamInfo.gpus[teamInfo.rank]; };
  if (shape_.onGpu && std::ranges::all_of(members(), sharesGpu)) shape_.link = TeamShape::Link::SameGpu;
  for (int peer = 0; peer < view_.size; ++peer) {
    const RegisteredMemory& memory = scratch.at(members()[peer]);
    if (peer != view_.rank) peersScratch_.push_back(memory);
    view_.scratch[peer] = static_cast<Scratch*>(memory.data());
  }
  view_.own = view_.scratch[view_.rank];
  view_.local = &view_.own->local;
}

void Island::useHostScratch(const TeamInfo& teamInfo) {
  shape_.link = TeamShape::Link::HostMemory;
  view_.isInHostMemory = true;
  for (int peer = 0; peer < view_.size; ++peer)
    view_.scratch[peer] = reinterpret_cast<Scratch*>(hostViews_[peer].get());
  view_.own = view_.scratch[view_.rank];
  scratch_ = Buffer(teamInfo.device, sizeof(Scratch::Local));
  view_.local = static_cast<Scratch::Local*>(scratch_.data());
}

void Island::watchMembers(const TeamInfo& teamInfo, Communicator& communicator) {
  std::vector<std::shared_future<Connection>> pending;
  for (const int rank : members()) {
    pending.push_back(communicator.connect(makeEndpoint({Transport::Auto, teamInfo.device}, Reach::ThisHost), rank));
  }
  for (int peer = 0; peer < view_.size; ++peer) {
    const Watch watch = inside(connections_.emplace_back(pending[peer].get())).peer.watch();
    view_.faulted = watch.faulted;
    view_.status[peer] = watch.peer;
  }
}

void Island::abandon() {
  auto touched = std::tuple(scratch_, peersScratch_, hostViews_, connections_);
  detail::abandon(std::make_shared<decltype(touched)>(std::move(touched)));
}

}  // namespace weft::detail
