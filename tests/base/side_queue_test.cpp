
#include "platform/gpu_queue.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

using detail::Copy;
using detail::GpuQueue;
using detail::SideQueue;

/// Its work is over after that many looks.
struct HeldQueue final : detail::CopyQueue {
  explicit HeldQueue(int& looks) : looksLeft(looks) {}
  void loadKernels() override {}
  void copy(std::span<const Copy> /*copies*/) override {}
  void copyBatch(std::span<const Copy> /*copies*/) override {}
  void gather(std::span<const Copy> /*copies*/) override {}
  void store(uint64_t* /*word*/, uint64_t /*value*/) override {}
  void update(detail::WordUpdate /*asked*/, uint64_t* /*result*/) override {}
  void zero(void* /*dst*/, size_t /*bytes*/) override {}
  bool idle() override { return looksLeft-- <= 0; }

  int& looksLeft;
};

TEST(SideQueues, ThatAreDroppedWithWorkAreAwaitedBeforeMemoryIsUnmapped) {
  int looksLeft = 100;
  static_cast<void>(SideQueue(std::make_unique<HeldQueue>(looksLeft)));
  EXPECT_GT(looksLeft, 0);
  EXPECT_TRUE(GpuQueue::mayUnmap());
  EXPECT_LT(looksLeft, 0);
}

TEST(SideQueues, ThatTimeOutKeepMemoryMappedAndTheirOwnUntilTheyEnd) {
  runAlone([] {
    setenv("WEFT_TIMEOUT", "0.02", 1);
    int looksLeft = INT_MAX;
    const auto cell = std::make_shared<int>();
    EXPECT_FAILS(SideQueue(std::make_unique<HeldQueue>(looksLeft), cell).drain(), "did not finish");
    EXPECT_FALSE(GpuQueue::mayUnmap());
    EXPECT_EQ(cell.use_count(), 2);
    looksLeft = 0;
    EXPECT_TRUE(GpuQueue::mayUnmap());
    EXPECT_EQ(cell.use_count(), 1);
  });
}

}  // namespace
}  // namespace weft::test
