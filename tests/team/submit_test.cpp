// `Team::submit`, and what only it can do: requests, scalars and independent messages.

#include <thread>

#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class Submitting : public LayoutTest {
 protected:
  static Team withIndependentMessages(const Rank& self) {
    return Team(self.bootstrap, {.device = self.device, .timeout = 20s, .hasIndependentMessages = true});
  }
};
WEFT_INSTANTIATE(Submitting, kCpuThreads, kCpuHosts, kGpuProcesses, kGpuHosts);

/// A block and a stream for one message.
struct Mailbox {
  Mailbox(const Rank& self, const Bytes& content)
      : stream(self.stream != nullptr ? gpu::openStream(self.device.id) : nullptr),
        block(Block::plain(self, content.size())) {
    block.write(content);
  }
  TeamCall call(Collective collective, int peer) const {
    return {collective, block.data(), block.data(), block.size(), DataType::UInt8, {}, peer, stream.get()};
  }

  std::shared_ptr<detail::StreamObject> stream;
  Block block;
};

LABELLED_TEST_P(Submitting, PreMultipliedAndBitwiseReductionsAreExact, "no-tsan") {
  for (const int ranks : {1, 3, 4}) {
    run(ranks, [](Rank& self) {
      const Team team = teamOf(self);
      Workbench bench(self, team, 3 << 20, self.size == 4 ? Workbench::Memory::Allocated : Workbench::Memory::Plain);
      Inventor inventor(self, 1);
      size_t turn = 0;
      for (const Call call : {Call::AllReduce, Call::ReduceScatter, Call::Reduce}) {
        for (const size_t bytes : {40, 3000, 200'000, 2'500'000}) {
          for (int repeat = 0; repeat < 3; ++repeat) {
            Problem problem = inventor.invent(call, bytes);
            const size_t width = sizeOf(problem.type);
            problem.scales = repeat > 0;
            problem.type = allTypes()[++turn % (problem.scales ? allTypes().size() : 6)];
            problem.count = problem.count * width / sizeOf(problem.type);
            problem.op =
                problem.scales ? ReduceOp::Sum : std::array{ReduceOp::And, ReduceOp::Or, ReduceOp::Xor}[turn / 3 % 3];
            ASSERT_TRUE(bench.solve(problem));
          }
        }
      }
    });
  }
}

TEST_P(Submitting, NamesWhatIsWrongWithACall) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const Block block = Block::plain(self, 64);
    const auto with = [&](auto change) {
      TeamCall call{Collective::AllReduce, block.data(), block.data(), 4, DataType::Float32, {}, 0, self.stream};
      change(call);
      return std::vector{call};
    };
    EXPECT_FAILS(team.submit(with([](TeamCall& call) { call.op = ReduceOp::Xor; })), "Xor needs integers, not Float32");
    EXPECT_FAILS(team.submit(with([](TeamCall& call) { call.op = ReduceOp::Max, call.scalar = Scalar(); })),
                 "only a sum");
    EXPECT_FAILS(team.submit(with([](TeamCall& call) { call.collective = Collective::Split; })), "cannot be submitted");
    EXPECT_FAILS(team.submit(with([](TeamCall& call) { call.collective = Collective{400}; })), "not a Collective");
    EXPECT_FAILS(team.submit(with([](TeamCall& call) { call.collective = Collective::AllToAllV; })), "2 ranges");
    EXPECT_FAILS(team.batch([&] { team.submit(with([](TeamCall&) {})); }), "cannot be part of a batch");
    // Neither of these counts against one rank alone.
    const std::vector null = with([](TeamCall& call) { call.in = nullptr; });
    if (self.rank == 0) {
      EXPECT_FAILS(team.validate(null), "null pointer");
      EXPECT_FAILS(team.submit(null, {.countsRejection = false}), "null pointer");
    }
    team.submit(with([](TeamCall&) {})).wait();
    team.submit({}).wait();
    EXPECT_FAILS(team.splitAmong({1, 0}, 0, 0, {}), "rising order");
  });
}

TEST_P(Submitting, ReturnsAtOnceAndKeepsTheOrderOfCalls) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const Mailbox values(self, Bytes(100'000, 1));
    self.settle();
    if (self.rank == 1) self.bootstrap->barrier();
    const TeamRequest first = team.submit({values.call(Collective::AllReduce, 0)});
    if (self.rank == 0) {
      EXPECT_FALSE(first.poll());
      EXPECT_FALSE(team.idle());
      self.bootstrap->barrier();
    }
    team.submit({values.call(Collective::AllReduce, 0)});
    team.allReduce(values.block.data(), values.block.data(), 100'000, DataType::UInt8, ReduceOp::Sum, self.stream);
    team.synchronize();
    first.wait();
    EXPECT_TRUE(sameBytes(values.block.read(), Bytes(100'000, 8)));
    self.settle();
  });
}

TEST_P(Submitting, ARequestThrowsTheFaultOfItsCall) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const Mailbox values(self, Bytes(64 + 64 * self.rank, 1));
    self.settle();
    EXPECT_FAILS(team.submit({values.call(Collective::AllReduce, 0)}).wait(), "different calls", "count 128");
    EXPECT_TRUE(sameBytes(values.block.read(), Bytes(values.block.size(), -1)));
  });
}

TEST_P(Submitting, IndependentMessagesPassEachOtherAndCollectives) {
  run(3, [](Rank& self) {
    Team team = withIndependentMessages(self);
    const int next = (self.rank + 1) % 3;
    const int previous = (self.rank + 2) % 3;
    for (const size_t bytes : {100, 20'000'000}) {
      const Mailbox fromPrevious(self, Bytes(bytes));
      const Mailbox fromNext(self, Bytes(bytes));
      const Mailbox own(self, noise(bytes, self.rank));
      const Mailbox ownAgain(self, noise(bytes, self.rank));
      const Mailbox sum(self, Bytes(1000, 1));
      self.settle();
      // In one order, every rank would wait in its first receive.
      const TeamRequest first = team.submit({fromPrevious.call(Collective::Recv, previous)});
      const TeamRequest second = team.submit({fromNext.call(Collective::Recv, next)});
      // Long enough for the search for different calls, were it on.
      if (self.rank == 0 && bytes == 100) std::this_thread::sleep_for(1200ms);
      team.submit({sum.call(Collective::AllReduce, 0)}).wait();
      EXPECT_TRUE(sameBytes(sum.block.read(), Bytes(1000, 3)));
      team.submit({own.call(Collective::Send, next)});
      first.wait();
      EXPECT_FALSE(second.poll());
      self.bootstrap->barrier();
      team.submit({ownAgain.call(Collective::Send, previous)}, {.isAsync = false});
      team.synchronize();
      EXPECT_TRUE(sameBytes(fromPrevious.block.read(), noise(bytes, previous)));
      EXPECT_TRUE(sameBytes(fromNext.block.read(), noise(bytes, next)));
      self.settle();
    }
  });
}

TEST_P(Submitting, ATeamThatIsOnlyForMessagesCarriesThemInLittleMemory) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {.device = self.device, .isOnlyForMessages = true});
    EXPECT_LE(team.suspendableBytes(), 6U << 20);
    EXPECT_FAILS(team.barrier(self.stream), "only for messages");
    const Block block = Block::plain(self, 20'000'000);
    block.write(noise(20'000'000, self.rank));
    self.settle();
    const Collective kind = self.rank == 0 ? Collective::Send : Collective::Recv;
    team.submit({{kind, block.data(), block.data(), 20'000'000, DataType::UInt8, {}, 1 - self.rank, self.stream}})
        .wait();
    EXPECT_TRUE(sameBytes(block.read(0, 20'000'000), noise(20'000'000, 0)));
    self.settle();
  });
}

TEST(CpuSubmitting, ConcurrentMessagesRunWhileAnotherThreadIsInACall) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    Team team(self.bootstrap, {.device = self.device, .hasIndependentMessages = true});
    int value = self.rank == 0 ? 42 : 0;
    const TeamCall call{
        self.rank == 0 ? Collective::Send : Collective::Recv, &value, &value, 1, DataType::Int32, {}, 1 - self.rank};
    // Rank 0 is in the barrier before it sends, and rank 1 comes to it only once it has received.
    std::jthread other([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      team.submit(&call, 1, {.isConcurrent = true});
    });
    if (self.rank == 1) other.join();
    team.barrier();
    EXPECT_EQ(value, 42);
    EXPECT_FAILS(team.submit({{Collective::Barrier}}, {.isConcurrent = true}), "only one send or receive");
  });
}

TEST_P(Submitting, IndependentMessagesOfOnePeerKeepTheirOrderWithBatches) {
  run(2, [](Rank& self) {
    Team team = withIndependentMessages(self);
    const Collective kind = self.rank == 0 ? Collective::Send : Collective::Recv;
    std::vector<Mailbox> boxes;
    boxes.reserve(6);
    for (int index = 0; index < 6; ++index) boxes.emplace_back(self, noise(3'000'000, self.rank * 100 + index));
    const auto callOf = [&](int index) { return boxes[index].call(kind, 1 - self.rank); };
    self.settle();
    // Each rank groups them in its own way.
    const std::vector<std::vector<int>> groups[]{{{0}, {1, 2}, {3}, {4}, {5}}, {{0, 1}, {2}, {3}, {4, 5}}};
    for (const std::vector<int>& group : groups[self.rank]) {
      std::vector<TeamCall> calls;
      std::ranges::transform(group, std::back_inserter(calls), callOf);
      team.submit(calls);
    }
    team.synchronize();
    for (int index = 0; index < 6; ++index) EXPECT_TRUE(sameBytes(boxes[index].block.read(), noise(3'000'000, index)));
    self.settle();
    if (self.stream == nullptr) return;

    const auto replay = gpu::capture(boxes[0].stream.get(), [&] { EXPECT_TRUE(team.submit({callOf(0)}).poll()); });
    self.settle();
    for (int round = 0; round < 5; ++round) {
      for (const int index : {0, 1}) boxes[index].block.write(noise(3'000'000, self.rank * 100 + 2 * round + index));
      replay();
      team.submit({callOf(1)}).wait();
      for (const int index : {0, 1})
        EXPECT_TRUE(sameBytes(boxes[index].block.read(), noise(3'000'000, 2 * round + index)));
    }
    self.settle();
  });
}

TEST_P(Submitting, AnAbortEndsIndependentMessagesAndPoisonsThem) {
  run(2, [](Rank& self) {
    Team team = withIndependentMessages(self);
    const Mailbox box(self, Bytes(1000));
    self.settle();
    const TeamRequest request = team.submit({box.call(Collective::Recv, 1 - self.rank)});
    self.bootstrap->barrier();
    if (self.rank == 0) team.abort();
    EXPECT_FAILS(self.rank == 0 ? team.synchronize() : request.wait(), "rank 0 aborted");
    EXPECT_TRUE(sameBytes(box.block.read(), Bytes(1000, -1)));
  });
}

TEST(IndependentMessages, MustBeAskedForByAllRanks) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    const TeamOptions options{.device = self.device, .hasIndependentMessages = self.rank == 0};
    EXPECT_FAILS(Team(self.bootstrap, options), "differ in TeamOptions::hasIndependentMessages");
  });
}

}  // namespace
}  // namespace weft::test
