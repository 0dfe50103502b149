// A communicator's calls in several streams.

#include <cmath>
#include <thread>

#include "frontends/nccl/session.hpp"

namespace weft::test {

namespace {

TEST(NcclFaults, HoldTheStreamUntilTheProgramGivesTheCommunicatorUpOnAGpu) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 2, [](Rank& rank) {
    enum class Way { Abort, Revoke, Shrink, Destroy };
    for (const Way way : {Way::Abort, Way::Revoke, Way::Shrink, Way::Destroy}) {
      Session session(rank);
      Comm spare = nullptr;  // A shrink before the fault does not count.
      const int peer = 1 - rank.rank;
      EXPECT_NCCL(ncclCommShrink(session.comm, &peer, 1, &spare, nullptr, 0));
      EXPECT_NCCL(ncclCommDestroy(spare));
      char* buffer = session.upload(std::vector<float>(2, 1));
      ncclAllReduce(buffer, buffer, 1 + rank.rank, Type::Float32, Op::Sum, session.comm, rank.stream);
      EXPECT_REFUSED(awaitState(session.comm, true), InvalidUsage, "different calls");
      EXPECT_TRUE(isHeld(rank));
      rank.bootstrap->barrier();

      Comm alone = nullptr;
      switch (way) {
        case Way::Abort:
          EXPECT_NCCL(ncclCommAbort(std::exchange(session.comm, nullptr)));
          break;
        case Way::Revoke:
          EXPECT_NCCL(ncclCommRevoke(session.comm, 0));
          break;
        case Way::Shrink:
          EXPECT_NCCL(ncclCommShrink(session.comm, &peer, 1, &alone, nullptr, 0));
          break;
        case Way::Destroy:
          EXPECT_NCCL(ncclCommDestroy(std::exchange(session.comm, nullptr)));
          break;
      }
      EXPECT_TRUE(std::isnan(session.floats(buffer, 1)[0]));
      EXPECT_NCCL(ncclCommDestroy(alone));
    }
  });
}

TEST(NcclGraphs, RunAfterADirectCallInAnotherStreamAndAfterASuspensionOnAGpu) {
  WEFT_NEEDS_GPU();
  runSessions(kGpuProcesses, 2, [](Rank& rank, Session& session) {
    const std::shared_ptr<detail::StreamObject> other = gpu::openStream(rank.device.id);
    char* direct = session.upload(std::vector<float>{1});
    char* replayed = session.upload(std::vector<float>{3});
    const auto sum = [&](char* buffer, Stream stream) {
      EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, session.comm, stream));
    };
    const std::function<void()> replay = gpu::capture(rank.stream, [&] { sum(replayed, rank.stream); });
    if (rank.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    sum(direct, other.get());
    replay();
    EXPECT_EQ(session.floats(replayed, 1)[0], 6);
    EXPECT_EQ(session.floats(direct, 1)[0], 2);

    uint64_t bytes = 0;
    EXPECT_NCCL(ncclCommMemStats(session.comm, Statistic::SuspendableBytes, &bytes));
    rank.bootstrap->barrier();
    const size_t before = gpu::freeBytes();
    rank.bootstrap->barrier();
    EXPECT_NCCL(ncclCommSuspend(session.comm, kSuspendMemory));
    rank.bootstrap->barrier();
    EXPECT_GT(bytes, 32U << 20);
    EXPECT_GE(gpu::freeBytes(), before + bytes);
    rank.bootstrap->barrier();
    EXPECT_NCCL(ncclCommResume(session.comm));
    replay();
    EXPECT_EQ(session.floats(replayed, 1)[0], 12);
  });
}

TEST(NcclGroups, HoldEachOfTheirStreamsUntilAllCallsAreOverOnAGpu) {
  WEFT_NEEDS_GPU();
  runSessions(kGpuProcesses, 2, [](Rank& rank, Session& session) {
    const std::shared_ptr<detail::StreamObject> other = gpu::openStream(rank.device.id);
    char* summed = session.upload(std::vector<float>{1});
    char* message = session.upload(std::vector<float>(1, rank.rank));
    const auto sum = [&] {
      return ncclAllReduce(summed, summed, 1, Type::Float32, Op::Sum, session.comm, rank.stream);
    };
    if (rank.rank == 0) {
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(sum());
      EXPECT_NCCL(ncclRecv(message, 1, Type::Float32, 1, session.comm, other.get()));
      EXPECT_NCCL(ncclGroupEnd());
    } else {
      EXPECT_NCCL(sum());
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      EXPECT_NCCL(ncclSend(message, 1, Type::Float32, 0, session.comm, rank.stream));
    }
    EXPECT_EQ(session.floats(message, 1)[0], 1);  // It waits only for the stream of the sum.

    gpu::capture(rank.stream, [&] {
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(sum());
      EXPECT_NCCL(ncclBcast(message, 1, Type::Float32, 0, session.comm, other.get()));
      EXPECT_REFUSED(ncclGroupEnd(), InvalidUsage, "captured");
    });
    EXPECT_EQ(session.sum(1, session.comm), 2);
  });
}

TEST(NcclStreams, APreMultipliedSumFollowsTheCallBeforeItInAnotherOnAGpu) {
  WEFT_NEEDS_GPU();
  runSessions(kGpuProcesses, 2, [](Rank& rank, Session& session) {
    const std::shared_ptr<detail::StreamObject> other = gpu::openStream(rank.device.id);
    char* first = session.upload(std::vector<float>{1});
    char* second = session.upload(std::vector<float>{0});
    if (rank.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_NCCL(ncclAllReduce(first, first, 1, Type::Float32, Op::Sum, session.comm, other.get()));
    EXPECT_NCCL(ncclAllReduce(first, second, 1, Type::Float32, session.multiplyBy(3), session.comm, rank.stream));
    EXPECT_EQ(session.floats(second, 1)[0], 12);
  });
}

TEST(NcclGroups, OfOneThreadMayHaveMoreKernelsThanTheLaunchQueueOfAGpu) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuThreads, 1, [](Rank& first) {
    constexpr size_t kCalls = 3000;
    const std::array devices{first.device.id, first.device.id};
    const std::array ranks{first, Rank{1, 2, first.device, nullptr, gpu::perThreadStream()}};
    const std::array blocks{Block::plain(ranks[0], 4 * kCalls), Block::plain(ranks[1], 4 * kCalls)};
    for (const Block& block : blocks) block.write(bytesOf(std::vector(kCalls, 1)));
    std::array<Comm, 2> comms{};
    ASSERT_TRUE(gives(ncclCommInitAll(comms.data(), 2, devices.data()), Result::Success));
    EXPECT_NCCL(ncclGroupStart());
    for (const int rank : {0, 1}) {
      for (size_t call = 0; call < kCalls; ++call) {
        char* element = blocks[rank].data() + 4 * call;
        EXPECT_NCCL(ncclAllReduce(element, element, 1, Type::Int32, Op::Sum, comms[rank], ranks[rank].stream));
      }
    }
    EXPECT_NCCL(ncclGroupEnd());
    for (const Block& block : blocks) EXPECT_TRUE(sameBytes(block.read(), bytesOf(std::vector(kCalls, 2))));
    for (Comm comm : comms) EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

}  // namespace

}  // namespace weft::test
