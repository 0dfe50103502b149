#include "heap/allocator.hpp"

#include <weft/device/target.hpp>

namespace weft::detail {

std::optional<uint64_t> Allocator::take(uint64_t bytes, uint64_t alignment) {
  for (auto gap = gapsBySize_.lower_bound({bytes, 0}); gap != gapsBySize_.end(); ++gap) {
    const auto [room, offset] = *gap;
    const uint64_t start = roundUp(offset, alignment);
    const uint64_t end = start + roundUp(bytes, kGrain);
    if (end > offset + room) continue;
    removeGap(offset);
    addGap(offset, start - offset);
    addGap(end, offset + room - end);
    blocks_[start] = bytes;
    return start;
  }
  return std::nullopt;
}

bool Allocator::resize(uint64_t offset, uint64_t bytes) {
  const uint64_t end = offset + roundUp(blocks_.at(offset), kGrain);
  const auto next = gaps_.find(end);
  const uint64_t limit = next != gaps_.end() ? end + next->second : end;
  if (bytes > limit - offset) return false;
  if (limit > end) removeGap(end);
  const uint64_t newEnd = offset + roundUp(bytes, kGrain);
  addGap(newEnd, limit - newEnd);
  blocks_[offset] = bytes;
  return true;
}

void Allocator::giveBack(uint64_t offset) {
  uint64_t end = offset + roundUp(blocks_.extract(offset).mapped(), kGrain);
  if (gaps_.contains(end)) end += removeGap(end);
  if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
    const auto [start, bytes] = *--before;
    if (start + bytes == offset) offset -= removeGap(start);
  }
  addGap(offset, end - offset);
}

std::optional<uint64_t> Allocator::sizeAt(uint64_t offset) const {
  const auto block = blocks_.find(offset);
  return block != blocks_.end() ? std::optional(block->second) : std::nullopt;
}

void Allocator::addGap(uint64_t offset, uint64_t bytes) {
  if (bytes == 0) return;
  gaps_[offset] = bytes;
  gapsBySize_.emplace(bytes, offset);
}

uint64_t Allocator::removeGap(uint64_t offset) {
  const uint64_t bytes = gaps_.extract(offset).mapped();
  gapsBySize_.erase({bytes, offset});
  return bytes;
}

}  // namespace weft::detail
