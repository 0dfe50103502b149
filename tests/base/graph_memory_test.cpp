#include "platform/graph_memory.hpp"

#include <gtest/gtest.h>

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
