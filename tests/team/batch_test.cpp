#include "team/drills.hpp"

namespace weft::test {
namespace {

class Batches : public LayoutTest {};
WEFT_INSTANTIATE(Batches, kCpuThreads, kCpuHosts, kGpuThreads, kGpuProcesses, kGpuHosts);

struct Letter {
  int from;
  int to;
  size_t count;
  DataType type = DataType::Int8;
};

/// Sends and receives all `letters` in one batch. Each rank has an order of its own, but for those of one pair.
void exchangeLetters(const Rank& self, Team& team, const std::vector<Letter>& letters) {
  size_t total = 0;
  for (const Letter& letter : letters) total += letter.count * sizeOf(letter.type) + 3;
  const Block in = Block::plain(self, total);
  const Block out = Block::plain(self, total);
  Bytes sent(total);
  Bytes expected(total, 0x5a);
  out.write(expected);

  // Sends to rank r are in queue r, and receives from it in queue size + r.
  std::vector<std::vector<std::function<void()>>> queues(size_t{2} * self.size);
  std::vector<int> turns;
  size_t at = 0;
  for (const Letter& letter : letters) {
    const size_t bytes = letter.count * sizeOf(letter.type);
    if (letter.from == self.rank) {
      std::ranges::copy(noise(bytes, at), &sent[at]);
      queues[turns.emplace_back(letter.to)].emplace_back(
          [&, at] { team.send(in.data() + at, letter.count, letter.type, letter.to, self.stream); });
    }
    if (letter.to == self.rank) {
      std::ranges::copy(noise(bytes, at), &expected[at]);
      queues[turns.emplace_back(self.size + letter.from)].emplace_back(
          [&, at] { team.recv(out.data() + at, letter.count, letter.type, letter.from, self.stream); });
    }
    at += bytes + 3;
  }
  in.write(sent);
  std::ranges::shuffle(turns, std::mt19937(self.rank));
  self.settle();
  team.batch([&] {
    std::vector<size_t> taken(queues.size());
    for (const int queue : turns) queues[queue][taken[queue]++]();
  });
  self.finish();
  team.check();
  EXPECT_TRUE(sameBytes(out.read(), expected)) << "of " << letters.size() << " messages";
  EXPECT_TRUE(sameBytes(in.read(), sent));
  self.settle();
}

void sendsAndReceivesPairUpInAnyOrder(const Rank& self, Team& team) {
  exchangeLetters(self, team, {{0, 0, 5}, {1, 1, 0}, {2, 2, 700'001}, {2, 2, 1}});
  exchangeLetters(self, team, {{0, 1, 0}, {1, 0, 0}, {0, 1, 9}, {0, 1, 0}, {0, 2, 0}});
  exchangeLetters(self, team, {{0, 1, 3'000'001}, {1, 0, 3'000'000}, {1, 2, 7}, {2, 0, 1'500'000}, {0, 1, 1}});

  std::mt19937 random(self.size);
  const auto anyCount = [&](int bits) { return random() % (size_t{1} << random() % bits); };
  const auto anyRank = [&] { return static_cast<int>(random() % self.size); };
  std::vector<Letter> toOnePeer;
  std::vector<Letter> amongAll;
  for (int i = 0; i < 300; ++i) {
    toOnePeer.insert(toOnePeer.end(), {{0, 1, anyCount(16)}, {1, 0, anyCount(16)}, {0, 2, anyCount(8)}});
    amongAll.push_back({anyRank(), anyRank(), anyCount(16), allTypes()[random() % allTypes().size()]});
  }
  exchangeLetters(self, team, toOnePeer);
  exchangeLetters(self, team, amongAll);
}

void callsOfEveryKindStartAtTheEndOfTheOutermost(const Rank& self, Team& team) {
  Sequence outer(self, team, Inventor(self, 1).everyCall({100, 400'000}));
  Sequence inner(self, team, Inventor(self, 2).mixture(20, 100'000));
  outer.prepare();
  inner.prepare();
  team.batch([] {});
  team.batch([&] {
    team.batch([&] { inner.start(); });
    outer.start();
    EXPECT_TRUE(inner.verifyUntouched());
  });
  EXPECT_TRUE(outer.verify());
  EXPECT_TRUE(inner.verify());
}

void collectivesGoBeforeSends(const Rank& self, Team& team) {
  const Block block = Block::plain(self, 8);
  block.write(bytesOf<int>({1, 0}));
  self.settle();
  char* data = block.data();
  const auto sum = [&] { team.allReduce(data, data, 1, DataType::Int32, ReduceOp::Sum, self.stream); };
  team.batch([&] {
    if (self.rank == 0) sum();
    team.send(data, 1, DataType::Int32, (self.rank + 1) % self.size, self.stream);
    sum();
    team.recv(data + 4, 1, DataType::Int32, (self.rank + self.size - 1) % self.size, self.stream);
    if (self.rank != 0) sum();
  });
  EXPECT_TRUE(sameBytes(block.read(), bytesOf(std::vector(2, self.size * self.size))));
  self.settle();
}

void oneThatThrowsStartsNothing(const Rank& self, Team& team) {
  Sequence dropped(self, team, Inventor(self, 3).everyCall({100}));
  Sequence kept(self, team, Inventor(self, 4).everyCall({100}));
  const auto giveUp = [&] { dropped.start(), throw Error("never mind", ErrorCode::Aborted); };
  dropped.prepare();
  EXPECT_FAILS(team.batch(giveUp), "never mind");
  EXPECT_TRUE(kept.solve());

  const auto goWrong = [&] { dropped.start(), team.send(nullptr, 0, DataType::Int8, self.size, self.stream); };
  EXPECT_FAILS(team.batch(goWrong), "rank");
  kept.prepare();
  team.batch([&] {
    kept.start();
    EXPECT_FAILS(team.allocate(8), "batch");
    EXPECT_FAILS(team.split(0, 0), "batch");
    EXPECT_FAILS(team.batch(giveUp), "never mind");
  });
  EXPECT_TRUE(kept.verify());
  EXPECT_TRUE(dropped.verifyUntouched());
}

void eachStreamOfABatchWaitsForIt(const Rank& self, Team& team) {
  const auto stream = gpu::openStream(self.device.id);
  Rank twin = self;
  twin.stream = stream.get();
  Sequence first(self, team, Inventor(self, 5).everyCall({100, 2'000'000}));
  Sequence second(twin, team, Inventor(self, 6).everyCall({2'000'000, 100}));
  const auto calls = [&] { team.batch([&] { first.start(), second.start(); }); };
  const auto replay = gpu::capture(self.stream, [&] {
    gpu::order(twin.stream, self.stream);
    calls();
    gpu::order(self.stream, twin.stream);
  });
  for (int round = 0; round < 3; ++round) {
    first.prepare();
    second.prepare();
    self.settle();
    round == 2 ? replay() : calls();
    // Each waits only for its own stream.
    EXPECT_TRUE((round == 1 ? second : first).verify());
    EXPECT_TRUE((round == 1 ? first : second).verify());
  }
  self.settle();
}

TEST_P(Batches, StartTheirCallsAsOne) {
  run(4, [](Rank& self) {
    Team team = teamOf(self);
    sendsAndReceivesPairUpInAnyOrder(self, team);
    callsOfEveryKindStartAtTheEndOfTheOutermost(self, team);
    collectivesGoBeforeSends(self, team);
    oneThatThrowsStartsNothing(self, team);
    if (self.stream != nullptr) eachStreamOfABatchWaitsForIt(self, team);
  });
}

TEST(GpuBatches, ThatStartOnlyInPartAreAFault) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuThreads, 2, [](Rank& self) {
    Team team = teamOf(self);
    // Threads that share a GPU cannot use its default stream, which shows only at the launch.
    if (self.rank == 0) {
      EXPECT_FAILS(team.batch([&] { team.barrier(self.stream), team.barrier(nullptr); }), "default stream");
    }
    EXPECT_TRUE(mentions(faultAfter(self, team, [] {}, ErrorCode::SystemError), {"rank 0", "could not start all"}));
  });
}

}  // namespace
}  // namespace weft::test
