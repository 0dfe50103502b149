#include "transport/local/host_access.hpp"

#include <sys/uio.h>

#include <climits>
#include <weft/device/word.hpp>

namespace weft::detail {

namespace {

/// Memory that its owner no longer has registered may be someone else's by now.
bool isStillRegistered(const Memory& memory, pid_t owner) {
  Token seen{};
  const iovec here{&seen, sizeof seen};
  const iovec there{memory.ownersCopyOfRegion(), sizeof seen};
  return process_vm_readv(owner, &here, 1, &there, 1, 0) == sizeof seen && seen == memory.region();
}

}  // namespace

void applyMapped(const Operation& operation) {
  char* remote = operation.remote->data();
  if (isTransfer(operation.verb)) {
    char* local = operation.local->data();
    const auto [to, from] = operation.verb == Verb::Write ? std::pair(remote, local) : std::pair(local, remote);
    for (const auto& [toOffset, fromOffset, size] : operation.segments) {
      if (!tryStoreWord(to + toOffset, from + fromOffset, size)) std::memmove(to + toOffset, from + fromOffset, size);
    }
    return;
  }
  auto* word = reinterpret_cast<uint64_t*>(remote + operation.offset);
  if (operation.verb == Verb::Store) return storeRelease(word, operation.value);  // Pairs with the waiter's acquire.
  *operation.result =
      WordUpdate{word, operation.value, operation.expected, operation.verb == Verb::CompareSwap, operation.form}
          .apply();
}

bool transferAttached(const Operation& operation, pid_t owner) {
  // Nothing keeps the owner from dropping the memory meanwhile. That is its mistake, but must be noticed, and soon.
  constexpr uint64_t kBytesPerCall = 4 << 20;
  const Memory& remote = *operation.remote;
  // The driver may move a managed page while the kernel writes to it, and that write is lost.
  if (!remote.isPrivate() || remote.kind() == MemoryKind::Managed || !isStillRegistered(remote, owner)) return false;

  std::vector<iovec> here;
  std::vector<iovec> there;
  uint64_t listed = 0;
  const auto transferListed = [&] {
    const auto call = operation.verb == Verb::Write ? process_vm_writev : process_vm_readv;
    const ssize_t moved = call(owner, here.data(), here.size(), there.data(), there.size(), 0);
    here.clear();
    there.clear();
    return moved == static_cast<ssize_t>(std::exchange(listed, 0)) && isStillRegistered(remote, owner);
  };
  for (const Segment& segment : operation.segments) {
    for (uint64_t done = 0; done < segment.size; done += here.back().iov_len) {
      if ((here.size() == IOV_MAX || listed == kBytesPerCall) && !transferListed()) return false;
      const uint64_t part = std::min(segment.size - done, kBytesPerCall - listed);
      here.push_back({operation.local->data() + operation.localOffset(segment) + done, part});
      there.push_back({remote.ownersAddress() + operation.remoteOffset(segment) + done, part});
      listed += part;
    }
  }
  return transferListed();
}

}  // namespace weft::detail
