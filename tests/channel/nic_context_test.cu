// Devices that post to the NIC themselves.

#include <weft/nic_context.hpp>

#include "base/deadline.hpp"
#include "channel/ports.hpp"

namespace weft::test {
namespace {

constexpr int kRemoteAccessError = 10;  // IBV_WC_REM_ACCESS_ERR

struct NicCase {
  Layout layout;
  Rdma rdma;
  bool hostRings = false;  ///< And has the send queue, which is what a GPU falls back to.
};

std::ostream& operator<<(std::ostream& out, const NicCase& each) {
  return out << each.layout << nameOf(each.rdma) << (each.hostRings ? "RungByTheHost" : "");
}

class NicContexts : public testing::TestWithParam<NicCase> {
 protected:
  void SetUp() override {
    if (GetParam().layout.onGpu()) {
      WEFT_NEEDS_GPU();
    }
    environment.set("WEFT_IB_QUEUE_DEPTH", std::to_string(detail::NicQueue::kLeastDepth));
    environment.set("WEFT_IB_DOORBELL", GetParam().hostRings ? "host" : "device");
    environment.set("WEFT_IB_COMPLETION_QUEUE", GetParam().hostRings ? "host" : "auto");
  }

  void run(const std::function<void(Rank&)>& body, const std::string& model = "", int ranks = 2) {
    useNics(environment, GetParam().rdma, model + (GetParam().hostRings ? ",peermem=0" : ""));
    runRanks(GetParam().layout, ranks, body);
  }

  Environment environment;
};

INSTANTIATE_TEST_SUITE_P(, NicContexts,
                         testing::Values(NicCase{kCpuThreads, Rdma::Reliable}, NicCase{kCpuProcesses, Rdma::Dynamic},
                                         NicCase{kCpuProcesses, Rdma::Reliable, true},
                                         NicCase{kGpuProcesses, Rdma::Reliable},
                                         NicCase{kGpuProcesses, Rdma::Dynamic, true}),
                         testing::PrintToStringParamName());

/// What a kernel needs to reach the peer's `inbox` from this rank's `source`.
struct NicEnds {
  NicContextPoolDeviceHandle pool;
  NicLocalMemory local;
  NicRemoteMemory remote;
  NicRemoteMemory signal;
  Host2DeviceSemaphoreDeviceHandle semaphore;
  uint64_t* source;
  uint64_t* inbox;
};

struct NicPair : Pair {
  /// With `onHost`, a GPU's memories are pinned ones of the host.
  NicPair(const Rank& rank, size_t bytes, int contexts = 1, bool onHost = false)
      : Pair(rank, Transport::IB0),
        source(allocate(rank, bytes, onHost)),
        inbox(allocate(rank, bytes, onHost)),
        local(communicator.registerMemory(source.data(), bytes, transport)),
        semaphore(communicator, connection),
        pool({connection}, contexts) {
    source.write(noise(bytes, rank.rank));
    inbox.write(Bytes(bytes));
    std::tie(exposed, remote) = exchange(inbox);
    ends = {pool.deviceHandle(),
            pool.localMemory(local),
            pool.remoteMemory(0, remote),
            pool.signalOf(semaphore.semaphore()),
            semaphore.deviceHandle(),
            reinterpret_cast<uint64_t*>(source.data()),
            reinterpret_cast<uint64_t*>(inbox.data())};
    rank.settle();
  }

  static Block allocate(const Rank& rank, size_t bytes, bool onHost) {
    if (!onHost || rank.stream == nullptr) return Block::buffer(rank, bytes);
    return {rank, gpu::allocate(gpu::Allocator::Pinned, bytes), bytes};
  }

  Block source;
  Block inbox;
  RegisteredMemory local;
  RegisteredMemory exposed;
  RegisteredMemory remote;
  Host2DeviceSemaphore semaphore;
  NicContextPool pool;
  NicEnds ends{};
};

/// Each thread puts, or gets, messages of its own on one shared context.
struct Scatter {
  NicEnds ends;
  uint32_t messages;
  uint32_t stride;
  uint32_t bytes;  ///< 0 gives them all sizes, and leaves some lanes out.
  bool gets = false;

  WEFT_DEVICE_INLINE uint32_t bytesOf(uint32_t message) const {
    return bytes != 0 ? bytes : message % 7 < 3 ? stride : message * 13 % stride;
  }

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    const NicContext context = ends.pool.shared(0);
    bool right = true;
    for (uint32_t message = lane.block * lane.count + lane.id; message < messages;
         message += lane.blocks * lane.count) {
      const uint64_t at = uint64_t{message} * stride;
      if (bytesOf(message) == 0) continue;
      right &= gets ? context.get(ends.local, at, ends.remote, at, bytesOf(message))
                    : context.put(ends.remote, at, ends.local, at, bytesOf(message));
    }
    return context.quiet<Callers::Block>() && right;
  }

  Bytes applied(Bytes target, const Bytes& source) const {
    for (size_t message = 0; message < messages; ++message) {
      std::copy_n(&source[message * stride], bytesOf(message), &target[message * stride]);
    }
    return target;
  }
};

TEST_P(NicContexts, PutsAndGetsOfAnySizeAreExactAndLongOnesAreSplit) {
  run(
      [](Rank& self) {
        constexpr uint32_t kBytes = 64 << 10;
        const Kernel<Scatter> kernel(self);
        for (const auto& [messages, stride] : {std::pair(600U, 53U), std::pair(5U, 10'001U)}) {
          const NicPair pair(self, kBytes);
          Scatter scatter{pair.ends, messages, stride, 0};
          EXPECT_TRUE(kernel.inBlocks(scatter, 3, 70));
          self.settle();
          EXPECT_TRUE(sameBytes(pair.inbox.read(), scatter.applied(Bytes(kBytes), noise(kBytes, pair.peer))));
          pair.inbox.write(noise(kBytes, 5));
          self.settle();
          scatter.gets = true;
          EXPECT_TRUE(kernel.inBlocks(scatter, 3, 70));
          EXPECT_TRUE(sameBytes(pair.source.read(), scatter.applied(noise(kBytes, self.rank), noise(kBytes, 5))));
          self.settle();
        }
        EXPECT_GT(model::counters().inlined, 0U);
        const bool hasGpuQueue = self.stream != nullptr && !GetParam().hostRings;
        const NicPair pair(self, 8);
        EXPECT_EQ(model::counters().sendQueuesInGpuMemory, hasGpuQueue ? 1U : 0U);
      },
      "max_message=4096");
}

// Positions start 65,536 below 2^32, so this also passes that.
TEST_P(NicContexts, ManyThreadsPassMoreThan65536EntriesThroughOneQueue) {
  run([](Rank& self) {
    constexpr uint32_t kMessages = 70'000;
    const Kernel<Scatter> kernel(self);
    const NicPair pair(self, kMessages * 16, 1, true);
    const Scatter scatter{pair.ends, kMessages, 16, 8};
    EXPECT_TRUE(self.rank == 1 || kernel.inBlocks(scatter, self.stream != nullptr ? 16 : 4, 256));
    self.settle();
    if (self.rank == 1) {
      EXPECT_TRUE(sameBytes(pair.inbox.read(), scatter.applied(Bytes(kMessages * 16), noise(kMessages * 16, 0))));
    } else {
      EXPECT_GE(model::counters().directEntries, kMessages);
    }
    self.settle();
  });
}

TEST(GpuLanesOverModel, MergeNeighbouringMessagesAndShareADoorbell) {
  WEFT_NEEDS_GPU();
  Environment environment;
  useNics(environment, Rdma::Reliable);
  runRanks(kGpuProcesses, 2, [](Rank& self) {
    const Kernel<Scatter> kernel(self);
    const NicPair pair(self, 4096);
    constexpr uint32_t kLanes = detail::kWarpLanes;
    for (const uint32_t bytes : {32, 64}) {
      const NicModelCounters before = model::counters();
      EXPECT_TRUE(kernel({pair.ends, kLanes, 64, bytes}, kLanes));
      EXPECT_EQ(model::counters().writes - before.writes, bytes == 64 ? 1U : kLanes);
      EXPECT_EQ(model::counters().completions - before.completions, 2U);  // The other is that of `quiet`.
    }
    self.settle();
    EXPECT_TRUE(sameBytes(pair.inbox.read(0, size_t{64} * kLanes), noise(size_t{64} * kLanes, pair.peer)));
  });
}

/// Rounds of data with a flag behind them, in each of the ways that promise that order.
struct Flagged {
  static constexpr uint32_t kPieces = 12;

  NicEnds ends;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    const NicContext context = ends.pool.shared(0);
    bool right = true;
    for (uint64_t round = 1; round <= 120 && right; ++round) {
      const uint64_t base = 8 + round % 2 * 2 * kPieces;
      const uint64_t flag = round % 2;
      for (uint32_t piece = lane.id; piece < kPieces; piece += lane.count) {
        ends.source[base + 2 * piece] = round;
        context.put(ends.remote, (base + 2 * piece) * 8, ends.local, (base + 2 * piece) * 8, 8);
      }
      if (round % 3 == 0) {
        context.putWithSignal<Callers::Block>(ends.remote, 32, ends.local, 32, 8, ends.signal);
      } else if (round % 3 == 1) {
        context.signal<Callers::Warp>(ends.remote, flag * 8, 1);
      } else {
        context.fence<Callers::Block>();
        if (lane.id == 0) ends.source[2 + flag] = round;
        context.put<Callers::Block>(ends.remote, (2 + flag) * 8, ends.local, (2 + flag) * 8, 8);
      }
      if (lane.id == 0) right = round % 3 == 0 ? ends.semaphore.wait() : arrives(context, round);
      Lane::join();
      for (uint32_t piece = lane.id; piece < kPieces; piece += lane.count) {
        if (detail::loadRelaxed(ends.inbox + base + 2 * piece) != round) detail::storeRelaxed(ends.source + 7, 0);
      }
      right = context.quiet<Callers::Block>();
    }
    return right && ends.source[7] != 0;
  }

  WEFT_DEVICE_INLINE bool arrives(const NicContext& context, uint64_t round) const {
    // Of the rounds that add to a flag, every other one uses the same word.
    const uint64_t* word = ends.inbox + round % 2 + (round % 3 == 1 ? 0 : 2);
    const uint64_t wanted = round % 3 == 1 ? (round + 5) / 6 : round;
    return detail::waitUntil([&] { return detail::loadAcquire(word) >= wanted; },
                             [&] { return detail::Stall{context.paths_->watch, detail::Awaited::Signal, wanted, 0}; });
  }
};

TEST_P(NicContexts, AFlagNeverShowsBeforeItsData) {
  run([](Rank& self) {
    const Kernel<Flagged> kernel(self);
    for (const bool onHost : {false, true}) {
      const NicPair pair(self, 4096, 1, onHost);
      EXPECT_TRUE(kernel({pair.ends}, detail::kWarpLanes)) << onHost;
      pair.pool.check();
      self.settle();
    }
  });
}

/// Each caller draws a number from the peer, and marks it off in the first words of `source`.
struct Draw {
  NicEnds ends;
  uint32_t each;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    constexpr uint64_t kStep = (uint64_t{1} << 33U) + 1;
    const NicContext context = ends.pool.take();
    bool right = true;
    uint64_t held = 0;
    for (uint32_t turn = 0; turn < each; ++turn) {
      right &= context.fetchAdd(ends.remote, 0, kStep, held) && held % kStep == 0;
      if (right) detail::addRelaxed(ends.source + held / kStep, 1);
    }
    // Once for the block, and all hear of it.
    const uint64_t own = 8 + 8 * lane.block;
    right &= context.compareAndSwap<Callers::Block>(ends.remote, own, 1, 2, held) && held == 0;
    right &= context.compareAndSwap<Callers::Block>(ends.remote, own, 0, kStep, held) && held == 0;
    right &= context.fetchAdd<Callers::Warp>(ends.remote, own, 0, held) && held == kStep;
    return ends.pool.release(context) && right;
  }
};

TEST_P(NicContexts, BlocksTakeTurnsWithContextsAndEachAtomicSeesItsOwnValue) {
  run([](Rank& self) {
    const Kernel<Draw> kernel(self);
    const NicPair pair(self, 64 << 10, 2);
    pair.source.write(Bytes(64 << 10));
    // On a GPU, more at once than a queue has words for results.
    const uint32_t lanes = self.stream != nullptr ? 320 : 1;
    const uint32_t each = self.stream != nullptr ? 1 : 100;
    EXPECT_TRUE(kernel.inBlocks({pair.ends, each}, 5, lanes));
    EXPECT_TRUE(sameBytes(pair.source.read(0, 40 * lanes * each), bytesOf(std::vector<uint64_t>(5 * lanes * each, 1))));
    self.settle();
  });
}

struct Mistake {
  enum class Kind { None, Range, Word, Peer, KeepsContext };

  NicEnds ends;
  Kind kind;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    const NicContext context = ends.pool.take();
    NicRemoteMemory other = ends.signal;
    other.peer_ = kind == Kind::Peer ? 3 : 0;
    uint64_t held = 0;
    if (kind == Kind::Word && context.fetchAdd(ends.remote, 4, 1, held)) return true;
    if (kind == Kind::KeepsContext) ends.pool.take();
    context.putWithSignal(ends.remote, kind == Kind::Range ? 60 : 0, ends.local, 0, 8, other);
    return ends.pool.release(context);
  }
};

TEST_P(NicContexts, MistakesAndErrorCompletionsAreFaultsThatMoveNothing) {
  run([](Rank& self) {
    const Kernel<Mistake> kernel(self);
    const std::vector<std::pair<Mistake::Kind, std::vector<std::string>>> cases{
        {Mistake::Kind::Range, {"range of 8 bytes at offset 60"}},
        {Mistake::Kind::Word, {"offset 4 is not aligned"}},
        {Mistake::Kind::Peer, {"peer 3 of a pool"}},
        {Mistake::Kind::None, {"a request of rank 0 to rank 1 failed on mlx5_0 port 1", "remote access error"}}};
    for (const auto& [kind, words] : cases) {
      const NicPair pair(self, 64);
      if (self.rank == 0 && kind == Mistake::Kind::None) model::fail(0, kRemoteAccessError);
      EXPECT_TRUE(self.rank == 1 || !kernel({pair.ends, kind}));
      detail::Deadline(std::chrono::seconds(60)).poll([&] { return !!failsWith([&] { pair.pool.check(); }, {}); });
      EXPECT_TRUE(failsWith([&] { pair.pool.check(); }, words));
      self.settle();
      EXPECT_TRUE(sameBytes(pair.inbox.read(), Bytes(64)));
    }
  });
}

TEST(NicContextsOverModel, ThatAreNeverReleasedEndInATimeOutAndTheHostRefusesWhatCannotWork) {
  Environment environment;
  useNics(environment, Rdma::Reliable, "unpinnable=777");
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const Pair byHost(self, Transport::IB0, {-1, -1, -1, 8, 1, 8, 1, 1, EndpointConfig::Ib::Mode::Host});
    const Pair elsewhere(self, Transport::IB0);
    const Kernel<Mistake> kernel(self);
    if (self.rank == 0) setenv("WEFT_TIMEOUT", "1", 1);
    NicPair pair(self, 4096);
    EXPECT_FAILS(NicContextPool({byHost.connection}, 1), "not in the mode Device");
    EXPECT_FAILS(NicContextPool({pair.connection, elsewhere.connection}, 1), "share their communicator");
    EXPECT_FAILS(NicContextPool({pair.connection}, 0), "from 1 to");
    EXPECT_FAILS(NicContextPool({}, 1), "at least one");
    EXPECT_FAILS(pair.pool.remoteMemory(1, pair.remote), "no peer 1");
    EXPECT_FAILS(pair.pool.remoteMemory(0, pair.local), "does not belong to rank");
    EXPECT_FAILS(pair.pool.localMemory(pair.remote), "another process");
    const RegisteredMemory staged = pair.communicator.registerMemory(pair.source.data(), 777, pair.transport);
    EXPECT_FAILS(pair.pool.localMemory(staged), "the NIC can reach", "mode Host");
    self.settle();
    if (self.rank == 0) {
      EXPECT_FALSE(kernel({pair.ends, Mistake::Kind::KeepsContext}));
      EXPECT_FAILS(pair.pool.check(), "one of a pool's 1 contexts");
    }
    self.settle();
  });
}

struct ToAll {
  NicContextPoolDeviceHandle pool;
  NicLocalMemory local;
  NicRemoteMemory remotes[5];
  uint64_t offset;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    const NicContext context = pool.shared(1);
    for (uint32_t peer = lane.id; peer < 5; peer += lane.count)
      context.put(remotes[peer], offset + 8 * peer, local, 8 * peer, 8);
    return context.quiet<Callers::Block>();
  }
};

TEST_P(NicContexts, ReachManyPeersAndDynamicOnesNeedNoMoreQueuesForThat) {
  run([](Rank& self) {
    const Kernel<ToAll> kernel(self);
    Communicator communicator(self.bootstrap);
    const Transport nic = nicOfRank(self.rank);
    const Block block = Block::buffer(self, 4096);
    block.write(noise(40, self.rank));
    const RegisteredMemory local = communicator.registerMemory(block.data(), 4096, nic);
    // Several connections to one rank are peers like any others.
    std::vector<Connection> peers;
    ProxyService proxy;
    for (int index = 0; index < 5; ++index) {
      peers.push_back(communicator.connect({nic, self.device}, 1 - self.rank).get());
      proxy.buildAndAddSemaphore(communicator, peers.back());
    }
    const bool isDynamic = GetParam().rdma == Rdma::Dynamic;
    const uint64_t queueBytes = uint64_t{detail::NicQueue::kLeastDepth} * (isDynamic ? 128 : 64);
    const auto queues = [&] { return model::counters().directSendQueueBytes / queueBytes; };
    if (GetParam().layout.mode == Mode::Processes) {
      EXPECT_EQ(queues(), isDynamic ? 4U : 5U);
    }
    const NicContextPool pool(peers, 2);
    if (GetParam().layout.mode == Mode::Processes) {
      EXPECT_EQ(queues(), isDynamic ? 4U + 2 : 5U + 10);
      EXPECT_LE(model::counters().liveDcts, 1U);
    }
    communicator.sendMemory(local, 1 - self.rank);
    const RegisteredMemory remote = communicator.recvMemory(1 - self.rank).get();
    ToAll body{pool.deviceHandle(), pool.localMemory(local), {}, 64};
    for (int index = 0; index < 5; ++index) body.remotes[index] = pool.remoteMemory(index, remote);
    EXPECT_TRUE(kernel(body, detail::kWarpLanes));
    self.settle();
    EXPECT_TRUE(sameBytes(block.read(64, 40), noise(40, 1 - self.rank)));
  });
}

TEST(NicContextsOverModel, ThatAreQuietNeedNoPeerForAFenceAndAnEmptySignalIsAFault) {
  Environment environment;
  useNics(environment, Rdma::Reliable);
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const NicPair pair(self, 64);
    const NicContext context = pair.ends.pool.shared(0);
    EXPECT_TRUE(context.put(pair.ends.remote, 0, pair.ends.local, 0, 8) && context.quiet());
    const uint64_t before = model::counters().directEntries;
    EXPECT_TRUE(context.fence() && context.quiet());
    EXPECT_EQ(model::counters().directEntries, before);
    self.settle();
    if (self.rank == 1) return;
    EXPECT_FALSE(context.signal(NicRemoteMemory{}));
    EXPECT_FAILS(pair.pool.check(), "range of 8 bytes at offset 0");
  });
}

TEST(NicContextsOverModel, WorkAtTheGreatestDepth) {
  Environment environment;
  useNics(environment, Rdma::Dynamic);
  environment.set("WEFT_IB_QUEUE_DEPTH", "16384");
  runRanks(kCpuProcesses, 2, [](Rank& self) {
    const NicPair pair(self, 64);
    EXPECT_TRUE((Scatter{pair.ends, 8, 8, 8}(Lane{0, 1})));
    self.settle();
    EXPECT_TRUE(sameBytes(pair.inbox.read(), noise(64, pair.peer)));
  });
}

}  // namespace
}  // namespace weft::test
