#include "heap/proxy.hpp"

namespace weft::detail {

class HeapProxy::Work final : public ProxyThread::Work {
 public:
  explicit Work(HeapProxy& proxy) : proxy_(proxy) {}

  Turn takeTurn() override {
    bool isBusy = false;
    for (Lane* lane : proxy_.used_) isBusy = lane->advance() || isBusy;
    return isOver_ ? Turn::Finished : isBusy ? Turn::Busy : Turn::Idle;
  }
  void windDown() override { isOver_ = true; }  // The heap has waited for its requests.

 private:
  HeapProxy& proxy_;
  bool isOver_ = false;
};

HeapProxy::HeapProxy(const HeapMemories& own, int ranks, HeapCore& core, Device device)
    : results_(allocateHostBlock(device, HeapTail::kMostStages * sizeof(uint64_t))),
      lanes_(ranks),
      thread_(std::make_unique<Work>(*this)) {
  for (const RegisteredMemory& memory : own) tables_.memories.add(memory);
  core.results = static_cast<uint64_t*>(results_.get());
  core.proxy = this;
  core.helpProxy = [](void* proxy, int rank) { static_cast<HeapProxy*>(proxy)->lanes_[rank].advance(); };
}

void HeapProxy::add(int rank, const Connection& connection, const HeapMemories& theirs, HeapPeer& peer) {
  constexpr uint64_t kSlots = 256;
  const PortQueue& queue = lanes_[rank].queue.emplace(connection, tables_, kSlots);
  used_.push_back(&lanes_[rank]);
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

}  // namespace weft::detail
