#pragma once

#include <algorithm>

#include "platform/gpu.hpp"
#include "platform/queue_kernels.hpp"

namespace weft::detail {

/// Launches `gatherKernel` as often as the copies need.
inline void launchGather(Gpu& gpu, Gpu::Kernel kernel, int device, StreamObject* stream, std::span<const Copy> copies) {
  constexpr uint32_t kThreads = 256;
  constexpr uint64_t kBytesPerBlock = 32 << 10;
  constexpr uint64_t kMaxBlocksPerCopy = 32;
  while (!copies.empty()) {
    const auto part = copies.first(std::min<size_t>(copies.size(), CopyTable::kCapacity));
    copies = copies.subspan(part.size());
    CopyTable table{};
    std::ranges::copy(part, table.copies);
    const uint64_t longest = std::ranges::max(part, {}, &Copy::bytes).bytes;
    table.blocksPerCopy = std::min(divideUp(longest, kBytesPerBlock), kMaxBlocksPerCopy);
    std::array<void*, 1> arguments{&table};
    gpu.launch(kernel, device, part.size() * table.blocksPerCopy, kThreads, stream, arguments.data());
  }
}

}  // namespace weft::detail
