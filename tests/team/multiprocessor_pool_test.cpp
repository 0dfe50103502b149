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

}  // namespace
}  // namespace weft::test
