#include "base/key.hpp"
#include "support/ranks.hpp"
#include "team/setup/team_info.hpp"

namespace weft::test {
namespace {

TEST(MultiprocessorPools, AreSharedByTheHostsProcessesAndLeaveSomeOver) {
  const detail::GpuProperties gpu{.uuid = detail::makeRandom<detail::Token>(), .multiprocessors = 132};
  const auto anotherGets = [&](int count) {
    return succeedsAlone([&] { return detail::reserveMultiprocessors(gpu, count) != nullptr; });
  };
  EXPECT_FALSE(anotherGets(113));
  EXPECT_TRUE(anotherGets(112));
  std::shared_ptr<const void> held = detail::reserveMultiprocessors(gpu, 96);
  EXPECT_TRUE(held);
  EXPECT_FALSE(detail::reserveMultiprocessors(gpu, 32));
  EXPECT_FALSE(anotherGets(17));
  EXPECT_TRUE(anotherGets(16));
  held = nullptr;
  EXPECT_TRUE(anotherGets(112));
}

}  // namespace
}  // namespace weft::test
