#include "transport/ib/device_path.hpp"

#include "platform/device.hpp"
#include "transport/ib/verbs/dynamic.hpp"

namespace weft::detail::ib {

namespace {

/// One initiator serves its targets one after another, so a few keep a slow peer from holding up all others.
constexpr size_t kInitiators = 4;

struct Initiators {
  struct Shared {
    std::array<std::weak_ptr<DeviceQueue>, kInitiators> queues;
    size_t turns = 0;
  };

  std::mutex mutex;
  /// By fault domain, NIC, port, GID and GPU. A queue keeps its domain alive.
  std::map<std::tuple<const FaultDomain*, uint64_t, uint8_t, uint8_t, int>, Shared> shared;
};

std::shared_ptr<DeviceQueue> shareInitiator(const IbPeer& ibPeer) {
  const Port& port = ibPeer.ibEndpoint().rails().front();
  const Device device = ibPeer.ibEndpoint().device();
  auto& initiators = perProcess<Initiators>();
  const std::scoped_lock lock(initiators.mutex);
  std::erase_if(initiators.shared, [](const auto& each) {
    return std::ranges::all_of(each.second.queues, [](const auto& queue) { return queue.expired(); });
  });
  Initiators::Shared& shared = initiators.shared[{&ibPeer.peer().domain(), port.nic->id(), port.number, port.gidIndex,
                                                  isGpu(device) ? device.id : -1}];
  std::weak_ptr<DeviceQueue>& next = shared.queues[shared.turns++ % kInitiators];
  std::shared_ptr<DeviceQueue> queue = next.lock();
  if (!queue) next = queue = IbDevicePath::makeQueue(ibPeer, DeviceQueue::User::PortChannels);
  return queue;
}

void requireReach(const MemoryKey& key, std::string_view whose) {
  if (key.reach != MemoryKey::Reach::None) return;
  throwInvalid(
      "the mode Device needs memory that the NIC can reach, which that of {} is not. Managed memory needs reliable "
      "connections and a NIC with on-demand paging, and a GPU's needs NVIDIA's open kernel modules or nvidia-peermem; "
      "the mode Host would stage it",
      whose);
}

NicWindow windowOf(const MemoryKey& key, uint32_t access, uint64_t bytes, std::string_view whose) {
  if (bytes == 0) return {1, 0, nullptr, 0, key.place};
  requireReach(key, whose);
  return {key.reach == MemoryKey::Reach::Gone ? 0 : key.address, bytes, nullptr, access, key.place};
}

}  // namespace

NicWindow localWindow(const IbPeer& ibPeer, const Memory& memory) {
  const MemoryKey key = ibPeer.localKey(memory, 0);
  NicWindow window = windowOf(key, key.local, memory.size(), ibPeer.peer().domain().options().ownName);
  const Device device = ibPeer.ibEndpoint().device();
  if (memory.isAddressableBy(device) && (key.place == kHostMemory || key.place == device.id)) {
    window.readable = memory.addressFor(device, "a source");
  }
  return window;
}

NicWindow remoteWindow(IbPeer& ibPeer, const Memory& memory) {
  const MemoryKey key = ibPeer.await([&] { return ibPeer.tryRemoteKey(memory, 0); });
  return windowOf(key, key.remote, memory.size(), ibPeer.peer().name());
}

std::shared_ptr<DeviceQueue> IbDevicePath::makeQueue(const IbPeer& ibPeer, DeviceQueue::User user) {
  return std::make_shared<DeviceQueue>(ibPeer.ibEndpoint().rails().front(), ibPeer.ibEndpoint().device(),
                                       ibPeer.peer().domain().shared_from_this(), user);
}

std::unique_ptr<IbDevicePath> IbDevicePath::forPortChannels(IbPeer& ibPeer) {
  const Device device = ibPeer.ibEndpoint().device();
  auto path = std::make_unique<IbDevicePath>(ibPeer, ibPeer.ibEndpoint().options().isDynamic
                                                         ? shareInitiator(ibPeer)
                                                         : makeQueue(ibPeer, DeviceQueue::User::PortChannels));
  path->copy_ = allocatePrivateBlock(device, sizeof(NicPath));
  copyToDevice(device, path->onDevice(), path->start_);
  return path;
}

IbDevicePath::IbDevicePath(IbPeer& ibPeer, std::shared_ptr<DeviceQueue> queue)
    : ibPeer_(ibPeer), queue_(std::move(queue)) {
  const Port& port = ibPeer.ibEndpoint().rails().front();
  const PortAddress& theirs = ibPeer.theirRails().front();
  const MemoryKey ownSink = keyFor(ibPeer.ibEndpoint().sink(), port);  // It is open for as long as the endpoint lives.
  const MemoryKey sink = ibPeer.await([&] { return ibPeer.trySinkKey(); });
  start_.ownSink = windowOf(ownSink, ownSink.local, kCellBytes, ibPeer.peer().domain().options().ownName);
  start_.sink = windowOf(sink, sink.remote, kCellBytes, ibPeer.peer().name());
  start_.queue = queue_->onDevice();
  start_.watch = ibPeer.peer().watch();
  start_.maxMessage = ibPeer.maxMessage(0);

  if (port.options.isDynamic) {
    if (port.address.mtu != theirs.mtu) {
      throwInvalid("dynamic connections need the same MTU on {} as at {}; set it, or WEFT_IB_CONNECTION=reliable",
                   port.describe(), ibPeer.peer().name());
    }
    const auto [key, number] = ibPeer.askAndWait(DynamicRequest{});
    requirePairNumber(number);
    start_.route = std::bit_cast<NicRoute>(addressVector(port, theirs, number, key));
  } else {
    const PairAddress own = PairAddress::of(queue_->pair());
    const PairAddress remote = ibPeer.askAndWait(PairRequest{port.address, own, 0, 0});
    remotePair_ = {nullptr, [&ibPeer, remote](void*) { ibPeer.ask(ReleaseRequest{remote.number}); }};
    connectReliable(queue_->pair(), port, own, theirs, remote);
  }
  naming_ = queue_->addPeer(ibPeer.peer());
}

}  // namespace weft::detail::ib
