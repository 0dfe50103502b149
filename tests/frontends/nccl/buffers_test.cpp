// Buffers that overlap, and memory of other kinds than cudaMalloc's.

#include <numeric>

#include "frontends/nccl/session.hpp"

namespace weft::test {

namespace {

class NcclBuffers : public NcclTest {};
WEFT_ON_PROCESSES(NcclBuffers);

/// `first`, `first` + 1, and so on.
std::vector<float> countingFrom(size_t first, size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), static_cast<float>(first));
  return values;
}

/// Sends `in` to the next rank, and receives from the one before.
void passAlongRing(const Rank& rank, Comm comm, const char* in, char* out, size_t bytes) {
  EXPECT_NCCL(ncclGroupStart());
  EXPECT_NCCL(ncclRecv(out, bytes, Type::Int8, (rank.rank + rank.size - 1) % rank.size, comm, rank.stream));
  EXPECT_NCCL(ncclSend(in, bytes, Type::Int8, (rank.rank + 1) % rank.size, comm, rank.stream));
  EXPECT_NCCL(ncclGroupEnd());
}

TEST_P(NcclBuffers, AGroupSendsWhatABufferHeldBeforeItsReceives) {
  run(2, [](Rank& rank) {
    constexpr size_t kBytes = 12 << 20;
    constexpr size_t kShift = (3 << 20) + 1;
    const Block block = Block::plain(rank, kBytes + kShift);
    const Session session(rank);
    const std::array data{noise(kBytes, 0), noise(kBytes, 1)};
    for (const auto& [from, to] : {std::pair<size_t, size_t>{0, 0}, {0, kShift}, {kShift, 0}}) {
      block.write(data[rank.rank], from);
      passAlongRing(rank, session.comm, block.data() + from, block.data() + to, kBytes);
      EXPECT_TRUE(sameBytes(block.read(to, kBytes), data[1 - rank.rank])) << "from " << from << " to " << to;
    }
  });
}

TEST_P(NcclBuffers, CommunicatorsOfOneGroupTakeTurnsOnOneBuffer) {
  run(2, [](Rank& rank) {
    Session session(rank);
    Comm other = nullptr;
    EXPECT_NCCL(ncclCommSplit(session.comm, 0, 0, &other, nullptr));
    for (int round = 0; round < 50; ++round) {
      char* buffer = session.upload(std::vector<float>(1000, 1));
      EXPECT_NCCL(ncclGroupStart());
      for (Comm comm : {session.comm, other}) {
        EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1000, Type::Float32, Op::Sum, comm, rank.stream));
      }
      EXPECT_NCCL(ncclGroupEnd());
      EXPECT_EQ(session.floats(buffer, 1000), std::vector<float>(1000, 4));
    }

    char* buffer = session.upload(std::vector<float>{1});
    EXPECT_NCCL(ncclGroupStart());
    if (rank.stream == nullptr) {
      EXPECT_NCCL(ncclSend(buffer, 1, Type::Float32, 1 - rank.rank, session.comm, nullptr));
      EXPECT_NCCL(ncclRecv(buffer, 1, Type::Float32, 1 - rank.rank, other, nullptr));
    }
    EXPECT_EQ(ncclGroupEnd(), rank.stream == nullptr ? Result::InvalidUsage : Result::Success);
    rank.settle();
    EXPECT_NCCL(ncclCommDestroy(other));
  });
}

TEST_P(NcclBuffers, OverlappingSendsFollowTheGroupsCollectives) {
  run(2, [](Rank& rank) {
    Session session(rank);
    const float own = rank.rank;
    char* buffer = session.upload(std::vector{1 + own, 10 + own, 20 + own});
    char* other = session.upload(std::vector<float>(2));
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclSend(buffer, 2, Type::Float32, rank.rank, session.comm, rank.stream));
    EXPECT_NCCL(ncclRecv(buffer + 4, 2, Type::Float32, rank.rank, session.comm, rank.stream));
    passAlongRing(rank, session.comm, buffer, other, 8);
    EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, session.comm, rank.stream));
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_EQ(session.floats(buffer, 3), (std::vector<float>{3, 3, 10 + own}));
    EXPECT_EQ(session.floats(other, 2), (std::vector<float>{3, 11 - own}));
  });
}

TEST_P(NcclBuffers, AGroupWhoseReceivesOverlapStartsNothing) {
  run(2, [](Rank& rank) {
    Session session(rank);
    char* buffer = session.upload(std::vector<float>{1, 2, 3});
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, session.comm, rank.stream));
    for (const int at : {0, 4})
      EXPECT_NCCL(ncclRecv(buffer + at, 2, Type::Float32, 1 - rank.rank, session.comm, rank.stream));
    EXPECT_REFUSED(ncclGroupEnd(), InvalidUsage, "two receives");
    EXPECT_EQ(session.floats(buffer, 3), (std::vector<float>{1, 2, 3}));
  });
}

TEST_P(NcclBuffers, TheInputAndOutputOfACollectiveWithPartsMayOverlapAnywhere) {
  run(3, [](Rank& rank) {
    Session session(rank);
    const Op doubled = session.multiplyBy(2);
    const size_t own = rank.rank;
    for (const size_t count : {2, 20'000}) {
      const size_t length = 4 * count;
      char* buffer = session.upload(std::vector<float>(length));
      // Element i of rank r's buffer starts as r * length + i. Offsets are in elements.
      const auto resultOf = [&](size_t in, size_t out, size_t parts, auto call, auto... middle) {
        viewOf(rank, buffer, 4 * length).write(bytesOf(countingFrom(own * length, length)));
        EXPECT_NCCL(
            call(buffer + 4 * in, buffer + 4 * out, count, Type::Float32, middle..., session.comm, rank.stream));
        return session.floats(buffer + 4 * out, parts * count);
      };
      const auto ofEachRank = [&](size_t offset) {
        std::vector<float> all;
        for (size_t each = 0; each < 3; ++each)
          std::ranges::copy(countingFrom(each * length + offset, count), std::back_inserter(all));
        return all;
      };
      std::vector<float> sums = countingFrom(length + own * count, count);
      for (float& each : sums) each *= 3;
      EXPECT_TRUE(resultOf(0, 0, 1, ncclReduceScatter, Op::Sum) == sums);
      EXPECT_TRUE(resultOf(0, 3 * count - 1, 1, ncclReduceScatter, Op::Sum) == sums);
      for (float& each : sums) each *= 2;
      EXPECT_TRUE(resultOf(0, 0, 1, ncclReduceScatter, doubled) == sums);
      EXPECT_TRUE(resultOf(0, 0, 3, ncclAllGather) == ofEachRank(0));
      EXPECT_TRUE(resultOf(0, 1, 3, ncclAlltoAll) == ofEachRank(own * count));
      EXPECT_TRUE(resultOf(0, 0, 1, ncclScatter, 2) == countingFrom(2 * length + own * count, count));
      EXPECT_EQ(resultOf(1, 0, 3, ncclGather, 2) == ofEachRank(1), own == 2);
    }
  });
}

TEST(NcclGraphs, CopyOverlappingBuffersInEachReplayOnAGpu) {
  WEFT_NEEDS_GPU();
  runSessions(kGpuProcesses, 2, [](Rank& rank, Session& session) {
    constexpr size_t kBytes = 12 << 20;
    const Block block = Block::plain(rank, kBytes);
    char* parts = session.upload(std::vector<float>(2));
    const auto work = [&] {
      passAlongRing(rank, session.comm, block.data(), block.data(), kBytes);
      EXPECT_NCCL(ncclReduceScatter(parts, parts, 1, Type::Float32, Op::Sum, session.comm, rank.stream));
    };
    const std::function<void()> replay = gpu::capture(rank.stream, work, true);
    for (const int round : {2, 4}) {
      block.write(noise(kBytes, round + rank.rank));
      viewOf(rank, parts, 8).write(bytesOf(countingFrom(round, 2)));
      replay();
      EXPECT_TRUE(sameBytes(block.read(), noise(kBytes, round + 1 - rank.rank)));
      EXPECT_EQ(session.floats(parts, 1)[0], 2 * (round + rank.rank));
    }
    rank.settle();
  });
}

TEST(NcclMemory, MayBePinnedHostMemoryOnAGpu) {
  WEFT_NEEDS_GPU();
  runSessions(kGpuProcesses, 2, [](Rank& rank, Session& session) {
    constexpr size_t kCount = 1 << 20;
    const Block block(rank, gpu::allocate(gpu::Allocator::Pinned, 4 * kCount), 4 * kCount);
    for (const size_t count : {size_t{3}, kCount}) {
      block.write(bytesOf(std::vector<float>(count, rank.rank + 1)));
      passAlongRing(rank, session.comm, block.data(), block.data(), 4 * count);
      EXPECT_NCCL(ncclAllReduce(block.data(), block.data(), count, Type::Float32, session.multiplyBy(rank.rank + 1),
                                session.comm, rank.stream));
      EXPECT_TRUE(session.floats(block.data(), count) == std::vector<float>(count, 4));
    }
    rank.settle();
  });
}

TEST(NcclMemory, MayBeAllocatedInsideACaptureOnAGpu) {
  WEFT_NEEDS_GPU();
  runSessions(kGpuProcesses, 2, [](Rank& rank, Session& session) {
    char* buffer = session.upload(std::vector<float>{1});
    const Op doubled = session.multiplyBy(2);
    const auto work = [&] {
      const std::shared_ptr<char> temporary = gpu::allocateIn(rank.stream, 4);
      EXPECT_NCCL(ncclAllReduce(buffer, temporary.get(), 1, Type::Float32, Op::Sum, session.comm, rank.stream));
      EXPECT_NCCL(ncclAllReduce(temporary.get(), buffer, 1, Type::Float32, doubled, session.comm, rank.stream));
      float onHost = 0;
      EXPECT_REFUSED(ncclBcast(&onHost, 1, Type::Float32, 0, session.comm, rank.stream), InvalidArgument, "not pinned");
    };
    const std::function<void()> replay = gpu::capture(rank.stream, work, true);
    replay();
    replay();
    EXPECT_EQ(session.floats(buffer, 1)[0], 64);
  });
}

}  // namespace

}  // namespace weft::test
