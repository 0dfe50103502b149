#include <cmath>

#include "frontends/nccl/session.hpp"

namespace weft::test {

namespace {

using Floats = std::vector<float>;
constexpr Type kFloat = Type::Float32;

class NcclTransfers : public LayoutTest {
 protected:
  static void run(int count, const std::function<void(Rank&, Session&)>& body) { runSessions(GetParam(), count, body); }
};
WEFT_INSTANTIATE(NcclTransfers, kCpuThreads, kGpuProcesses);

TEST_P(NcclTransfers, EachTypeAndOperationMeansWhatItDoesInNccl) {
  run(3, [](Rank& rank, Session& session) {
    using D = DataType;
    const std::array types{D::Int8,    D::UInt8,   D::Int32,   D::UInt32,   D::Int64,      D::UInt64,
                           D::Float16, D::Float32, D::Float64, D::BFloat16, D::Float8E4M3, D::Float8E5M2};
    const std::array ops{ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min, ReduceOp::Average};
    constexpr size_t kCount = 33;
    for (size_t type = 0; type < types.size(); ++type) {
      const std::vector inputs{sampleInput(kCount, types[type], 0), sampleInput(kCount, types[type], 1),
                               sampleInput(kCount, types[type], 2)};
      for (size_t op = 0; op < ops.size(); ++op) {
        char* buffer = session.upload(inputs[rank.rank]);
        EXPECT_NCCL(ncclAllReduce(buffer, buffer, kCount, static_cast<Type>(type), static_cast<Op>(op), session.comm,
                                  rank.stream));
        EXPECT_TRUE(sameBytes(session.download(buffer, inputs[0].size()), reduceSlowly(inputs, types[type], ops[op])))
            << types[type] << " " << ops[op];
      }
    }
  });
}

TEST_P(NcclTransfers, EachCollectiveWithAndWithoutAConfig) {
  run(3, [](Rank& rank, Session& session) {
    const float own = rank.rank;
    const bool isRoot = rank.rank == 1;
    const CallConfig config;
    char* in = session.upload(Floats{10 * own, 10 * own + 1, 10 * own + 2});
    const auto expect = [&](Floats expected, auto plain, auto configured, auto... middle) {
      expected.resize(4, -1);
      char* first = session.upload(Floats(4, -1));
      char* second = session.upload(Floats(4, -1));
      EXPECT_NCCL(plain(in, first, 1, kFloat, middle..., session.comm, rank.stream));
      EXPECT_NCCL(configured(in, second, 1, kFloat, middle..., session.comm, rank.stream, &config));
      EXPECT_EQ(session.floats(first, 4), expected);
      EXPECT_EQ(session.floats(second, 4), expected);
    };
    expect({30}, ncclAllReduce, ncclAllReduceConfig, Op::Sum);
    expect({20 + own}, ncclReduceScatter, ncclReduceScatterConfig, Op::Max);
    expect(isRoot ? Floats{10} : Floats{}, ncclReduce, ncclReduceConfig, Op::Average, 1);
    expect({0, 10, 20}, ncclAllGather, ncclAllGatherConfig);
    expect({own, 10 + own, 20 + own}, ncclAlltoAll, ncclAlltoAllConfig);
    expect({20}, ncclBroadcast, ncclBroadcastConfig, 2);
    expect(isRoot ? Floats{0, 10, 20} : Floats{}, ncclGather, ncclGatherConfig, 1);
    expect({20 + own}, ncclScatter, ncclScatterConfig, 2);

    EXPECT_NCCL(ncclReduce(in, isRoot ? in : nullptr, 1, kFloat, Op::Sum, 1, session.comm, rank.stream));
    EXPECT_NCCL(ncclBcast(in, 3, kFloat, 1, session.comm, rank.stream));
    EXPECT_NCCL(ncclAllGather(nullptr, nullptr, 0, kFloat, session.comm, rank.stream));
    EXPECT_EQ(session.floats(in, 3), (Floats{30, 11, 12}));
  });
}

TEST_P(NcclTransfers, NestedGroupsStartAtTheOutermostEndWithMessagesInAnyOrder) {
  run(3, [](Rank& rank, Session& session) {
    constexpr size_t kCount = 100'000;
    char* in = session.upload(Floats(kCount, rank.rank));
    char* total = session.upload(Floats{1});
    std::array<char*, 3> from{};
    for (char*& each : from) each = session.upload(Floats(kCount, -1));

    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclGroupStart());
    for (int peer = 0; peer < 3; ++peer)
      EXPECT_NCCL(ncclRecv(from[peer], kCount, kFloat, peer, session.comm, rank.stream));
    EXPECT_NCCL(ncclAllReduce(total, total, 1, kFloat, Op::Sum, session.comm, rank.stream));
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_EQ(session.floats(total, 1), Floats{1});
    for (int peer = 2; peer >= 0; --peer) EXPECT_NCCL(ncclSend(in, kCount, kFloat, peer, session.comm, rank.stream));
    EXPECT_NCCL(ncclGroupEnd());

    EXPECT_EQ(session.floats(total, 1), Floats{3});
    for (int peer = 0; peer < 3; ++peer) EXPECT_TRUE(session.floats(from[peer], kCount) == Floats(kCount, peer));

    if (rank.rank == 0) return;
    EXPECT_NCCL(rank.rank == 1 ? ncclSend(in, 1, kFloat, 2, session.comm, rank.stream)
                               : ncclRecv(in, 1, kFloat, 1, session.comm, rank.stream));
    EXPECT_EQ(session.floats(in, 1), Floats{1});
  });
}

TEST_P(NcclTransfers, AGroupThatFailsOrIsSimulatedStartsNothing) {
  run(2, [](Rank& rank, Session& session) {
    char* buffer = session.upload(Floats{1});
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, kFloat, Op::Sum, session.comm, rank.stream));
    EXPECT_REFUSED(ncclSend(buffer, 1, kFloat, 2, session.comm, rank.stream), InvalidArgument, "peer 2");
    EXPECT_REFUSED(ncclGroupEnd(), InvalidArgument, "ncclGroupEnd", "peer 2");
    EXPECT_REFUSED(ncclGroupEnd(), InvalidUsage, "no group");

    Simulation simulation{.estimatedTime = 5};
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, kFloat, Op::Sum, session.comm, rank.stream));
    EXPECT_NCCL(ncclGroupSimulateEnd(&simulation));
    EXPECT_EQ(simulation.estimatedTime, kNoEstimate);
    EXPECT_EQ(session.sum(1, session.comm), 2);
    EXPECT_EQ(session.floats(buffer, 1), Floats{1});
  });
}

TEST_P(NcclTransfers, EachRankMultipliesByItsOwnScalarBeforeTheSum) {
  run(2, [](Rank& rank, Session& session) {
    for (const Residence residence : {Residence::Host, Residence::Device}) {
      float factor = rank.rank == 0 ? 0.5 : 4;
      char* onDevice = session.upload(Floats{0});
      char* in = session.upload(Floats{2, 6});
      const std::array out{session.upload(Floats(2)), session.upload(Floats(2)), session.upload(Floats(2))};
      Op op{};
      const void* scalar = residence == Residence::Host ? static_cast<void*>(&factor) : onDevice;
      EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, scalar, kFloat, residence, session.comm));
      viewOf(rank, onDevice, sizeof factor).write(bytesOf(Floats{std::exchange(factor, 0)}));

      EXPECT_NCCL(ncclAllReduce(in, out[0], 2, kFloat, op, session.comm, rank.stream));
      EXPECT_REFUSED(ncclAllReduce(in, in, 2, Type::Int32, op, session.comm, rank.stream), InvalidArgument, "Float32",
                     "Int32");
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(ncclReduceScatter(in, out[1], 1, kFloat, op, session.comm, rank.stream));
      EXPECT_NCCL(ncclReduce(in, out[2], 2, kFloat, op, 1, session.comm, rank.stream));
      EXPECT_NCCL(ncclRedOpDestroy(op, session.comm));
      EXPECT_NCCL(ncclGroupEnd());

      EXPECT_EQ(session.floats(out[0], 2), (Floats{9, 27}));
      EXPECT_EQ(session.floats(out[1], 2), (Floats{rank.rank == 0 ? 9.F : 27.F, 0}));
      EXPECT_EQ(session.floats(out[2], 2), rank.rank == 1 ? (Floats{9, 27}) : Floats(2));
      EXPECT_EQ(session.floats(in, 2), (Floats{2, 6}));
      EXPECT_REFUSED(ncclAllReduce(in, in, 2, kFloat, op, session.comm, rank.stream), InvalidArgument, "no reduction");
      EXPECT_REFUSED(ncclRedOpDestroy(op, session.comm), InvalidArgument);
    }
  });
}

TEST_P(NcclTransfers, PreMultipliedSumsRoundEachProductToTheType) {
  run(2, [](Rank& rank, Session& session) {
    constexpr size_t kCount = 700;
    for (const auto& [type, own] : {std::pair{Type::Int8, DataType::Int8},
                                    {Type::UInt32, DataType::UInt32},
                                    {Type::Int64, DataType::Int64},
                                    {Type::Float16, DataType::Float16},
                                    {Type::BFloat16, DataType::BFloat16},
                                    {Type::Float64, DataType::Float64},
                                    {Type::Float8E4M3, DataType::Float8E4M3},
                                    {Type::Float8E5M2, DataType::Float8E5M2}}) {
      std::vector<Bytes> products;
      const auto scalarOf = [own = own](int each) { return sampleInput(1, own, 7 + each); };
      for (int each = 0; each < 2; ++each) {
        Bytes repeated;
        while (repeated.size() < kCount * sizeOf(own)) std::ranges::copy(scalarOf(each), std::back_inserter(repeated));
        products.push_back(reduceSlowly({sampleInput(kCount, own, each), repeated}, own, ReduceOp::Product));
      }
      char* buffer = session.upload(sampleInput(kCount, own, rank.rank));
      Op op{};
      EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, scalarOf(rank.rank).data(), type, Residence::Host, session.comm));
      EXPECT_NCCL(ncclAllReduce(buffer, buffer, kCount, type, op, session.comm, rank.stream));
      EXPECT_TRUE(sameBytes(session.download(buffer, products[0].size()), reduceSlowly(products, own, ReduceOp::Sum)))
          << own;
    }
  });
}

TEST_P(NcclTransfers, WindowsAndRegistrations) {
  run(2, [](Rank& rank, Session& session) {
    constexpr size_t kCount = 1 << 19;
    constexpr size_t kBytes = kCount * sizeof(float);
    std::array<void*, 2> memory{};
    std::array<void*, 2> windows{};
    EXPECT_NCCL(ncclGroupStart());
    for (const int each : {0, 1}) {
      EXPECT_NCCL(ncclMemAlloc(&memory[each], kBytes));
      EXPECT_NCCL(ncclCommWindowRegister(session.comm, memory[each], kBytes, &windows[each], 1));
    }
    EXPECT_NCCL(ncclGroupEnd());
    void* found = nullptr;
    EXPECT_NCCL(ncclWinGetUserPtr(session.comm, windows[1], &found));
    EXPECT_EQ(found, memory[1]);

    void* handle = nullptr;
    if (rank.rank == 0) {
      EXPECT_NCCL(ncclCommRegister(session.comm, memory[0], kBytes, &handle));
      EXPECT_REFUSED(ncclCommWindowDeregister(session.comm, handle), InvalidArgument, "no window");
    }
    viewOf(rank, memory[0], kBytes).write(bytesOf(Floats(kCount, rank.rank + 1)));
    EXPECT_NCCL(ncclAllReduce(memory[0], memory[1], kCount, kFloat, Op::Sum, session.comm, rank.stream));
    EXPECT_TRUE(session.floats(memory[1], kCount) == Floats(kCount, 3));

    EXPECT_NCCL(ncclCommDeregister(session.comm, handle));
    EXPECT_REFUSED(ncclCommDeregister(session.comm, windows[0]), InvalidUsage, "no registration");
    for (const int each : {0, 1}) {
      EXPECT_NCCL(ncclCommWindowDeregister(session.comm, windows[each]));
      EXPECT_NCCL(ncclMemFree(memory[each]));
    }
    EXPECT_REFUSED(ncclCommWindowDeregister(session.comm, windows[0]), InvalidArgument, "no window");
    EXPECT_REFUSED(ncclMemFree(memory[0]), InvalidArgument, "has been freed");
    EXPECT_EQ(session.sum(1, session.comm), 2);
  });
}

TEST_P(NcclTransfers, WrongArgumentsGetNcclsCodesAndLeaveTheCommunicatorUsable) {
  run(2, [](Rank& rank, Session& session) {
    char* buffer = session.upload(Floats(4));
    Comm comm = session.comm;
    Stream stream = rank.stream;
    if (rank.rank == 0) {
      EXPECT_REFUSED(ncclAllReduce(buffer, buffer + 4, 2, kFloat, Op::Sum, comm, stream), InvalidArgument, "overlap");
      const CallConfig blank{.header = {}};
      Op op{};
      EXPECT_REFUSED(ncclBcast(buffer, 1, kFloat, 0, nullptr, stream), InvalidArgument, "ncclBcast", "null");
      EXPECT_REFUSED(ncclBcast(buffer, 1, kFloat, 0, reinterpret_cast<Comm>(buffer), stream), InvalidArgument,
                     "no communicator");
      EXPECT_REFUSED(ncclBcast(buffer, 1, kFloat, 2, comm, stream), InvalidArgument, "root 2", "2 ranks");
      EXPECT_REFUSED(ncclBcast(buffer, 1, static_cast<Type>(12), 0, comm, stream), InvalidArgument,
                     "12 is no data type");
      EXPECT_REFUSED(ncclBcast(buffer, SIZE_MAX / 2, kFloat, 0, comm, stream), InvalidArgument, "count");
      EXPECT_REFUSED(ncclRecv(buffer, 1, kFloat, -1, comm, stream), InvalidArgument, "peer -1");
      EXPECT_REFUSED(ncclSend(buffer, 1, kFloat, 0, comm, stream), InvalidUsage, "itself");
      EXPECT_REFUSED(ncclAllGather(nullptr, buffer, 1, kFloat, comm, stream), InvalidArgument, "the input");
      EXPECT_REFUSED(ncclGather(buffer, nullptr, 1, kFloat, 0, comm, stream), InvalidArgument, "the output");
      EXPECT_REFUSED(ncclAllReduce(buffer, buffer, 1, kFloat, static_cast<Op>(-1), comm, stream), InvalidArgument,
                     "-1");
      EXPECT_REFUSED(ncclAllGatherConfig(buffer, buffer, 1, kFloat, comm, stream, &blank), InvalidArgument,
                     "INITIALIZER");
      EXPECT_REFUSED(ncclRedOpCreatePreMulSum(&op, nullptr, kFloat, Residence::Host, comm), InvalidArgument, "scalar");
      EXPECT_REFUSED(ncclRedOpDestroy(Op::Sum, comm), InvalidArgument, "not created");
    }
    EXPECT_EQ(session.sum(1, comm), 2);
  });
}

TEST_P(NcclTransfers, RanksThatDisagreeGetBothCalls) {
  run(2, [](Rank& rank, Session& session) {
    char* buffer = session.upload(Floats(4, 1));
    const Result result = ncclAllReduce(buffer, buffer, 3 + rank.rank, kFloat, Op::Sum, session.comm, rank.stream);
    EXPECT_TRUE(result == Result::InvalidUsage || (result == Result::Success && rank.stream != nullptr));
    EXPECT_REFUSED(awaitState(session.comm, true), InvalidUsage, "different calls", "count 3", "count 4");
    EXPECT_REFUSED(ncclBcast(buffer, 1, kFloat, 0, session.comm, rank.stream), InvalidUsage, "different calls");
    rank.bootstrap->barrier();
    EXPECT_NCCL(ncclCommRevoke(session.comm, 0));
    EXPECT_TRUE(std::isnan(session.floats(buffer, 1)[0]));
  });
}

TEST_P(NcclTransfers, APreMultipliedSumIsCheckedLikeAnyOther) {
  run(2, [](Rank& rank, Session& session) {
    char* buffer = session.upload(Floats(4, 1));
    const Op op = session.multiplyBy(3);
    const auto sum = [&](char* out, Op how) {
      return ncclAllReduce(buffer, out, 2, kFloat, how, session.comm, rank.stream);
    };
    EXPECT_REFUSED(sum(buffer + 4, op), InvalidArgument, "overlap");
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(sum(buffer, op));
    EXPECT_NCCL(sum(buffer + 4, Op::Sum));
    EXPECT_REFUSED(ncclGroupEnd(), InvalidArgument, "overlap");
    EXPECT_EQ(session.floats(buffer, 4), Floats(4, 1));
  });
}

TEST_P(NcclTransfers, OnlySomeRanksNeedToPreMultiply) {
  run(2, [](Rank& rank, Session& session) {
    char* buffer = session.upload(Floats{1, 2});
    const Op op = rank.rank == 0 ? session.multiplyBy(3) : Op::Sum;
    EXPECT_NCCL(ncclAllReduce(buffer, buffer, 2, kFloat, op, session.comm, rank.stream));
    EXPECT_EQ(session.floats(buffer, 2), (Floats{4, 8}));
  });
}

TEST_P(NcclTransfers, APreMultipliedSumKeepsItsPlaceInItsGroup) {
  run(2, [](Rank& rank, Session& session) {
    const Op op = session.multiplyBy(3);
    char* first = session.upload(Floats{1, 2});
    char* second = session.upload(Floats(2));
    char* third = session.upload(Floats(1));
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclAllReduce(first, second, 2, kFloat, Op::Sum, session.comm, rank.stream));
    // This one also overwrites the input of the call before it.
    EXPECT_NCCL(ncclAllReduce(second, first, 2, kFloat, op, session.comm, rank.stream));
    EXPECT_NCCL(ncclReduceScatter(first, third, 1, kFloat, op, session.comm, rank.stream));
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_EQ(session.floats(second, 2), (Floats{2, 4}));
    EXPECT_EQ(session.floats(first, 2), (Floats{12, 24}));
    EXPECT_EQ(session.floats(third, 1), Floats{72.F * (rank.rank + 1)});
  });
}

TEST_P(NcclTransfers, AFaultSpoilsEveryOutputOfAGroupThatMultipliesAndCopies) {
  run(2, [](Rank& rank, Session& session) {
    const Op op = session.multiplyBy(3);
    std::array<char*, 4> buffers{};
    for (char*& each : buffers) each = session.upload(Floats(2, 1));
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclAllReduce(buffers[0], buffers[0], 1 + rank.rank, kFloat, Op::Sum, session.comm, rank.stream));
    EXPECT_NCCL(ncclAllReduce(buffers[1], buffers[1], 1, kFloat, op, session.comm, rank.stream));
    EXPECT_NCCL(ncclReduceScatter(buffers[2], buffers[2], 1, kFloat, Op::Sum, session.comm, rank.stream));
    EXPECT_NCCL(ncclSend(buffers[3], 1, kFloat, 1 - rank.rank, session.comm, rank.stream));
    EXPECT_NCCL(ncclRecv(buffers[3], 1, kFloat, 1 - rank.rank, session.comm, rank.stream));
    ncclGroupEnd();
    EXPECT_REFUSED(awaitState(session.comm, true), InvalidUsage, "different calls");
    rank.bootstrap->barrier();
    EXPECT_NCCL(ncclCommRevoke(session.comm, 0));  // A fault holds a GPU's stream until then.
    for (char* each : buffers) EXPECT_TRUE(std::isnan(session.floats(each, 1)[0]));
  });
}

TEST_P(NcclTransfers, AnEmptyCollectiveIsDropped) {
  run(2, [](Rank& rank, Session& session) {
    char* buffer = session.upload(Floats{1});
    if (rank.rank == 0) {
      EXPECT_NCCL(ncclAllReduce(nullptr, nullptr, 0, kFloat, Op::Sum, session.comm, rank.stream));
      EXPECT_NCCL(ncclAlltoAll(buffer, buffer, 0, kFloat, session.comm, rank.stream));
      EXPECT_REFUSED(ncclBcast(buffer, 0, kFloat, 2, session.comm, rank.stream), InvalidArgument, "root 2");
    }
    EXPECT_NCCL(ncclGroupStart());
    if (rank.rank == 1) {
      EXPECT_NCCL(ncclBcast(buffer, 0, kFloat, 0, session.comm, rank.stream));
    }
    EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, kFloat, Op::Sum, session.comm, rank.stream));
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_EQ(session.floats(buffer, 1), Floats{2});
  });
}

TEST_P(NcclTransfers, CallsThatOnlyMoveBytesAreComparedByTheirBytes) {
  run(2, [](Rank& rank, Session& session) {
    const float own = rank.rank;
    const Type type = rank.rank == 0 ? Type::Int32 : Type::Int8;
    const size_t count = rank.rank == 0 ? 1 : 4;
    char* in = session.upload(Floats{10 * own + 1, 10 * own + 2});
    const auto expect = [&](const Floats& expected, auto call, auto... root) {
      char* out = session.upload(Floats(2));
      EXPECT_NCCL(call(in, out, count, type, root..., session.comm, rank.stream));
      EXPECT_EQ(session.floats(out, 2), expected);
    };
    expect({11, 0}, ncclBroadcast, 1);
    expect({1, 11}, ncclAllGather);
    expect({1 + own, 11 + own}, ncclAlltoAll);
    expect({own, 11 * own}, ncclGather, 1);
    expect({1 + own, 0}, ncclScatter, 0);
    EXPECT_NCCL(rank.rank == 0 ? ncclSend(in, count, type, 1, session.comm, rank.stream)
                               : ncclRecv(in, count, type, 0, session.comm, rank.stream));
    EXPECT_EQ(session.floats(in, 1), Floats{1});

    ncclAllGather(in, session.upload(Floats(2)), 1, type, session.comm, rank.stream);
    EXPECT_REFUSED(awaitState(session.comm, true), InvalidUsage, "different calls", "count 4, UInt8", "count 1, UInt8");
    rank.bootstrap->barrier();
    EXPECT_NCCL(ncclCommRevoke(session.comm, 0));
  });
}

TEST(NcclGraphs, ReplayAGroupAndReadTheScalarEachTimeOnAGpu) {
  WEFT_NEEDS_GPU();
  runSessions(kGpuProcesses, 2, [](Rank& rank, Session& session) {
    char* scalar = session.upload(Floats{0});
    char* in = session.upload(Floats{1, 2});
    char* part = session.upload(Floats{0});
    char* received = session.upload(Floats{0});
    const int peer = 1 - rank.rank;
    Op op{};
    EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, scalar, kFloat, Residence::Device, session.comm));
    const auto work = [&] {
      EXPECT_NCCL(ncclReduceScatter(in, part, 1, kFloat, op, session.comm, rank.stream));
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(ncclSend(part, 1, kFloat, peer, session.comm, rank.stream));
      EXPECT_NCCL(ncclRecv(received, 1, kFloat, peer, session.comm, rank.stream));
      EXPECT_NCCL(ncclGroupEnd());
    };
    for (int graph = 0; graph < 2; ++graph) {
      const std::function<void()> replay = gpu::capture(rank.stream, work, true);
      for (const float factor : {3.F, 5.F}) {
        viewOf(rank, scalar, sizeof factor).write(bytesOf(Floats{factor}));
        replay();
        EXPECT_EQ(session.floats(received, 1), Floats{2 * factor * (peer + 1)});
      }
    }
    Floats onHost(2);
    EXPECT_REFUSED(ncclAllReduce(onHost.data(), in, 2, kFloat, op, session.comm, rank.stream), InvalidArgument,
                   "input");
  });
}

}  // namespace

}  // namespace weft::test
