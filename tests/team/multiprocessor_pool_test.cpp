#include "team/setup/multiprocessor_pool.hpp"

#include "base/key.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

using detail::MultiprocessorReservation;

TEST(MultiprocessorPools, AreSharedByTheHostsProcessesAndLeaveHalfOfTheGpu) {
  const detail::GpuProperties gpu{.uuid = detail::makeRandom<detail::Token>(), .multiprocessors = 132};
  const auto anotherGets = [&](uint32_t count) {
    return succeedsAlone([&] { return MultiprocessorReservation(gpu, 132).size() == count; });
  };
  EXPECT_TRUE(anotherGets(64));
  {
    MultiprocessorReservation first(gpu, 33);
    EXPECT_EQ(first.size(), 48);
    EXPECT_TRUE(anotherGets(16));
    const MultiprocessorReservation second(gpu, 32);
    EXPECT_EQ(second.size(), 16);
    EXPECT_TRUE(anotherGets(0));
    first.shrinkTo(17);
    EXPECT_EQ(first.size(), 32);
    EXPECT_TRUE(anotherGets(16));
  }
  EXPECT_TRUE(anotherGets(64));
}

TEST(MultiprocessorPools, LimitATeamToItsReservationOrToFewBlocks) {
  const auto limitsOf = [](uint32_t reserved, bool sharesGpus, bool hasIndependentMessages = false) {
    TeamShape shape{.ranks = 4, .onGpu = true, .maxBlocks = 32};
    detail::limitWaitingBlocks(shape, reserved, sharesGpus, hasIndependentMessages);
    return std::pair(std::min(shape.maxUngatedBlocks, 32U), std::min(shape.maxMessageBlocks, 32U));
  };
  EXPECT_EQ(limitsOf(32, false), std::pair(32U, 32U));
  EXPECT_EQ(limitsOf(32, false, true), std::pair(32U, 16U));
  EXPECT_EQ(limitsOf(0, false), std::pair(8U, 16U));
  EXPECT_EQ(limitsOf(21, true), std::pair(20U, 20U));
  EXPECT_EQ(limitsOf(0, true), std::pair(2U, 4U));
}

}  // namespace
}  // namespace weft::test
