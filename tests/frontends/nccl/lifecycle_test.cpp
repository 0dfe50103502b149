#include <cmath>
#include <thread>

#include "base/deadline.hpp"
#include "frontends/nccl/communicator.hpp"
#include "frontends/nccl/session.hpp"

namespace weft::test {

namespace {

using namespace std::chrono_literals;

class NcclLifecycle : public NcclTest {};
WEFT_ON_PROCESSES(NcclLifecycle);

class NcclInOneProcess : public testing::Test {
  HiddenGpus hidden_;
};

const Config kNonBlocking{.blocking = 0};

Id newId() {
  Id id{};
  EXPECT_NCCL(ncclGetUniqueId(&id));
  return id;
}

TEST_P(NcclLifecycle, ANonBlockingCommunicatorIsInProgressAndThenReady) {
  run(2, [](Rank& rank) {
    const Id id = sharedId(rank);
    Comm comm = nullptr;
    Result state{};
    if (rank.rank == 1) rank.bootstrap->barrier();
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, id, rank.rank, &kNonBlocking), Result::InProgress);
    if (rank.rank == 0) {
      EXPECT_NCCL(ncclCommGetAsyncError(comm, &state));
      EXPECT_EQ(state, Result::InProgress);
      EXPECT_REFUSED(ncclBcast(nullptr, 0, Type::Int8, 0, comm, rank.stream), InvalidArgument, "not ready");
      rank.bootstrap->barrier();
    }
    EXPECT_NCCL(awaitState(comm));
    EXPECT_EQ(placeIn(comm), std::pair(rank.rank, 2));
    int device = -2;
    EXPECT_NCCL(ncclCommCuDevice(comm, &device));
    EXPECT_EQ(device, rank.device.id);

    EXPECT_EQ(ncclCommFinalize(comm), Result::InProgress);
    EXPECT_NCCL(awaitState(comm));
    EXPECT_REFUSED(ncclBcast(nullptr, 0, Type::Int8, 0, comm, rank.stream), InvalidUsage, "finalized");
    EXPECT_REFUSED(ncclCommFinalize(comm), InvalidArgument, "already");
    EXPECT_NCCL(ncclCommDestroy(comm));
    EXPECT_REFUSED(ncclCommDestroy(comm), InvalidArgument, "destroyed");
  });
}

TEST_P(NcclLifecycle, SplitsInheritTheConfigAndOutliveTheirParent) {
  run(3, [](Rank& rank) {
    for (const int blocking : {1, 0}) {
      const Config config{.blocking = blocking, .maxBlocks = 4};
      Session session(rank, &config);
      Comm part = session.comm;
      EXPECT_EQ(ncclCommSplit(session.comm, rank.rank == 1 ? kNoColor : 7, -rank.rank, &part, nullptr),
                blocking != 0 ? Result::Success : Result::InProgress);
      EXPECT_NCCL(awaitState(session.comm));
      EXPECT_EQ(session.sum(1, session.comm), 3);
      EXPECT_NCCL(ncclCommDestroy(std::exchange(session.comm, nullptr)));
      EXPECT_EQ(part == nullptr, rank.rank == 1);
      if (part == nullptr) continue;
      EXPECT_EQ(placeIn(part), std::pair(rank.rank == 0 ? 1 : 0, 2));
      EXPECT_EQ(nccl::Communicator::find(part)->teamOptions().maxBlocks, 4);
      EXPECT_EQ(session.sum(rank.rank + 1, part), 4);
      EXPECT_NCCL(ncclCommDestroy(part));
    }
  });
}

TEST_P(NcclLifecycle, TheHashOfACommunicatorIsItsOwnAndTheSameOnItsRanks) {
  run(2, [](Rank& rank) {
    const Session session(rank);
    Comm alone = nullptr;
    EXPECT_NCCL(ncclCommSplit(session.comm, rank.rank, 0, &alone, nullptr));
    std::array<std::array<Properties, 2>, 2> all;
    EXPECT_NCCL(ncclCommQueryProperties(session.comm, &all[rank.rank][0]));
    EXPECT_NCCL(ncclCommQueryProperties(alone, &all[rank.rank][1]));
    rank.bootstrap->allGather(all.data(), sizeof all[0]);
    EXPECT_EQ(all[0][0].hash, all[1][0].hash);
    EXPECT_NE(all[0][1].hash, all[0][0].hash);
    EXPECT_NE(all[0][1].hash, all[1][1].hash);
    EXPECT_NCCL(ncclCommDestroy(alone));
  });
}

TEST_P(NcclLifecycle, AScalableStartUsesUpEveryId) {
  run(2, [](Rank& rank) {
    std::array<Id, 2> ids{};
    ids[rank.rank] = newId();
    rank.bootstrap->allGather(ids.data(), sizeof(Id));
    Comm comm = nullptr;
    Comm again = nullptr;
    EXPECT_NCCL(ncclCommInitRankScalable(&comm, 2, rank.rank, 2, ids.data(), nullptr));
    EXPECT_EQ(placeIn(comm), std::pair(rank.rank, 2));
    EXPECT_REFUSED(ncclCommInitRank(&again, 1, ids[rank.rank], 0), RemoteError, "one job");
    EXPECT_EQ(again, nullptr);
    rank.bootstrap->barrier();
    EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

TEST_P(NcclLifecycle, SpansHosts) {
  run(3, [](Rank& rank) {
    setenv("WEFT_HOSTID", rank.rank == 1 ? "one" : "other", 1);
    Session session(rank);
    Comm part = nullptr;
    EXPECT_NCCL(ncclCommSplit(session.comm, rank.rank / 2, 0, &part, nullptr));
    EXPECT_EQ(session.sum(rank.rank + 1, session.comm), 6);
    EXPECT_EQ(session.sum(rank.rank + 5, part), rank.rank < 2 ? 11 : 7);
    EXPECT_NCCL(ncclCommFinalize(part));
    EXPECT_NCCL(ncclCommDestroy(part));
  });
}

TEST_P(NcclLifecycle, AbortingAnIdleCommunicatorIsNoFaultOfItsPeers) {
  run(2, [](Rank& rank) {
    Session session(rank);
    EXPECT_EQ(session.sum(1, session.comm), 2);
    if (rank.rank == 0) {
      EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
    }
    rank.bootstrap->barrier();
    if (rank.rank == 0) return;
    std::this_thread::sleep_for(50ms);
    EXPECT_NCCL(awaitState(session.comm));
  });
}

/// Rank 0 runs `aborts`, which must end `comm`. Rank 1 makes no call, and must hear of the abort.
void abortOnRankZero(Rank& rank, const std::function<void(Session& session, Comm comm, char* buffer)>& aborts) {
  Session session(rank);
  if (rank.rank == 1) {
    EXPECT_REFUSED(awaitState(session.comm, true), RemoteError, "abort");
    return;
  }
  char* buffer = session.upload(std::vector<float>{1});
  aborts(session, std::exchange(session.comm, nullptr), buffer);
}

TEST_P(NcclLifecycle, AnAbortFromAnotherThreadEndsACallThatWaits) {
  run(2, [](Rank& rank) {
    abortOnRankZero(rank, [&](Session& session, Comm comm, char* buffer) {
      std::jthread watchdog([comm] {
        awaitCall(comm);
        EXPECT_NCCL(ncclCommAbort(comm));
      });
      const Result result = ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, comm, rank.stream);
      EXPECT_EQ(result, rank.stream != nullptr ? Result::Success : Result::RemoteError);
      EXPECT_TRUE(std::isnan(session.floats(buffer, 1)[0]));
    });
  });
}

TEST_P(NcclLifecycle, AnAbortEndsADestroyThatWaits) {
  run(2, [](Rank& rank) {
    abortOnRankZero(rank, [&](Session&, Comm comm, char* buffer) {
      const std::shared_ptr<nccl::Communicator> communicator = nccl::Communicator::find(comm);
      const std::jthread caller([&] { ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, comm, rank.stream); });
      awaitCall(comm);
      const std::jthread destroyer([comm] { EXPECT_NCCL(ncclCommDestroy(comm)); });
      EXPECT_TRUE(detail::Deadline(60s).poll([&] {
        try {
          return communicator->requireOpen(), false;
        } catch (const Refusal&) {
          return true;
        }
      }));
      EXPECT_NCCL(ncclCommAbort(comm));
    });
  });
}

TEST_P(NcclLifecycle, APeerThatIsKilledIsNamedAndTheAbortIsQuick) {
  const auto body = [](Rank& rank) {
    Session session(rank);
    if (rank.rank == 1) {
      rank.bootstrap->recv(nullptr, 0, 0, 0);
      die();
    }
    rank.bootstrap->send(nullptr, 0, 1, 0);
    char* buffer = session.upload(std::vector<float>{1});
    ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, session.comm, rank.stream);
    EXPECT_REFUSED(awaitState(session.comm, true), RemoteError, "rank 1");
    const detail::Deadline deadline(1s);
    EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
    EXPECT_FALSE(deadline.passed());
    EXPECT_TRUE(std::isnan(session.floats(buffer, 1)[0]));
  };
  run(2, body, 1);
}

/// One thread drives every rank, as in a program for all the GPUs of a host.
void driveFromOneThread(const std::vector<Rank>& ranks) {
  const int size = static_cast<int>(ranks.size());
  std::vector<int> devices;
  std::vector<Block> blocks;
  for (const Rank& rank : ranks) {
    devices.push_back(rank.device.id);
    blocks.push_back(Block::plain(rank, 4096));
    blocks.back().write(bytesOf(std::vector{rank.rank + 1, 0, 0}));
  }
  std::vector<Comm> all(size);
  std::vector<Comm> reversed(size);
  std::vector<void*> windows(size);
  const auto inOneGroup = [&](const std::function<void(int, int*, Stream)>& each) {
    EXPECT_NCCL(ncclGroupStart());
    for (const Rank& rank : ranks) each(rank.rank, reinterpret_cast<int*>(blocks[rank.rank].data()), rank.stream);
    EXPECT_NCCL(ncclGroupEnd());
  };
  ASSERT_TRUE(gives(ncclCommInitAll(all.data(), size, devices.data()), Result::Success));
  inOneGroup([&](int rank, int* data, Stream) {
    EXPECT_NCCL(ncclCommSplit(all[rank], 0, -rank, &reversed[rank], nullptr));
    EXPECT_NCCL(ncclCommWindowRegister(all[rank], data, 4096, &windows[rank], 0));
  });
  // A mistake that shows only at the group's end keeps the other communicators' calls from starting too.
  const auto endWith = [&](const std::function<void(int*, Comm, Stream)>& mistake) {
    EXPECT_NCCL(ncclGroupStart());
    for (const Rank& rank : ranks) {
      auto* data = reinterpret_cast<int*>(blocks[rank.rank].data()) + 8;
      EXPECT_NCCL(ncclAllReduce(data, data, 2, Type::Int32, Op::Sum, all[rank.rank], rank.stream));
      if (rank.rank == size - 1) mistake(data, all[rank.rank], rank.stream);
    }
    return ncclGroupEnd();
  };
  const auto overlap = [](int* data, Comm comm, Stream stream) {
    ncclAllReduce(data, data + 1, 2, Type::Int32, Op::Sum, comm, stream);
  };
  const auto lonelySend = [&](int* data, Comm comm, Stream stream) {
    ncclSend(data, 1, Type::Int32, size - 1, comm, stream);
  };
  const auto badScalar = [](int* data, Comm comm, Stream stream) {
    static std::array<int, 2> scalar{};
    Op op{};
    ncclRedOpCreatePreMulSum(&op, reinterpret_cast<char*>(scalar.data()) + 1, Type::Int32, Residence::Device, comm);
    ncclAllReduce(data, data, 2, Type::Int32, op, comm, stream);
  };
  EXPECT_REFUSED(endWith(overlap), InvalidArgument, "overlap");
  EXPECT_REFUSED(endWith(lonelySend), InvalidUsage);
  if (ranks[0].device.type == DeviceType::GPU) {
    EXPECT_REFUSED(endWith(badScalar), InvalidArgument, "the scalar");
  }
  inOneGroup([&](int rank, int* data, Stream stream) {
    EXPECT_NCCL(ncclAllReduce(data, data + 1, 1, Type::Int32, Op::Sum, all[rank], stream));
  });
  inOneGroup([&](int rank, int* data, Stream stream) {
    EXPECT_NCCL(ncclRecv(data + 2, 1, Type::Int32, rank, reversed[rank], stream));
    EXPECT_NCCL(ncclSend(data, 1, Type::Int32, rank, reversed[rank], stream));
  });
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_EQ(blocks[rank].read(0, 12), bytesOf(std::vector{rank + 1, size * (size + 1) / 2, size - rank}));
  }
  const auto revokeAnother = [&](int* data, Comm /*comm*/, Stream stream) {
    EXPECT_NCCL(ncclAllReduce(data, data, 1, Type::Int32, Op::Sum, reversed.back(), stream));
    std::thread([&] { EXPECT_NCCL(ncclCommRevoke(reversed.back(), 0)); }).join();
  };
  blocks[0].write(bytesOf(std::vector(10, 1)));
  EXPECT_REFUSED(endWith(revokeAnother), InvalidUsage, "revoked");
  EXPECT_EQ(blocks[0].read(0, 40), bytesOf(std::vector(10, 1)));
  inOneGroup([&](int rank, int*, Stream) {
    EXPECT_NCCL(ncclCommFinalize(all[rank]));
    EXPECT_NCCL(ncclCommDestroy(all[rank]));
  });
  for (Comm comm : reversed) EXPECT_NCCL(ncclCommDestroy(comm));
}

TEST_F(NcclInOneProcess, OneThreadDrivesEveryRank) {
  runAlone([] {
    const Device cpu = DeviceType::CPU;
    driveFromOneThread({{0, 3, cpu}, {1, 3, cpu}, {2, 3, cpu}});
  });
}

TEST(NcclInOneThread, DrivesEveryGpuRankAndKeepsItsDevice) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuThreads, 1, [](Rank& first) {
    const Device last(DeviceType::GPU, gpu::count() - 1);
    const std::shared_ptr<detail::StreamObject> stream = gpu::openStream(last.id);
    driveFromOneThread({first, {1, 2, last, nullptr, stream.get()}});
    EXPECT_EQ(gpu::current(), last.id);
  });
}

TEST_F(NcclInOneProcess, AGroupStartsBlockingAndNonBlockingRanks) {
  runAlone([] {
    const Id id = newId();
    std::array<Comm, 3> comms{};
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclCommInitRank(&comms[0], 3, id, 0));
    EXPECT_NCCL(ncclCommInitRankConfig(&comms[1], 3, id, 1, &kNonBlocking));
    setenv("NCCL_COMM_BLOCKING", "1", 1);
    setenv("NCCL_MAX_CTAS", "3", 1);
    EXPECT_NCCL(ncclCommInitRankConfig(&comms[2], 3, id, 2, &kNonBlocking));
    EXPECT_EQ(ncclGroupEnd(), Result::InProgress);
    EXPECT_EQ(placeIn(comms[2]), std::pair(2, 3));
    EXPECT_EQ(nccl::Communicator::find(comms[2])->teamOptions().maxBlocks, 3);
    EXPECT_NCCL(awaitState(comms[1]));
    EXPECT_NCCL(ncclCommFinalize(comms[2]));
    for (Comm comm : comms) EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

TEST_F(NcclInOneProcess, AnAbortDuringTheStartReturnsAtOnceAndALatePeerHearsOfIt) {
  runAlone([] {
    const Id id = newId();
    Comm comm = nullptr;
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, id, 0, &kNonBlocking), Result::InProgress);
    const detail::Deadline deadline(1s);
    EXPECT_NCCL(ncclCommAbort(comm));
    EXPECT_FALSE(deadline.passed());
    EXPECT_REFUSED(ncclCommInitRank(&comm, 2, id, 1), RemoteError, "rank 0");
    EXPECT_EQ(comm, nullptr);
  });
}

TEST_F(NcclInOneProcess, ARankThatNeverComesIsNamedAfterTheTimeLimit) {
  runAlone([] {
    setenv("WEFT_TIMEOUT", "0.5", 1);
    Comm comm = nullptr;
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, newId(), 0, &kNonBlocking), Result::InProgress);
    EXPECT_REFUSED(awaitState(comm), RemoteError, "rank 1 did not arrive");
    std::jthread([] { EXPECT_NE(std::string(ncclGetLastError(nullptr)).find("rank 1"), std::string::npos); }).join();
    EXPECT_REFUSED(ncclCommFinalize(comm), RemoteError, "rank 1 did not arrive");
    EXPECT_NCCL(ncclCommAbort(comm));
  });
}

TEST_F(NcclInOneProcess, IdsDifferEvenWhereTheRanksHaveAFixedAddress) {
  runAlone([] {
    setenv("WEFT_COMM_ID", "127.0.0.1:1", 1);
    std::array<Id, 2> ids{};
    for (Id& id : ids) {
      Comm comm = nullptr;
      EXPECT_NCCL(ncclGetUniqueId(&id));
      EXPECT_NCCL(ncclCommInitRank(&comm, 1, id, 0));
      EXPECT_NCCL(ncclCommDestroy(comm));
    }
    EXPECT_NE(ids[0].bytes, ids[1].bytes);
  });
}

TEST_F(NcclInOneProcess, WrongArgumentsOfAStart) {
  runAlone([] {
    const Id id = newId();
    Comm comm = nullptr;
    const auto startWith = [&](const Config& config) { return ncclCommInitRankConfig(&comm, 1, id, 0, &config); };
    EXPECT_REFUSED(ncclGetUniqueId(nullptr), InvalidArgument, "null");
    EXPECT_REFUSED(ncclCommInitRank(nullptr, 1, id, 0), InvalidArgument, "null");
    EXPECT_REFUSED(ncclCommInitRank(&comm, 0, id, 0), InvalidArgument, "0 ranks");
    EXPECT_REFUSED(ncclCommInitRank(&comm, 2, id, 2), InvalidArgument, "rank 2");
    EXPECT_REFUSED(ncclCommInitAll(&comm, -1, nullptr), InvalidArgument, "-1 ranks");
    EXPECT_REFUSED(ncclCommInitRankScalable(&comm, 1, 0, 2, &id, nullptr), InvalidArgument, "2 ids");
    EXPECT_REFUSED(startWith({.header = {}}), InvalidArgument, "NCCL_CONFIG_INITIALIZER");
    EXPECT_REFUSED(startWith({.blocking = 2}), InvalidArgument, "0 or 1");
    EXPECT_REFUSED(startWith({.maxBlocks = 0}), InvalidArgument, "positive");
    EXPECT_REFUSED(startWith({.minBlocks = 3, .maxBlocks = 2}), InvalidArgument, "above");
    EXPECT_REFUSED(startWith({.splitShare = 2}), InvalidArgument, "`splitShare` must be from 0 to 1, not 2");
    EXPECT_REFUSED(startWith({.maxP2pPeers = 0}), InvalidArgument, "`maxP2pPeers` must be at least 1, not 0");
    setenv("NCCL_MAX_CTAS", "many", 1);
    EXPECT_REFUSED(startWith({}), InvalidArgument, "NCCL_MAX_CTAS", "many");
    unsetenv("NCCL_MAX_CTAS");

    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(startWith({}));
    EXPECT_REFUSED(ncclCommInitRank(nullptr, 1, id, 0), InvalidArgument);
    EXPECT_REFUSED(ncclGroupEnd(), InvalidArgument);
    EXPECT_EQ(comm, nullptr);
    EXPECT_NCCL(ncclCommAbort(comm));
    EXPECT_NCCL(ncclCommRevoke(comm, 0));

    // None of those has used up the id. An older header's structure may have padding where a newer has a field.
    const Header older{offsetof(Config, launchOrderImplicit), kMagic, 23000};
    EXPECT_NCCL(startWith({.header = older, .splitShare = 1, .graphStreamOrdering = 77}));
    EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

TEST_F(NcclInOneProcess, SuspendsAndSaysWhatItLacks) {
  runSessions(kCpuThreads, 2, [](Rank& rank, Session& session) {
    Comm comm = session.comm;
    uint64_t isSuspended = 0;
    EXPECT_REFUSED(ncclCommResume(comm), InvalidUsage, "not suspended");
    EXPECT_NCCL(ncclCommSuspend(comm, kSuspendMemory));
    EXPECT_NCCL(ncclCommMemStats(comm, Statistic::IsSuspended, &isSuspended));
    EXPECT_EQ(isSuspended, 1U);
    EXPECT_REFUSED(ncclBcast(nullptr, 0, Type::Int8, 0, comm, nullptr), InvalidUsage, "suspended");
    EXPECT_NCCL(ncclCommResume(comm));

    Properties properties{.hasDeviceApi = true};
    EXPECT_NCCL(ncclCommQueryProperties(comm, &properties));
    EXPECT_EQ(std::tuple(properties.rank, properties.ranks, properties.hasDeviceApi), std::tuple(rank.rank, 2, false));
    EXPECT_EQ(ncclTeamWorld(comm).size, 2);
    EXPECT_EQ(ncclTeamRankToWorld(comm, ncclTeamLsa(comm), 0), rank.rank);

    const EncryptionConfig encryption{.mode = Encryption::SharedKey};
    EXPECT_REFUSED(ncclSetEncryption(&encryption), InvalidUsage, "not supported");
    EXPECT_REFUSED(ncclDevCommCreate(comm, nullptr, nullptr), InvalidUsage, "device-side API is not supported");
    EXPECT_REFUSED(ncclSignal(0, 0, 0, 0, comm, nullptr), InvalidUsage, "one-sided API is not supported");
    EXPECT_EQ(session.sum(1, comm), 2);
  });
}

TEST_F(NcclInOneProcess, ParametersAreTheVariablesThatWeftReads) {
  runAlone([] {
    setenv("NCCL_MAX_CTAS", "300", 1);
    const Parameter* parameter = nullptr;
    int32_t wide = 0;
    int8_t narrow = 0;
    std::array<char, 4> text{};
    const char* value = nullptr;
    int length = 0;
    EXPECT_REFUSED(ncclParamBind(&parameter, "NCCL_ALGO"), InvalidArgument, "NCCL_ALGO");
    EXPECT_REFUSED(ncclParamGetI32(parameter, &wide), InvalidArgument, "ncclParamBind");
    EXPECT_NCCL(ncclParamBind(&parameter, "NCCL_MAX_CTAS"));
    EXPECT_NCCL(ncclParamGetI32(parameter, &wide));
    EXPECT_EQ(wide, 300);
    EXPECT_REFUSED(ncclParamGetI8(parameter, &narrow), InvalidArgument, "range");
    EXPECT_REFUSED(ncclParamGet(parameter, text.data(), 3, &length), InvalidArgument, "room for 3");
    EXPECT_NCCL(ncclParamGet(parameter, text.data(), 4, &length));
    EXPECT_NCCL(ncclParamGetParameter("NCCL_MAX_CTAS", &value, &length));
    EXPECT_EQ(std::string(value, length) + text.data(), "300300");
  });
}

}  // namespace

}  // namespace weft::test
