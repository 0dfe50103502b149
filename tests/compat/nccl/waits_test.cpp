#include <thread>

#include "base/settings.hpp"
#include "compat/nccl/session.hpp"
#include "support/log_file.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class NcclWaits : public NcclTest {};
WEFT_ON_PROCESSES(NcclWaits);

void shortenTheDefaultLimit() {
  unsetenv("WEFT_TIMEOUT");
  detail::setDefaultTimeout("1");
}

TEST_P(NcclWaits, AWorkerIsServedLongAfterTheTimeLimit) {
  const LogFile log;
  run(2, [&](Rank& self) {
    shortenTheDefaultLimit();
    log.use();
    Session session(self);
    char* request = session.upload(std::vector{self.rank == 0 ? 7.0F : 0.0F});
    if (self.rank == 0) std::this_thread::sleep_for(2s);
    EXPECT_NCCL(ncclBroadcast(request, request, 1, Type::Float32, 0, session.comm, self.stream));
    EXPECT_EQ(session.floats(request, 1), std::vector{7.0F});
    EXPECT_NCCL(awaitState(session.comm));
  });
  EXPECT_TRUE(log.has("rank 0 (process") && log.has("for rank 0 in broadcast")) << log.read();
}

TEST_P(NcclWaits, AStartWaitsForALateRank) {
  const LogFile log;
  run(2, [&](Rank& self) {
    shortenTheDefaultLimit();
    log.use();
    const Id id = sharedId(self);
    if (self.rank == 1) std::this_thread::sleep_for(1500ms);
    Comm comm = nullptr;
    EXPECT_NCCL(ncclCommInitRank(&comm, 2, id, self.rank));
    self.settle();
    EXPECT_NCCL(ncclCommDestroy(comm));
  });
  EXPECT_TRUE(log.has("rank 1 did not arrive")) << log.read();
}

TEST_P(NcclWaits, RanksThatWaitForEachOtherFail) {
  run(2, [](Rank& self) {
    shortenTheDefaultLimit();
    Session session(self);
    ncclRecv(session.upload(std::vector{0.0F}), 1, Type::Float32, 1 - self.rank, session.comm, self.stream);
    EXPECT_TRUE(gives(awaitState(session.comm, true), Result::RemoteError, {"waiting for each other"}));
    EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
  });
}

TEST_P(NcclWaits, ALimitThatIsSetMakesALateRankAFault) {
  run(2, [](Rank& self) {
    setenv("WEFT_TIMEOUT", self.rank == 0 ? "120" : "1", 1);
    Session session(self);
    if (self.rank == 1) ncclRecv(session.upload(std::vector{0.0F}), 1, Type::Float32, 0, session.comm, self.stream);
    EXPECT_TRUE(gives(awaitState(session.comm, true), Result::RemoteError, {"rank 0 is late"}));
    EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
  });
}

}  // namespace
}  // namespace weft::test
