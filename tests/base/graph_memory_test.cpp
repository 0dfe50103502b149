#include <gtest/gtest.h>

#include "platform/work_lifetime.hpp"

namespace weft::detail {
namespace {

TEST(GraphMemory, IsKeptForReplaysUntilItsTimeHasPassed) {
  const auto brief = std::make_shared<int>();
  const auto lasting = std::make_shared<int>();
  keepForReplays(lasting, std::chrono::hours(1));
  keepForReplays(brief, {});
  EXPECT_EQ(brief.use_count(), 2);
  releaseGraphMemory();
  EXPECT_EQ(brief.use_count(), 1);
  EXPECT_EQ(lasting.use_count(), 2);
}

}  // namespace
}  // namespace weft::detail
