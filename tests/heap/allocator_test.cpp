#include "heap/allocator.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <weft/device/target.hpp>

namespace weft::detail {
namespace {

TEST(Allocators, GiveAlignedBlocksThatNeverOverlapAndLoseNoRoom) {
  static constexpr uint64_t kCapacity = 16 << 10;
  EXPECT_TRUE(rc::check([](const std::vector<std::pair<uint16_t, uint8_t>>& steps) {
    Allocator allocator(kCapacity);
    std::map<uint64_t, uint64_t> blocks;
    for (const auto& [size, choice] : steps) {
      const uint64_t bytes = size % 4000 + 1;
      const uint64_t alignment = uint64_t{1} << choice % 11;
      const auto chosen = std::next(blocks.begin(), blocks.empty() ? 0 : choice % std::ssize(blocks));
      if (blocks.empty() || choice % 4 < 2) {
        const bool mustFit = allocator.largestGap() >= roundUp(bytes, Allocator::kGrain) + alignment;
        const std::optional<uint64_t> offset = allocator.take(bytes, alignment);
        const bool isRight = offset ? *offset % alignment == 0 && blocks.emplace(*offset, bytes).second : !mustFit;
        RC_ASSERT(isRight);
      } else if (choice % 4 == 2) {
        const uint64_t limit = std::next(chosen) != blocks.end() ? std::next(chosen)->first : kCapacity;
        RC_ASSERT(allocator.resize(chosen->first, bytes) == (chosen->first + bytes <= limit));
        if (chosen->first + bytes <= limit) chosen->second = bytes;
      } else {
        allocator.giveBack(blocks.extract(chosen).key());
      }
      uint64_t end = 0;
      for (const auto& [offset, length] : blocks) {
        RC_ASSERT(offset >= end && allocator.sizeAt(offset) == length);
        end = offset + length;
      }
      RC_ASSERT(end <= kCapacity);
    }
    for (const auto& [offset, length] : blocks) allocator.giveBack(offset);
    RC_ASSERT(allocator.largestGap() == kCapacity);
  }));
}

}  // namespace
}  // namespace weft::detail
