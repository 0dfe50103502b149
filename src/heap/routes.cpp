#include "heap/routes.hpp"

#include "base/log.hpp"
#include "bootstrap/collectives.hpp"
#include "channel/nic_ports.hpp"
#include "platform/device.hpp"
#include "platform/peer_level.hpp"

namespace weft::detail {

class HeapProxy::Work final : public ProxyThread::Work {
 public:
  explicit Work(HeapProxy& proxy) : proxy_(proxy) {}

  Turn takeTurn() override {
    bool isBusy = false;
    for (PeerQueue* each : proxy_.used_) isBusy = each->advance() || isBusy;
    return isOver_ ? Turn::Finished : isBusy ? Turn::Busy : Turn::Idle;
  }
  void windDown() override { isOver_ = true; }  // The heap has waited for its requests.

 private:
  HeapProxy& proxy_;
  bool isOver_ = false;
};

HeapProxy::HeapProxy(const HeapMemories& own, int ranks, HeapCore& core, Device device)
    : results_(allocateHostBlock(device, HeapTail::kMostStages * sizeof(uint64_t))),
      queues_(ranks),
      thread_(std::make_unique<Work>(*this)) {
  for (const RegisteredMemory& memory : own) tables_.memories.add(memory);
  core.results = static_cast<uint64_t*>(results_.get());
  core.proxy = this;
  core.helpProxy = [](void* proxy, int rank) { static_cast<HeapProxy*>(proxy)->queues_[rank].advance(); };
}

void HeapProxy::add(int rank, const Connection& connection, const HeapMemories& theirs, HeapPeer& peer) {
  constexpr uint64_t kSlots = 256;
  const PortQueue& queue = queues_[rank].queue.emplace(connection, tables_, kSlots);
  used_.push_back(&queues_[rank]);
  rings_.push_back(queue.ring());
  peer.ring = queue.handle();
  peer.firstId = tables_.memories.next(kHeapSegments + 1);
  for (const RegisteredMemory& memory : theirs) tables_.memories.add(memory);
  // Small puts are sent from their slots.
  const MemoryId slots = tables_.memories.add(
      connection.context()->registerMemory(peer.ring.slots, kSlots * sizeof(PortSlot), Transport::Auto));

  const Memory* remote = &inside(theirs.front());
  for (const MemoryId local : {MemoryId{0}, slots}) {
    inside(connection).prepare({Verb::Write, remote, &inside(tables_.memories.at(local))});
  }
  inside(connection).prepare({Verb::Store, remote});
}

HeapRoutes::HeapRoutes(TeamState& team, const HeapSegments& segments, const HeapOptions& options)
    : team_(team),
      teamInfo_(team.teamInfo()),
      isolatesRanks_(options.isolatesRanks),
      peers_(teamInfo_.ranks()),
      memories_(teamInfo_.ranks()) {
  connect(options, mapPeers(segments, options));
}

HeapRoutes::~HeapRoutes() {  // NOLINT(bugprone-exception-escape): no connection is empty
  const auto awaitOrStop = [](std::span<const Connection> connections, const auto& await) {
    try {
      await();
    } catch (const std::exception& error) {
      log(LogLevel::Debug, error.what());
      // A carrier may still hold on to the proxy's memory.
      for (const Connection& connection : connections) inside(connection).carrier().stop();
    }
  };
  if (!isolatesRanks_) {
    awaitOrStop(connections_, [&] { awaitRequests(); });
    return;
  }
  for (const Connection& connection : connections_) awaitOrStop({&connection, 1}, [&] { inside(connection).enter(); });
}

std::shared_ptr<FaultDomain> HeapRoutes::domainForPeer() const {
  if (!isolatesRanks_) return team_.domain().shared_from_this();
  DomainOptions options = team_.domain().options();
  options.timeout = team_.domain().timeout();
  options.waitsForLateRanks = false;
  options.hostWaits = nullptr;
  return std::make_shared<FaultDomain>(options);
}

bool HeapRoutes::mapPeers(const HeapSegments& segments, const HeapOptions& options) {
  const bool mayMap = options.transport == Transport::Auto && teamInfo_.mapsPeers;
  Bootstrap& bootstrap = *team_.links().bootstrap;
  const std::vector<Bytes> descriptors = gatherBytes(bootstrap, "provide its heap", [&] {
    Writer writer;
    for (uint32_t index = 0; index < kHeapSegments; ++index) {
      core_.bases[index] = segments[index].data();
      core_.sizes[index] = segments[index].size();
      const size_t bytes = segments[index].size() + (index == 0 ? tailBytesFor(options) : 0);
      memories_[teamInfo_.rank][index] = context_->registerMemory(segments[index].data(), bytes, Transport::Auto);
      if (options.copiesWithKernels && index == 0) inside(memories_[teamInfo_.rank][0]).ownRegion().stageWithKernels();
      writer.putBytes(memories_[teamInfo_.rank][index].serialize());
    }
    return writer.take();
  });

  const RankNames& names = team_.domain().names();
  std::vector<uint8_t> mapsAll(teamInfo_.ranks(), 1);
  for (int rank = 0; rank < teamInfo_.ranks(); ++rank) {
    Reader reader(descriptors[rank], "rank's heap");
    for (uint32_t index = 0; index < kHeapSegments; ++index) {
      RegisteredMemory& memory = memories_[rank][index];
      if (rank != teamInfo_.rank) memory = readMemory(reader.getBytes(), teamInfo_.device);
      if (memory.size() == 0) continue;
      try {
        if (rank == teamInfo_.rank || (mayMap && teamInfo_.hosts[rank] == teamInfo_.hosts[teamInfo_.rank])) {
          if (isGpu(teamInfo_.device) && !isWithinPeerLevel(teamInfo_.device.id, teamInfo_.gpus[rank]))
            throwBeyondPeerLevel(teamInfo_.device.id);
          peers_[rank].bases[index] =
              inside(memory).addressFor(teamInfo_.device, text("the heap of {}", names.of(rank)));
        }
      } catch (const BaseError& error) {
        log(index == 0 ? LogLevel::Warning : LogLevel::Info, text("{}, so access to it is slow", error.what()));
      }
      // Only the first segment decides how requests keep their order.
      if (peers_[rank].bases[0] == nullptr) peers_[rank].bases[index] = nullptr;
      if (peers_[rank].bases[index] == nullptr) {
        peers_[rank].isFar = true;
        mapsAll[teamInfo_.rank] = 0;
      }
    }
    // Over a link without atomics, the owner's GPU carries them out.
    HeapPeer& peer = peers_[rank];
    peer.hasAtomics = peer.bases[0] != nullptr && inside(memories_[rank][0]).hasAtomicsFor(teamInfo_.device);
    peer.isFar |= !peer.hasAtomics;
    if (peer.bases[0] != nullptr && !peer.hasAtomics)
      log(LogLevel::Info,
          text("the link to {} has no atomics, so those on its heap go through a proxy", names.of(rank)));
  }
  bootstrap.allGather(mapsAll.data(), 1);
  return std::ranges::count(mapsAll, 0) == 0;
}

void HeapRoutes::connect(const HeapOptions& options, bool isAllMapped) {
  Bootstrap& bootstrap = *team_.links().bootstrap;
  const RankNames& names = team_.domain().names();
  Endpoint own;
  const std::vector<Bytes> roster = gatherBytes(bootstrap, "open an endpoint", [&] {
    EndpointConfig config{options.transport, teamInfo_.device, -1, options.ib};
    if (!crossesHosts(config.transport) && config.transport != Transport::Auto) {
      throwInvalid("a heap's transport is Auto, Ethernet, or IB0 to IB7, not {}", printed(config.transport));
    }
    const bool postsToNic = rdmaTransport().modeOf(config.ib) == IbConfig::Mode::Device && !isAllMapped &&
                            config.transport != Transport::Ethernet && !isolatesRanks_;
    // If the owner's processor does all atomics, mapped ranks need not send theirs through the NIC.
    config.ib.mode = postsToNic ? IbConfig::Mode::Device : IbConfig::Mode::HostNoAtomic;
    if (postsToNic && config.transport == Transport::Auto) {
      config.transport = Transport::IB0;
      if (config.ib.deviceIndex < 0)
        config.ib.deviceIndex = static_cast<int>(rdmaTransport().nearestNic(teamInfo_.device, config.ib));
    }
    own = makeEndpoint(config, teamInfo_.spansHosts() ? Reach::AnyHost : Reach::ThisHost);
    return own.serialize();
  });

  gatherBytes(bootstrap, "connect its heap", [&] {
    for (int rank = 0; rank < teamInfo_.ranks(); ++rank) {
      const Endpoint theirs = Endpoint::deserialize(roster[rank]);
      if (theirs.config().ib.mode != own.config().ib.mode) {
        throwInvalid("of {} and {}, only one uses the mode Device", names.of(teamInfo_.rank), names.of(rank));
      }
      const ConnectionRole role{domainForPeer(), names.of(rank), rank};
      connections_.emplace_back(std::make_shared<ConnectionState>(context_, own, theirs, role));
      peers_[rank].watch = inside(connections_.back()).peer.watch();
    }
    if (own.config().ib.mode == IbConfig::Mode::Device) {
      openPool(options.contexts);
    } else {
      startProxy();
    }
    upload();
    return Bytes();
  });
}

void HeapRoutes::openPool(int contexts) {
  const NicContextPool& pool = pool_.emplace(connections_, contexts);
  core_.pool = pool.deviceHandle();
  for (uint32_t index = 0; index < kHeapSegments && core_.sizes[index] > 0; ++index) {
    core_.windows[index] = pool.localMemory(memories_[teamInfo_.rank][index]).window_;
    for (int rank = 0; rank < teamInfo_.ranks(); ++rank) {
      peers_[rank].windows[index] = pool.remoteMemory(rank, memories_[rank][index]).window_;
      peers_[rank].isFar = true;
    }
  }
}

void HeapRoutes::startProxy() {
  if (std::ranges::none_of(peers_, &HeapPeer::isFar)) return;
  HeapProxy& proxy = proxy_.emplace(memories_[teamInfo_.rank], teamInfo_.ranks(), core_, teamInfo_.device);
  for (int rank = 0; rank < teamInfo_.ranks(); ++rank) {
    if (peers_[rank].isFar) proxy.add(rank, connections_[rank], memories_[rank], peers_[rank]);
  }
  proxy.start();
}

void HeapRoutes::upload() {
  const size_t tableBytes = peers_.size() * sizeof(HeapPeer);
  onDevice_ = allocatePrivateBlock(teamInfo_.device, sizeof(HeapCore) + tableBytes);
  auto* core = static_cast<HeapCore*>(onDevice_.get());
  core_.peers = reinterpret_cast<const HeapPeer*>(core + 1);
  core_.rank = teamInfo_.rank;
  core_.size = teamInfo_.ranks();
  core_.stages = isGpu(teamInfo_.device) ? HeapTail::kMostStages : 4;
  copyToDevice(teamInfo_.device, core, core_);
  copyWith(teamInfo_.device, core + 1, peers_.data(), tableBytes);

  const auto lacksAtomics = [](const HeapPeer& peer) { return peer.bases[0] != nullptr && !peer.hasAtomics; };
  handle_ = {core,
             core_.bases[0],
             core_.sizes[0],
             peers_[teamInfo_.rank].watch,
             core_.rank,
             core_.size,
             0,
             0,
             pool_ || proxy_,
             !pool_ && std::ranges::none_of(peers_, lacksAtomics),
             {},
             nullptr,
             0};
  constexpr uint32_t kMostNear = SymmetricHeapDeviceHandle::kMostNear;
  const auto isMapped = [&](size_t rank) { return rank < peers_.size() && peers_[rank].bases[0] != nullptr; };
  uint32_t& first = handle_.firstNear_ = teamInfo_.rank;
  while (teamInfo_.rank - first + 1 < kMostNear && first > 0 && isMapped(first - 1)) --first;
  for (uint32_t& count = handle_.nearCount_; count < kMostNear && isMapped(first + count); ++count) {
    handle_.near_[count] = peers_[first + count].bases[0];
  }
}

void HeapRoutes::awaitRequests() const {
  if (pool_) finishPosts(*pool_);
  if (proxy_) {
    for (const Connection& connection : connections_) inside(connection).enter();
  }
  team_.check();
}

void HeapRoutes::finish() const {
  awaitRequests();
  if (!pool_ || !isGpu(teamInfo_.device)) return;
  // A write to a GPU may still be on the bus when it is complete, but a read comes after it.
  const uint64_t unused = core_.sizes[0] + offsetof(HeapTail, unused);
  for (int rank = 0; rank < teamInfo_.ranks(); ++rank) {
    connections_[rank].read(memories_[teamInfo_.rank][0], unused, memories_[rank][0], unused + 1, 1);
  }
  for (const Connection& connection : connections_) connection.flush();
}

}  // namespace weft::detail
