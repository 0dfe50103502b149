// Orders of sends and receives that NCCL's programs rely on.

#include "frontends/nccl/session.hpp"

namespace weft::test {
namespace {

class NcclMessages : public LayoutTest {};
WEFT_INSTANTIATE(NcclMessages, kCpuThreads, kGpuProcesses);

TEST_P(NcclMessages, OfOneGroupReachWorkersThatHaveNone) {
  runSessions(GetParam(), 18, [](Rank& rank, Session& session) {
    std::vector<float> values(rank.size);
    for (int index = 0; index < rank.size; ++index) values[index] = index;
    auto* given = reinterpret_cast<float*>(session.upload(values));
    auto* returned = reinterpret_cast<float*>(session.upload(std::vector<float>(rank.size)));
    if (rank.rank != 0) {
      EXPECT_NCCL(ncclRecv(returned, 1, Type::Float32, 0, session.comm, rank.stream));
      EXPECT_NCCL(ncclSend(returned, 1, Type::Float32, 0, session.comm, rank.stream));
      return rank.finish();
    }
    EXPECT_NCCL(ncclGroupStart());
    for (int worker = 1; worker < rank.size; ++worker) {
      EXPECT_NCCL(ncclSend(given + worker, 1, Type::Float32, worker, session.comm, rank.stream));
      EXPECT_NCCL(ncclRecv(returned + worker, 1, Type::Float32, worker, session.comm, rank.stream));
    }
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_EQ(session.floats(returned, rank.size), values);
  });
}

TEST_P(NcclMessages, AreReceivedAfterACollective) {
  runSessions(GetParam(), 2, [](Rank& rank, Session& session) {
    const std::vector<float> values{1, 2, 3, 4, 5, 6};
    auto* data = reinterpret_cast<float*>(session.upload(rank.rank == 0 ? values : std::vector<float>(6)));
    for (size_t index = 0; index < values.size() && rank.rank == 0; ++index) {
      EXPECT_NCCL(ncclSend(data + index, 1, Type::Float32, 1, session.comm, rank.stream));
    }
    EXPECT_EQ(session.sum(1, session.comm), 2);
    for (size_t index = 0; index < values.size() && rank.rank == 1; ++index) {
      EXPECT_NCCL(ncclRecv(data + index, 1, Type::Float32, 0, session.comm, rank.stream));
    }
    EXPECT_EQ(session.floats(data, values.size()), values);
  });
}

}  // namespace
}  // namespace weft::test
