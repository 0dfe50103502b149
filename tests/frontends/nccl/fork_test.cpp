#include "frontends/nccl/session.hpp"
#include "support/child.hpp"

namespace weft::test {
namespace {

TEST(ForkedChild, CannotUseOrDestroyAnNcclCommunicator) {
  const HiddenGpus hidden;
  runSessions(kCpuProcesses, 2, [](Rank& /*self*/, Session& session) {
    const auto child = [&] {
      float value = 100;
      EXPECT_REFUSED(ncclAllReduce(&value, &value, 1, Type::Float32, Op::Sum, session.comm, nullptr), InvalidUsage,
                     "forked child");
      EXPECT_REFUSED(ncclCommAbort(session.comm), InvalidUsage, "forked child");
      EXPECT_REFUSED(ncclCommDestroy(session.comm), InvalidUsage, "forked child");
    };
    EXPECT_EQ(statusOfForkedChild(child), 0);
    EXPECT_EQ(session.sum(1, session.comm), 2);
  });
}

}  // namespace
}  // namespace weft::test
