// A communicator's calls in several streams.

#include <thread>

#include "compat/nccl/session.hpp"

namespace weft::test {

namespace {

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
