#include <thread>

#include "base/settings.hpp"
#include "frontends/nccl/session.hpp"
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

/// Its ranks are on two hosts, and a small send is over before its receive has begun.
void sendToAnotherHost(Rank& self, const std::function<void(Session&, const std::function<void()>& send)>& body) {
  setenv("WEFT_HOSTID", std::to_string(self.rank).c_str(), 1);
  Session session(self);
  body(session, [&] {
    char* message = session.upload(std::vector{7.0F});
    EXPECT_NCCL(ncclSend(message, 1, Type::Float32, 1 - self.rank, session.comm, self.stream));
    self.finish();
  });
}

TEST_P(NcclWaits, ALastMessageWaitsForALateReceiver) {
  run(2, [](Rank& self) {
    shortenTheDefaultLimit();
    sendToAnotherHost(self, [&](Session& session, const auto& send) {
      if (self.rank == 0) {
        send();
        EXPECT_NCCL(ncclCommFinalize(session.comm));
        EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
        return;
      }
      std::this_thread::sleep_for(2s);
      char* message = session.upload(std::vector{0.0F});
      EXPECT_NCCL(ncclRecv(message, 1, Type::Float32, 0, session.comm, self.stream));
      EXPECT_EQ(session.floats(message, 1), std::vector{7.0F});
    });
  });
}

TEST_P(NcclWaits, AnAbortDoesNotWaitForAMessageThatIsNeverReceived) {
  run(2, [](Rank& self) {
    unsetenv("WEFT_TIMEOUT");
    sendToAnotherHost(self, [&](Session& session, const auto& send) {
      if (self.rank == 0) {
        send();
        EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
        return;
      }
      EXPECT_REFUSED(awaitState(session.comm, true), RemoteError, "rank 0 aborted");
    });
  });
}

TEST_P(NcclWaits, RanksThatLeaveWithMessagesForEachOtherDoNotHang) {
  const LogFile log;
  run(3, [&](Rank& self) {
    shortenTheDefaultLimit();
    log.use();
    setenv("WEFT_HOSTID", std::to_string(self.rank).c_str(), 1);
    Session session(self);
    char* message = session.upload(std::vector{7.0F});
    EXPECT_NCCL(ncclSend(message, 1, Type::Float32, (self.rank + 1) % 3, session.comm, self.stream));
  });
  EXPECT_TRUE(log.has("waiting for each other")) << log.read();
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
