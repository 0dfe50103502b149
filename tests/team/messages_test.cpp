// Sends and receives whose ranks group them differently, or receive them late.

#include <thread>

#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class TeamMessages : public LayoutTest {};
WEFT_WITHIN_AND_ACROSS_HOSTS(TeamMessages);
LABEL_SUITE(TeamMessages, "no-tsan@processes");

Team impatientTeam(const Rank& self) { return Team(self.bootstrap, {self.device, 20s}); }

/// Buffers for numbered messages of one size. A message's bytes depend on its number and its sender.
class MessageBuffers {
 public:
  MessageBuffers(const Rank& self, Team& team, size_t count, size_t bytes)
      : self_(self),
        team_(team),
        bytes_(bytes),
        in_(Block::plain(self, count * bytes)),
        out_(Block::plain(self, count * bytes)),
        expected_(count * bytes) {
    Bytes sent;
    for (size_t number = 0; number < count; ++number) {
      const Bytes content = contentOf(number, self.rank);
      sent.insert(sent.end(), content.begin(), content.end());
    }
    in_.write(sent);
    out_.write(expected_);
    self.settle();
  }

  void send(size_t number, int peer) {
    team_.send(in_.data() + number * bytes_, bytes_, DataType::Int8, peer, self_.stream);
  }
  void receive(size_t number, int peer) {
    std::ranges::copy(contentOf(number, peer), &expected_[number * bytes_]);
    team_.recv(out_.data() + number * bytes_, bytes_, DataType::Int8, peer, self_.stream);
  }
  /// Waits for the sends, whose buffers are then the program's again.
  void overwriteSent() {
    self_.finish();
    in_.write(Bytes(expected_.size(), 0x33));
  }
  /// Checks what was received, and clears it.
  void verify() {
    self_.finish();
    team_.check();
    EXPECT_TRUE(sameBytes(out_.read(), expected_)) << "in messages of " << bytes_ << " bytes";
    out_.write(Bytes(expected_.size()));
    self_.settle();
  }

 private:
  Bytes contentOf(size_t number, int sender) const { return noise(bytes_, number * self_.size + sender); }

  const Rank& self_;
  Team& team_;
  const size_t bytes_;
  const Block in_;
  const Block out_;
  Bytes expected_;
};

/// On a GPU also from a graph.
void runAndReplay(const Rank& self, MessageBuffers& buffers, const std::function<void()>& calls) {
  calls();
  buffers.verify();
  if (self.stream == nullptr) return;
  const auto replay = gpu::capture(self.stream, calls);
  self.settle();
  for (int round = 0; round < 2; ++round) {
    replay();
    buffers.verify();
  }
}

/// Rank 0 has one batch for all workers. Each of those needs the one after it to have had its message from rank 0.
void serveWorkers(Rank& self) {
  Team team = impatientTeam(self);
  MessageBuffers buffers(self, team, self.size, 1000);
  runAndReplay(self, buffers, [&] {
    if (self.rank == 0) {
      return team.batch([&] {
        for (int worker = 1; worker < self.size; ++worker) {
          buffers.send(worker, worker);
          buffers.receive(worker, worker);
        }
      });
    }
    if (self.rank + 1 < self.size) buffers.receive(0, self.rank + 1);
    buffers.receive(self.rank, 0);
    buffers.send(self.rank, 0);
    if (self.rank > 1) buffers.send(0, self.rank - 1);
  });
}

TEST(CpuMessages, OfOneBatchReachWorkersThatHaveNone) { runRanks(kCpuThreads, 36, serveWorkers); }

TEST(GpuMessages, OfOneBatchReachWorkersThatHaveNone) {
  WEFT_NEEDS_GPU();
  runRanks(kGpuProcesses, 18, serveWorkers);
}

TEST_P(TeamMessages, OfALongBatchNeedNoBatchOnThePeer) {
  run(2, [](Rank& self) {
    Team team = impatientTeam(self);
    for (const auto& sizes : {std::pair<size_t, size_t>{60, 70'000}, {4000, 3}}) {
      const size_t count = sizes.first;
      MessageBuffers buffers(self, team, count, sizes.second);
      const auto all = [&](bool sends) {
        for (size_t number = 0; number < count; ++number) {
          if (sends) buffers.send(number, 1 - self.rank);
          if (!sends) buffers.receive(number, 1 - self.rank);
        }
      };
      runAndReplay(self, buffers, [&] {
        if (self.rank == 0) {
          return team.batch([&] {
            all(true);
            all(false);
          });
        }
        team.batch([&] { all(false); });
        team.batch([&] { all(true); });
      });
    }
  });
}

/// Each rank sends `count` messages to all others, makes every collective, and receives only then.
void sendAroundCollectives(const Rank& self, Team& team, size_t count, size_t bytes) {
  Sequence collectives(self, team, [&] {
    std::vector<Problem> problems = Inventor(self, bytes).everyCall({50'000});
    std::erase_if(problems, [](const Problem& each) { return each.call == Call::Send || each.call == Call::Shift; });
    return problems;
  }());
  MessageBuffers buffers(self, team, count * self.size, bytes);
  collectives.prepare();
  for (int peer = 0; peer < self.size; ++peer) {
    for (size_t index = 0; index < count && peer != self.rank; ++index) buffers.send(self.rank * count + index, peer);
  }
  buffers.overwriteSent();
  self.settle();
  collectives.start();
  for (int peer = 0; peer < self.size; ++peer) {
    for (size_t index = 0; index < count && peer != self.rank; ++index) buffers.receive(peer * count + index, peer);
  }
  buffers.verify();
  EXPECT_TRUE(collectives.verify());
}

TEST_P(TeamMessages, AreReceivedAfterAnyCollective) {
  run(3, [](Rank& self) {
    Team team = impatientTeam(self);
    sendAroundCollectives(self, team, 6, 4);
    sendAroundCollectives(self, team, 8, 40'001);
  });
}

TEST_P(TeamMessages, OfHalfAMebibyteAreBufferedEightTimesWithinAHost) {
  run(2, [](Rank& self) {
    Team team = impatientTeam(self);
    const size_t bytes = self.hosts.empty() ? 512 << 10 : 64 << 10;
    for (int round = 0; round < 2; ++round) sendAroundCollectives(self, team, 8, bytes);
  });
}

TEST_P(TeamMessages, AreReceivedAfterACollectiveOnTheNicModel) {
  Environment environment;
  environment.set("WEFT_IB_DISABLE", "off");
  useNics(environment, Rdma::Host);
  run(2, [](Rank& self) {
    Team team = impatientTeam(self);
    for (const size_t bytes : {4, 60'000}) sendAroundCollectives(self, team, 8, bytes);
  });
}

LABELLED_TEST_P(TeamMessages, ArriveWhenTheirSenderEndsRightAfterThem, "no-tsan") {
  for (const bool exits : {false, true}) {
    run(2, [exits](Rank& self) {
      constexpr size_t kBytes = 30'000;
      const Block block = Block::plain(self, kBytes);
      Team team = impatientTeam(self);
      if (self.rank == 0) {
        block.write(noise(kBytes, 1));
        team.send(block.data(), kBytes, DataType::Int8, 1, self.stream);
      }
      self.settle();
      if (self.rank == 0) {
        if (exits) std::exit(0);
        return;
      }
      std::this_thread::sleep_for(100ms);
      team.recv(block.data(), kBytes, DataType::Int8, 0, self.stream);
      self.finish();
      EXPECT_TRUE(sameBytes(block.read(), noise(kBytes, 1)));
    });
  }
}

TEST_P(TeamMessages, OfALongBatchThatFailsAreAllSpoiled) {
  run(2, [](Rank& self) {
    constexpr size_t kMessages = 300;
    Team team = impatientTeam(self);
    const Block block = Block::plain(self, kMessages);
    block.write(Bytes(kMessages));
    self.settle();
    const auto calls = [&] {
      if (self.rank == 1) return team.abort();
      team.batch([&] {
        for (size_t at = 0; at < kMessages; ++at) team.recv(block.data() + at, 1, DataType::Int8, 1, self.stream);
      });
    };
    EXPECT_TRUE(mentions(faultAfter(self, team, calls, ErrorCode::Aborted), {"rank 1 aborted"}));
    EXPECT_TRUE(sameBytes(block.read(), Bytes(kMessages, self.rank == 0 ? static_cast<char>(0xff) : char{0})));
    self.settle();
  });
}

TEST(CpuMessages, ThatAnotherHostNeverReceivesHoldUpTheTeamsEndOnlyUntilAFaultOrAGoodbye) {
  runRanks(kCpuHosts, 2, [](Rank& self) {
    for (const bool leaves : {false, true}) {
      Team team(self.bootstrap, {self.device, leaves ? 200s : 300ms});
      const char byte = 1;
      if (self.rank == 0) team.send(&byte, 1, DataType::Int8, 1);
      self.settle();
      if (self.rank == 0 || leaves) {
        const auto start = std::chrono::steady_clock::now();
        team = Team();
        EXPECT_LT(std::chrono::steady_clock::now() - start, 100s);
      } else {
        EXPECT_TRUE(mentions(faultAfter(self, team, [] {}, ErrorCode::Timeout), {"rank 1 is late", "last messages"}));
      }
      self.settle();
    }
  });
}

}  // namespace
}  // namespace weft::test
