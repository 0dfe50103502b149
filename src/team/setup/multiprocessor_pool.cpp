#include "team/setup/multiprocessor_pool.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/key.hpp"
#include "net/socket.hpp"

namespace weft::detail {

// Each share of the pool is an abstract socket name. Binding one is atomic, and the kernel frees it when its process
// ends. Nothing listens there.
MultiprocessorReservation::MultiprocessorReservation(const GpuProperties& gpu, uint32_t count) {
  // Many of cuBLAS's kernels come in clusters of 8 blocks, which need 8 free multiprocessors in one processing cluster
  // (GPC) of 16 or 18. With half of the GPU free, one has so many, wherever the waiting blocks are.
  const uint32_t shares = gpu.multiprocessors / 2 / kInShare;
  for (uint32_t share = 0; share < shares && size() < count; ++share) {
    const Key key = deriveKey(text("share {} of GPU {}", share, toHex(gpu.uuid)));
    Token name{};
    std::copy_n(key.begin(), name.size(), name.begin());
    const Address address = Address::local(name);
    File socket = openSocket(AF_UNIX);
    if (bind(socket.get(), address.get(), address.size()) == 0) shares_.push_back(std::move(socket));
  }
}

void MultiprocessorReservation::shrinkTo(uint32_t count) {
  while (size() >= count + kInShare) shares_.pop_back();
}

// Every team may wait with a few blocks that it has not reserved. On a GPU of its own they are enough for the calls of
// up to 128 KiB, which would lose most at a gate.
void limitWaitingBlocks(TeamShape& shape, uint32_t reserved, bool sharesGpus, bool hasIndependentMessages) {
  const uint32_t fewForCollectives = sharesGpus ? Grid::kMostBlocksWithoutGate : 8;
  const uint32_t fewForMessages = sharesGpus ? 4 : 16;
  if (reserved < shape.maxBlocks) {
    shape.maxUngatedBlocks = std::max(static_cast<uint32_t>(inPairs(reserved)), fewForCollectives);
  }
  shape.maxMessageBlocks = hasIndependentMessages ? fewForMessages : std::max(shape.maxUngatedBlocks, fewForMessages);
}

}  // namespace weft::detail
