#include <cmath>
#include <numeric>
#include <thread>

#include "base/deadline.hpp"
#include "frontends/nccl/session.hpp"

namespace weft::test {
namespace {

class NcclRegrouping : public NcclTest {};
WEFT_ON_PROCESSES(NcclRegrouping);

TEST_P(NcclRegrouping, AShrinkFollowsItsListAndKeepsTheParent) {
  run(4, [](Rank& rank) {
    for (const int blocking : {1, 0}) {
      const Config config{.blocking = blocking};
      Session session(rank, &config);
      // One rank of four is no majority, and the list may be in any order.
      for (const std::vector<int>& excluded : {std::vector{2, 0}, {0}, {1, 2, 0}}) {
        if (std::ranges::count(excluded, rank.rank) > 0) continue;
        const auto count = static_cast<int>(excluded.size());
        Comm smaller = nullptr;
        EXPECT_EQ(ncclCommShrink(session.comm, excluded.data(), count, &smaller, nullptr, 0),
                  blocking != 0 ? Result::Success : Result::InProgress);
        EXPECT_NCCL(awaitState(session.comm));
        EXPECT_NCCL(awaitState(smaller));
        const auto below = std::ranges::count_if(excluded, [&](int other) { return other < rank.rank; });
        EXPECT_EQ(placeIn(smaller), std::pair(rank.rank - static_cast<int>(below), 4 - count));
        EXPECT_EQ(session.sum(rank.rank, smaller), std::accumulate(excluded.begin(), excluded.end(), 6, std::minus()));
        EXPECT_NCCL(ncclCommDestroy(smaller));
      }
      EXPECT_EQ(session.sum(1, session.comm), 4);
    }
  });
}

TEST_P(NcclRegrouping, SurvivorsShrinkPastAKilledRank) {
  const auto body = [](Rank& rank) {
    Session session(rank);
    if (rank.rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(200)), die();
    char* buffer = session.upload(std::vector<float>{1});
    ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, session.comm, rank.stream);
    EXPECT_REFUSED(awaitState(session.comm, true), RemoteError, "rank 0 died");

    const int dead = 0;
    Comm smaller = nullptr;
    ASSERT_TRUE(gives(ncclCommShrink(session.comm, &dead, 1, &smaller, nullptr, kShrinkAbort), Result::Success));
    EXPECT_TRUE(std::isnan(session.floats(buffer, 1)[0]));
    EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, smaller)));
    EXPECT_EQ(placeIn(smaller), std::pair(rank.rank - 1, 2));
    EXPECT_EQ(session.sum(rank.rank, smaller), 3);
  };
  run(3, body, 0);
}

TEST_P(NcclRegrouping, SurvivorsShrinkPastARankThatDiedWhileTheyWereSuspended) {
  const auto body = [](Rank& rank) {
    Session session(rank);
    EXPECT_NCCL(ncclCommSuspend(session.comm, kSuspendMemory));
    if (rank.rank == 2) std::this_thread::sleep_for(std::chrono::milliseconds(200)), die();
    EXPECT_REFUSED(ncclCommResume(session.comm), RemoteError, "rank 2");
    const int dead = 2;
    Comm smaller = nullptr;
    ASSERT_TRUE(gives(ncclCommShrink(session.comm, &dead, 1, &smaller, nullptr, kShrinkAbort), Result::Success));
    EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, smaller)));
    EXPECT_EQ(session.sum(1, smaller), 2);
  };
  run(3, body, 2);
}

TEST_P(NcclRegrouping, AShrinkWhoseListLacksADeadRankNamesIt) {
  const auto body = [](Rank& rank) {
    Session session(rank);
    if (rank.rank == 2) std::this_thread::sleep_for(std::chrono::milliseconds(200)), die();
    EXPECT_REFUSED(awaitState(session.comm, true), RemoteError, "rank 2 died");
    if (rank.rank == 3) return;
    const std::array excluded{3, 2};
    Comm smaller = nullptr;
    EXPECT_REFUSED(ncclCommShrink(session.comm, excluded.data(), 1, &smaller, nullptr, kShrinkAbort), RemoteError,
                   "rank 2 has left or died");
    EXPECT_EQ(smaller, nullptr);
    EXPECT_NCCL(ncclCommShrink(session.comm, excluded.data(), 2, &smaller, nullptr, kShrinkAbort));
    EXPECT_EQ(session.sum(1, smaller), 2);
    EXPECT_NCCL(ncclCommDestroy(smaller));
  };
  run(4, body, 2);
}

TEST_P(NcclRegrouping, AGrownCommunicatorTakesNewcomersAtItsEnd) {
  run(4, [](Rank& rank) {
    Session session(rank);
    Comm part = nullptr;
    EXPECT_NCCL(ncclCommSplit(session.comm, rank.rank < 2 ? 0 : kNoColor, 0, &part, nullptr));
    Id id{};
    if (rank.rank == 1) {
      EXPECT_NCCL(ncclCommGetUniqueId(part, &id));
    }
    rank.bootstrap->broadcast(&id, sizeof id, 1);
    Comm grown = nullptr;
    EXPECT_NCCL(ncclCommGrow(part, 4, rank.rank == 0 ? nullptr : &id, rank.rank < 2 ? -1 : rank.rank, &grown, nullptr));
    EXPECT_EQ(placeIn(grown), std::pair(rank.rank, 4));
    EXPECT_EQ(session.sum(rank.rank, grown), 6);
    EXPECT_TRUE(part == nullptr || session.sum(1, part) == 2);
    for (Comm comm : {grown, part}) EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

TEST_P(NcclRegrouping, ARevokedCommunicatorEndsItsCallsAndCanStillBeSplit) {
  run(2, [](Rank& rank) {
    Session session(rank);
    char* buffer = session.upload(std::vector<float>{1});
    std::jthread caller([&] {
      if (rank.rank == 0) ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, session.comm, rank.stream);
    });
    if (rank.rank == 0) awaitCall(session.comm);
    rank.bootstrap->barrier();
    EXPECT_NCCL(ncclCommRevoke(session.comm, 0));
    caller.join();
    EXPECT_EQ(std::isnan(session.floats(buffer, 1)[0]), rank.rank == 0);
    EXPECT_REFUSED(ncclBcast(buffer, 1, Type::Int8, 0, session.comm, rank.stream), InvalidUsage, "revoked");
    EXPECT_REFUSED(ncclCommRevoke(session.comm, 0), InvalidArgument, "already");

    Comm fresh = nullptr;
    EXPECT_NCCL(ncclCommSplit(session.comm, 0, -rank.rank, &fresh, nullptr));
    EXPECT_EQ(placeIn(fresh), std::pair(1 - rank.rank, 2));
    EXPECT_EQ(session.sum(2, fresh), 4);
    EXPECT_NCCL(ncclCommDestroy(fresh));
  });
}

TEST_P(NcclRegrouping, ARevokeRefusesTheCallsOfAGroupThatIsStillOpen) {
  run(2, [](Rank& rank) {
    Session session(rank);
    char* buffer = session.upload(std::vector<float>{1});
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, session.comm, rank.stream));
    std::jthread([&] { EXPECT_NCCL(ncclCommRevoke(session.comm, 0)); }).join();
    EXPECT_REFUSED(ncclGroupEnd(), InvalidUsage, "revoked");
    EXPECT_EQ(session.floats(buffer, 1)[0], 1);
  });
}

TEST_P(NcclRegrouping, AnAbortDoesNotWaitForAFrozenPeer) {
  run(2, [](Rank& rank) {
    const Freezer freezer(rank);
    setenv("WEFT_HEARTBEAT_TIMEOUT", "600", 1);  // Beyond the test's own limit.
    Session session(rank);
    EXPECT_EQ(session.sum(1, session.comm), 2);
    rank.settle();
    if (rank.rank == 0) freezer.freeze(1);
    EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
    freezer.thaw(1);
  });
}

TEST_P(NcclRegrouping, AnAbortEndsAShrinkThatBeginsJustAfterIt) {
  run(3, [](Rank& rank) {
    for (int delay = 0; delay < 400; delay += 50) {
      const Config config{.blocking = 0};
      Session session(rank, &config);
      const int excluded = 2;
      Comm smaller = nullptr;
      if (rank.rank == 0) {  // Rank 1 never comes.
        EXPECT_EQ(ncclCommShrink(session.comm, &excluded, 1, &smaller, nullptr, 0), Result::InProgress);
        std::this_thread::sleep_for(std::chrono::microseconds(delay));
        EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
        EXPECT_NCCL(ncclCommAbort(smaller));
      }
      rank.bootstrap->barrier();
    }
  });
}

/// The threads and descriptors that a process has at one time.
class Holdings {
 public:
  bool areReachedAgain() const {
    return detail::Deadline(std::chrono::seconds(10)).poll([this] {
      return countInProc("task") <= threads_ && countInProc("fd") <= descriptors_;
    });
  }

 private:
  const size_t threads_ = countInProc("task");
  const size_t descriptors_ = countInProc("fd");
};

TEST(NcclAborts, FreeStartsWhosePeersNeverCome) {
  runSessions(kCpuProcesses, 1, [](Rank&, Session&) {
    const Config config{.blocking = 0};
    const Holdings before;
    std::array<Comm, 40> comms{};
    for (size_t index = 0; index < comms.size(); ++index) {
      std::array<Id, 2> ids{};
      EXPECT_NCCL(ncclGetUniqueId(&ids[0]));
      if (index % 4 == 0) {
        EXPECT_EQ(ncclCommGrow(nullptr, 2, ids.data(), 1, &comms[index], &config), Result::InProgress);
      } else if (index % 4 == 1) {
        EXPECT_NCCL(ncclGetUniqueId(&ids[1]));
        EXPECT_EQ(ncclCommInitRankScalable(&comms[index], 2, 1, 2, ids.data(), &config), Result::InProgress);
      } else {
        EXPECT_EQ(ncclCommInitRankConfig(&comms[index], 2, ids[0], 0, &config), Result::InProgress);
      }
    }
    EXPECT_NCCL(ncclGroupStart());
    for (Comm comm : comms) EXPECT_NCCL(ncclCommAbort(comm));
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_TRUE(before.areReachedAgain());
  });
}

enum class SetUpCall { Split, Shrink, Grow, Window };

/// Returns the communicator that the call starts, if any.
Comm beginSetUp(SetUpCall call, Session& session) {
  Comm child = nullptr;
  Result result{};
  if (call == SetUpCall::Split) {
    result = ncclCommSplit(session.comm, 0, 0, &child, nullptr);
  } else if (call == SetUpCall::Shrink) {
    const int excluded = 2;
    result = ncclCommShrink(session.comm, &excluded, 1, &child, nullptr, 0);
  } else if (call == SetUpCall::Grow) {
    Id id{};
    EXPECT_NCCL(ncclCommGetUniqueId(session.comm, &id));
    result = ncclCommGrow(session.comm, 4, &id, -1, &child, nullptr);
  } else {
    static void* window = nullptr;
    result = ncclCommWindowRegister(session.comm, session.upload(Bytes(64)), 64, &window, 0);
  }
  EXPECT_EQ(result, Result::InProgress);
  return child;
}

TEST_P(NcclRegrouping, AnAbortOfTheNewCommunicatorEndsASetUpThatOtherRanksNeverJoin) {
  run(3, [](Rank& rank) {
    for (const SetUpCall call : {SetUpCall::Split, SetUpCall::Shrink, SetUpCall::Grow}) {
      const Config config{.blocking = 0};
      Session session(rank, &config);
      if (rank.rank == 0) {
        EXPECT_NCCL(ncclCommAbort(beginSetUp(call, session)));
        // A split and a grow are collectives of the parent, and cannot be taken back.
        EXPECT_EQ(awaitState(session.comm), call == SetUpCall::Shrink ? Result::Success : Result::RemoteError);
        EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
      }
    }
  });
}

TEST_P(NcclRegrouping, AnAbortOfAGrowthWhoseNewcomerNeverComesKeepsTheParent) {
  run(2, [](Rank& rank) {
    const Config config{.blocking = 0};
    Session session(rank, &config);
    const Id id = sharedId(rank);
    Comm grown = nullptr;
    EXPECT_EQ(ncclCommGrow(session.comm, 3, &id, -1, &grown, nullptr), Result::InProgress);
    rank.bootstrap->barrier();
    std::this_thread::sleep_for(std::chrono::milliseconds(500));  // Until both wait for the newcomer.
    EXPECT_NCCL(ncclCommAbort(grown));
    EXPECT_NE(awaitState(session.comm), Result::InProgress);
    EXPECT_EQ(session.sum(1, session.comm), 2);
  });
}

TEST(NcclAborts, OfTheParentFreeItsSetUps) {
  runSessions(kCpuProcesses, 3, [](Rank& rank, Session&) {
    const Config config{.blocking = 0};
    const Holdings before;
    for (const SetUpCall call : {SetUpCall::Split, SetUpCall::Shrink, SetUpCall::Grow, SetUpCall::Window}) {
      Session session(rank, &config);
      if (rank.rank != 0) continue;
      Comm child = beginSetUp(call, session);
      EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
      EXPECT_NCCL(ncclCommAbort(child));
    }
    EXPECT_TRUE(rank.rank != 0 || before.areReachedAgain());
  });
}

TEST(NcclRegroupingArguments, ThatAreBadAreRefusedAndHarmNothing) {
  runSessions(kCpuProcesses, 2, [](Rank& rank, Session& session) {
    Comm made = nullptr;
    const auto shrink = [&](int excluded, int count = 1, int flags = 0) {
      return ncclCommShrink(session.comm, &excluded, count, &made, nullptr, flags);
    };
    EXPECT_REFUSED(shrink(2), InvalidArgument, "rank 2 is out of range");
    EXPECT_REFUSED(shrink(rank.rank), InvalidArgument, "is excluded");
    EXPECT_REFUSED(shrink(1 - rank.rank, 0), InvalidArgument, "0 entries");
    EXPECT_REFUSED(shrink(1 - rank.rank, 1, 6), InvalidArgument, "no flag");
    EXPECT_REFUSED(ncclCommShrink(session.comm, nullptr, 1, &made, nullptr, 0), InvalidArgument, "list of ranks");
    EXPECT_REFUSED(ncclCommGrow(session.comm, 2, nullptr, -1, &made, nullptr), InvalidArgument, "cannot grow to 2");
    EXPECT_REFUSED(ncclCommGrow(session.comm, 3, nullptr, 2, &made, nullptr), InvalidArgument, "keeps its number");
    EXPECT_REFUSED(ncclCommGrow(session.comm, 3, nullptr, -1, &made, nullptr), InvalidUsage, "no rank has given");
    EXPECT_REFUSED(ncclCommGrow(nullptr, 3, nullptr, 2, &made, nullptr), InvalidArgument, "newcomer's id");
    EXPECT_REFUSED(ncclCommRevoke(session.comm, 1), InvalidArgument, "no flag");
    EXPECT_EQ(session.sum(1, session.comm), 2);
  });
}

}  // namespace
}  // namespace weft::test
