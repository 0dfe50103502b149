#include "channel/nic_ports.hpp"
#include "core/connection_state.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"

namespace weft {

namespace detail {

struct NicContextPoolState {
  NicContextPoolState(const std::vector<Connection>& peers, int contexts);

  ConnectionState& peerAt(int index) const {
    if (index < 0 || index >= std::ssize(peers))
      throwInvalid("the pool has no peer {}; it has {}", index, peers.size());
    return inside(peers[index]);
  }
  DevicePosting& postingAt(int index) const { return *peerAt(index).carrier().devicePosting(); }

  const std::vector<Connection> peers;
  std::shared_ptr<void> memory;
  std::vector<std::unique_ptr<DevicePath>> paths;
  NicContextPoolDeviceHandle handle{};
};

NicContextPoolState::NicContextPoolState(const std::vector<Connection>& peers, int contexts) : peers(peers) {
  constexpr int kMaxContexts = 4096;
  if (contexts < 1 || contexts > kMaxContexts)
    throwInvalid("a pool has from 1 to {} contexts, not {}", kMaxContexts, contexts);
  if (peers.empty()) throwInvalid("a pool of contexts needs at least one connection");
  for (int index = 0; index < std::ssize(peers); ++index) {
    peerAt(index).check();
    if (peerAt(index).carrier().devicePosting() == nullptr) {
      throwInvalid("the connection to {} is not in the mode Device", peerAt(index).peer.name());
    }
    if (&peerAt(index).peer.domain() != &peerAt(0).peer.domain() || !postingAt(index).sharesNicWith(postingAt(0))) {
      throwInvalid(
          "a pool's connections must share their communicator, device and NIC; that to {} differs from the first",
          peerAt(index).peer.name());
    }
  }

  const Device device = peers.front().localDevice();
  std::vector<NicPath> starts;
  for (int context = 0; context < contexts; ++context) {
    for (int index = 0; index < std::ssize(peers); ++index) {
      paths.push_back(postingAt(index).openPath(index > 0 ? paths.back().get() : nullptr));
      starts.push_back(paths.back()->start());
    }
  }
  const size_t pathBytes = starts.size() * sizeof(NicPath);
  memory = allocatePrivateBlock(device, pathBytes + contexts * sizeof(uint64_t));
  copyWith(device, memory.get(), starts.data(), pathBytes);
  auto* first = static_cast<NicPath*>(memory.get());
  handle = {first, reinterpret_cast<uint64_t*>(first + starts.size()), static_cast<uint32_t>(contexts),
            static_cast<uint32_t>(peers.size())};
}

namespace {

NicContextPoolState& poolOf(const NicContextPool& pool) { return *stateOf(pool, "NicContextPool"); }

}  // namespace

void finishPosts(const NicContextPool& pool) {
  for (const auto& path : poolOf(pool).paths) path->finish();
}

}  // namespace detail

NicContextPool::NicContextPool(const std::vector<Connection>& peers, int contexts)
    : Handle(std::make_shared<detail::NicContextPoolState>(peers, contexts)) {}

NicLocalMemory NicContextPool::localMemory(const RegisteredMemory& memory) const {
  const detail::NicContextPoolState& pool = detail::poolOf(*this);
  pool.peerAt(0).validateLocal("local", detail::inside(memory));
  return {pool.postingAt(0).localWindow(detail::inside(memory))};
}

NicRemoteMemory NicContextPool::remoteMemory(int peer, const RegisteredMemory& memory) const {
  const detail::NicContextPoolState& pool = detail::poolOf(*this);
  pool.peerAt(peer).validateRemote("remote", detail::inside(memory));
  return {pool.postingAt(peer).remoteWindow(detail::inside(memory)), static_cast<uint32_t>(peer)};
}

NicRemoteMemory NicContextPool::signalOf(const Semaphore& semaphore) const {
  const detail::NicContextPoolState& pool = detail::poolOf(*this);
  for (int peer = 0; peer < std::ssize(pool.peers); ++peer) {
    if (&pool.peerAt(peer) != &detail::inside(semaphore.connection())) continue;
    NicRemoteMemory word = remoteMemory(peer, semaphore.remoteMemory());
    word.window_.bytes = sizeof(uint64_t);
    return word;
  }
  detail::throwInvalid("the semaphore's connection is not one of the pool's");
}

NicContextPool::DeviceHandle NicContextPool::deviceHandle() const { return detail::poolOf(*this).handle; }

void NicContextPool::check() const { detail::poolOf(*this).peerAt(0).check(); }

}  // namespace weft
