// The host's requests to a NIC: their batches, limits, order and failures.

#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <thread>
#include <weft/device/atomic.hpp>
#include <weft/semaphore.hpp>

#include "base/deadline.hpp"
#include "base/log.hpp"
#include "support/log_file.hpp"
#include "transport/ib/loop.hpp"
#include "transport/ib/ring_wire.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

std::vector<Segment> everyOther(size_t count, size_t size) {
  std::vector<Segment> segments(count);
  for (size_t index = 0; index < count; ++index) segments[index] = {2 * index * size, 2 * index * size, size};
  return segments;
}

/// The client's end first.
std::pair<Host2HostSemaphore, Host2HostSemaphore> semaphoreOf(const NicLoop& loop) {
  const SemaphoreStub first(loop.client);
  const SemaphoreStub second(loop.server);
  return {Semaphore(first, SemaphoreStub::deserialize(second.serialize())),
          Semaphore(second, SemaphoreStub::deserialize(first.serialize()))};
}

bool comesToFail(const Connection& connection) {
  return detail::Deadline(60s).poll([&] { return static_cast<bool>(failsWith([&] { connection.check(); }, {})); });
}

TEST(ModelRequests, SixtyFourWritesAreOnePostAndOneCompletionAndSmallOnesAreInline) {
  runWithNics(Rdma::Host, "", [] {
    NicLoop loop;
    EXPECT_TRUE(loop.works());
    for (const size_t size : {8, 300}) {
      const NicModelCounters before = model::counters();
      loop.client.write(loop.remote, loop.local, everyOther(64, size)).wait();
      const NicModelCounters after = model::counters();
      EXPECT_EQ(after.posts - before.posts, 1U);
      EXPECT_EQ(after.requests - before.requests, 64U);
      EXPECT_EQ(after.completions - before.completions, 1U);
      EXPECT_EQ(after.inlined - before.inlined, size == 8 ? 64U : 0U);
    }
  });
}

TEST(ModelRequests, WhatIsAboveThePortsLargestMessageIsSplit) {
  for (const Rdma rdma : {Rdma::Host, Rdma::Staged}) {
    runWithNics(rdma, rdma == Rdma::Host ? "max_message=1000" : "max_message=1000,unpinnable=100001", [] {
      NicLoop loop({}, 100'001);
      EXPECT_TRUE(loop.works());
      std::ranges::reverse(loop.target);
      loop.client.read(loop.local, 0, loop.remote, 0, 100'001).wait();
      EXPECT_TRUE(sameBytes(loop.source, loop.target));
      EXPECT_GE(model::counters().requests, 202U);
    });
  }
}

TEST(ModelRequests, MoreThan65536GoThroughOneQueue) {
  runWithNics(Rdma::Host, "", [] {
    NicLoop loop({}, 140'000);
    loop.client.write(loop.remote, loop.local, everyOther(70'000, 1)).wait();
    for (size_t at = 1; at < loop.source.size(); at += 2) loop.source[at] = 0;
    EXPECT_TRUE(sameBytes(loop.target, loop.source));
    EXPECT_LE(model::counters().mostOutstanding, 1024U);
  });
}

TEST(ModelRequests, OnlyARequestThatOverlapsAnIncompleteOneWaits) {
  runWithNics(Rdma::Host, "", [] {
    NicLoop loop;
    EXPECT_TRUE(loop.works());
    const uint64_t before = model::counters().requests;
    model::pause(true);
    for (const size_t at : {16, 0, 32, 8, 24, 15}) loop.client.write(loop.remote, at, loop.local, 0, 8);
    EXPECT_EQ(model::counters().requests - before, 5U);
    model::pause(false);
    loop.client.flush();
    EXPECT_TRUE(sameBytes(slice(loop.target, 15, 8), slice(loop.source, 0, 8)));
  });
}

// Each credit is a write to the same word.
TEST(ModelRequests, AStreamNeverTakesAnOlderCreditForTheLatest) {
  runWithNics(Rdma::Host, "", [] {
    namespace ib = detail::ib;
    const ib::Port port = ib::Port::open(0, "mlx5_0", ib::Options({}));
    const auto makeQueue = [&] {
      return std::make_shared<ib::SendQueue>(port, ib::SendQueue::Limits{{64, 64, 16}, 8, 8});
    };
    const std::array queues{makeQueue(), makeQueue()};
    for (const size_t end : {0, 1}) queues[end]->pair().connect(port.address, queues[1 - end]->pair().address());
    ib::RingWire sender(queues[0]);
    ib::RingWire receiver(queues[1]);
    sender.connect(receiver.address());
    receiver.connect(sender.address());

    Bytes ring(128 << 10);
    const iovec whole{ring.data(), ring.size()};
    const iovec quarter{ring.data(), ring.size() / 4};
    for (int round = 0; round < 20; ++round) {
      ASSERT_EQ(sender.send({&whole, 1}).bytes, ring.size());
      ASSERT_TRUE(detail::Deadline(60s).poll([&] { return sender.finish(); }));
      model::pause(true);
      for (int part = 0; part < 4; ++part) ASSERT_EQ(receiver.receive({&quarter, 1}).bytes, quarter.iov_len);
      model::pause(false);
      const auto isIdle = [&] {
        return receiver.finish() && receiver.receive({&quarter, 1}).flow == detail::Flow::Asleep;
      };
      ASSERT_TRUE(detail::Deadline(60s).poll([&] { return isIdle() && receiver.finish(); }));
    }
  });
}

TEST(ModelRequests, ALargeTransferIsSharedAmongNics) {
  runWithNics(Rdma::Striped, "nics=3", [] {
    NicLoop loop({}, 4 << 20);
    EXPECT_TRUE(loop.works());
    const NicModelCounters counted = model::counters();
    EXPECT_EQ(std::tuple(counted.bytesByNic[0] >> 10U, counted.bytesByNic[1] >> 10U, counted.bytesByNic[2]),
              std::tuple(2048U, 2048U, 0U));
  });
}

TEST(ModelRequests, AStripedTransferMayFollowAWordThatIsStillOnItsWay) {
  runWithNics(Rdma::Striped, "", [] {
    NicLoop loop({}, 4 << 20);
    EXPECT_TRUE(loop.works());
    uint64_t sent = 0;
    model::pause(true);
    loop.client.updateAndSync(loop.remote, 8, &sent, 5);
    const Request request = loop.client.write(loop.remote, loop.local, {{0, 0, 4 << 20}});
    model::pause(false);
    request.wait();
    EXPECT_TRUE(sameBytes(loop.target, loop.source));
  });
}

TEST(ModelRequests, AStripeThatCannotBeSetUpIsLeftOut) {
  // The limit leaves room for both memories on one NIC each.
  runWithNics(Rdma::Striped, "memlock=10000000", [] {
    NicLoop loop({}, 4 << 20);
    EXPECT_TRUE(loop.works());
    EXPECT_EQ(model::counters().bytesByNic[0] >> 10U, 4096U);
  });
}

TEST(ModelRequests, AnErrorIsAFaultInWordsEvenIfNobodyLooks) {
  for (const auto& [status, word] : {std::pair(IBV_WC_RETRY_EXC_ERR, "WEFT_IB_TIMEOUT"),
                                     {IBV_WC_LOC_PROT_ERR, "IOMMU"},
                                     {IBV_WC_FATAL_ERR, "dmesg"}}) {
    runWithNics(Rdma::Host, "", [status = status, word = word] {
      NicLoop loop;
      const auto [sending, waiting] = semaphoreOf(loop);
      sending.signal();
      waiting.wait();
      loop.client.flush();
      model::fail(3, status);
      model::pause(true);
      const Request request = loop.client.write(loop.remote, loop.local, everyOther(10, 8));
      sending.signal();
      model::pause(false);
      EXPECT_FAILS(waiting.wait(), "to the peer at endpoint", "mlx5_0 port 1", "status " + std::to_string(status),
                   word);
      EXPECT_FAILS(request.poll(), word);
      EXPECT_FAILS(loop.client.flush(), word);
    });
  }
}

TEST(ModelRequests, AFailureIsAFaultWhereAStreamIsOpenAndAlsoIfItIsTheReplys) {
  for (const bool ofReply : {false, true}) {
    runWithNics(Rdma::NoAtomic, "", [&] {
      NicLoop loop;
      EXPECT_EQ(loop.client.fetchAdd(loop.remote, 0, 1).get(), 0U);
      EXPECT_TRUE(loop.works());
      model::fail(ofReply ? 1 : 0, IBV_WC_RETRY_EXC_ERR);
      ofReply ? loop.client.fetchAdd(loop.remote, 0, 1) : loop.client.write(loop.remote, loop.local, {{0, 0, 8}});
      EXPECT_TRUE(comesToFail(loop.client));
      EXPECT_FAILS(loop.client.flush(), ofReply ? "mlx5_1 port 1" : "mlx5_0 port 1", "WEFT_IB_TIMEOUT");
    });
  }
}

TEST(ModelLinks, ThatAreDownForLongerThanHalfASecondLoseNothingAndAreNamedInTheLog) {
  const LogFile logFile;
  runWithNics(Rdma::Host, "", [&] {
    logFile.use();
    detail::configureLog();
    NicLoop loop;
    EXPECT_TRUE(loop.works());
    std::ranges::reverse(loop.source);
    model::setLink(1, false);
    const Request request = loop.client.write(loop.remote, loop.local, {{0, 0, loop.source.size()}});
    std::this_thread::sleep_for(700ms);
    EXPECT_FALSE(request.poll());
    model::setLink(1, true);
    request.wait();
    EXPECT_TRUE(sameBytes(loop.target, loop.source));
    EXPECT_TRUE(detail::Deadline(10s).poll([&] { return logFile.has("mlx5_1 port 1 is up again"); }));
    EXPECT_TRUE(logFile.has("mlx5_1 port 1 has gone down"));
  });
}

TEST(ModelLinks, ThatStayDownAreNamedInTheFault) {
  runWithNics(Rdma::Host, "retry_ms=1", [] {
    setenv("WEFT_IB_TIMEOUT", "8", 1);
    NicLoop loop;
    EXPECT_TRUE(loop.works());
    model::setLink(0, false);
    EXPECT_FAILS(loop.works(), "mlx5_0 port 1", "the port is down", "transport retries exceeded");
  });
}

class IbRequests : public testing::TestWithParam<Rdma> {
 protected:
  static void run(const std::function<void()>& body) { runWithNics(GetParam(), "", body); }
};
INSTANTIATE_TEST_SUITE_P(, IbRequests, testing::Values(Rdma::Host, Rdma::NoAtomic),
                         [](const auto& each) { return nameOf(each.param); });

TEST_P(IbRequests, QueuesOfOneCarryEverythingWithoutTheCallersHelp) {
  run([] {
    NicLoop loop({-1, -1, -1, 1, 1, 1, 1, 1});
    const auto [sending, waiting] = semaphoreOf(loop);
    loop.client.write(loop.remote, loop.local, everyOther(200, 100));
    for (int count = 0; count < 20; ++count) sending.signal();
    for (int count = 0; count < 20; ++count) waiting.wait();
    EXPECT_TRUE(sameBytes(slice(loop.target, 39'800, 100), slice(loop.source, 39'800, 100)));
    EXPECT_EQ(loop.client.compareAndSwap(loop.remote, 104, 0, 1).get(), 0U);
    EXPECT_TRUE(loop.works());
  });
}

TEST_P(IbRequests, AFlagNeverShowsBeforeItsData) {
  run([] {
    constexpr size_t kPieces = 12;
    NicLoop loop;
    const auto [sending, waiting] = semaphoreOf(loop);
    const auto* flag = reinterpret_cast<const uint64_t*>(loop.target.data() + 8);
    uint64_t sent = 0;
    for (uint64_t round = 1; round <= 200; ++round) {
      std::fill_n(loop.source.data(), 2 * kPieces * 8, static_cast<char>(round));
      loop.client.write(loop.remote, loop.local, everyOther(kPieces, 8));
      if (round % 2 == 0) {
        sending.signal();
        waiting.wait();
      } else {
        loop.client.updateAndSync(loop.remote, 8, &sent, round << 50U | round);
        ASSERT_TRUE(detail::Deadline(60s).poll([&] { return detail::loadAcquire(flag) == sent; }));
      }
      for (size_t piece = 0; piece < kPieces; ++piece) ASSERT_EQ(loop.target[16 * piece], static_cast<char>(round));
      loop.client.flush();
    }
  });
}

TEST_P(IbRequests, RequestsForTheSameBytesKeepTheirOrder) {
  run([] {
    NicLoop loop;
    const Bytes sent = slice(loop.source, 0, 1000);
    for (size_t at = 0; at < 800; at += 8) {
      loop.client.write(loop.remote, loop.local, {{at, at + 100, 8}, {at, at, 8}});
      loop.client.read(loop.local, loop.remote, {{1000 + at, 5000, 8}, {1000 + at, at, 8}});
    }
    loop.client.flush();
    EXPECT_TRUE(sameBytes(slice(loop.target, 0, 800), slice(sent, 0, 800)));
    EXPECT_TRUE(sameBytes(slice(loop.source, 1000, 800), slice(sent, 0, 800)));
  });
}

TEST_P(IbRequests, SoDoThoseThroughTwoRegistrationsOfThoseBytes) {
  run([] {
    NicLoop loop;
    const RegisteredMemory again = loop.context->registerMemory(loop.target.data(), 800, AllTransports);
    const RegisteredMemory second = RegisteredMemory::deserialize(again.serialize());
    for (size_t at = 0; at < 800; at += 8) {
      loop.client.write(loop.remote, at, loop.local, at + 100, 8);
      loop.client.write(second, at, loop.local, at, 8);
    }
    loop.client.flush();
    EXPECT_TRUE(sameBytes(slice(loop.target, 0, 800), slice(loop.source, 0, 800)));
  });
}

TEST_P(IbRequests, AWriteSendsWhatAnEarlierReadHasBrought) {
  run([] {
    NicLoop loop;
    std::ranges::copy(noise(800, 2), loop.target.begin());
    for (size_t at = 0; at < 800; at += 8) {
      loop.client.read(loop.local, 0, loop.remote, at, 8);
      loop.client.write(loop.remote, 1000 + at, loop.local, 0, 8);
    }
    loop.client.flush();
    EXPECT_TRUE(sameBytes(slice(loop.target, 1000, 800), noise(800, 2)));
  });
}

TEST_P(IbRequests, SignalsThatNobodyWaitsForAreNoFault) {
  run([] {
    NicLoop loop;
    std::optional used = semaphoreOf(loop);
    std::optional unused = semaphoreOf(loop);
    const std::array senders{used->first, unused->first};
    used->first.signal();
    used->second.wait();
    used.reset();
    unused.reset();
    for (const Host2HostSemaphore& sender : senders) sender.signal();
    EXPECT_TRUE(loop.works());

    loop.server = {};
    for (int count = 0; count < 3; ++count) senders[0].signal();
    loop.client.flush();
    EXPECT_FAILS(loop.works(), "the peer", "has left");
  });
}

TEST_P(IbRequests, MemoryThatItsOwnerHasDroppedStaysAsItIs) {
  run([] {
    NicLoop unused;
    unused.exposed = {};
    EXPECT_FAILS(unused.works(), "no longer registered");

    NicLoop loop;
    EXPECT_TRUE(loop.works());
    loop.exposed = {};
    std::ranges::fill(loop.target, 0);
    // The NIC may well give this one the old key.
    const RegisteredMemory fresh = loop.context->registerMemory(loop.target.data(), loop.target.size(), AllTransports);
    loop.client.read(loop.local, 0, fresh, 0, 1).wait();
    EXPECT_FAILS(loop.works(), "remote access error", "no longer registered");
    EXPECT_TRUE(sameBytes(loop.target, Bytes(loop.target.size())));
    EXPECT_TRUE(comesToFail(loop.server));
  });
}

LABELLED_TEST_P(IbRequests, ReadOnlyMemoryIsASourceAndNoTarget, "no-qemu") {
  run([] {
    NicLoop loop;
    auto* page = static_cast<char*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::ranges::copy(noise(4096, 2), page);
    mprotect(page, 4096, PROT_READ);
    const RegisteredMemory constant = loop.context->registerMemory(page, 4096, AllTransports);
    loop.client.write(loop.remote, constant, {{0, 0, 4096}}).wait();
    loop.client.read(loop.local, 0, constant, 0, 4096).wait();
    EXPECT_TRUE(sameBytes(slice(loop.target, 0, 4096), noise(4096, 2)));
    EXPECT_TRUE(sameBytes(slice(loop.source, 0, 4096), noise(4096, 2)));
    EXPECT_FAILS(loop.client.write(constant, loop.remote, {{0, 8, 8}}).wait(), "read-only");
  });
}

TEST_P(IbRequests, AForkedChildLeavesItsParentsQueuesAlone) {
  run([] {
    std::optional<NicLoop> loop(std::in_place);
    EXPECT_TRUE(loop->works());
    // Before Linux 5.12, libibverbs has to take registered pages away from the child.
    const bool keepsPages = madvise(nullptr, 0, MADV_POPULATE_WRITE) == 0;  // That came with 5.14.
    EXPECT_TRUE(!keepsPages || succeedsAlone([&]() -> bool {
      const bool isWhole = loop->source == loop->target;
      loop.reset();
      _exit(isWhole ? 0 : 1);  // A leak checker would miss the parent's other threads.
    }));
    std::ranges::reverse(loop->source);
    EXPECT_TRUE(loop->works());
  });
}

struct GpuWay {
  const char* model;
  std::array<bool, 3> dmaBufPeerMemoryAndStream;
};

TEST(GpuMemoryOnTheModel, IsRegisteredThroughDmaBufElsePeerMemoryElseStaged) {
  WEFT_NEEDS_GPU();
  for (const GpuWay& way : {GpuWay{"", {true, false, false}},
                            {"dmabuf=0", {false, true, false}},
                            {"dmabuf=0,peermem=0", {false, false, true}}}) {
    Environment environment;
    useNics(environment, Rdma::Host, way.model);
    runRanks(kGpuProcesses, 2, [&](Rank& self) {
      Pair pair(self, Transport::IB0);
      const Block block = Block::buffer(self, 1 << 20);
      block.write(noise(1000, self.rank));
      const auto [local, remote] = pair.exchange(block);
      pair.connection.write(remote, local, {{1001, 0, 1000}}).wait();
      self.settle();
      const NicModelCounters counted = model::counters();
      EXPECT_EQ((std::array{counted.dmabufRegistrations > 0, counted.peerMemoryRegistrations > 0,
                            counted.writesWithImmediate > 0}),
                way.dmaBufPeerMemoryAndStream)
          << way.model;
      EXPECT_TRUE(sameBytes(block.read(1001, 1000), noise(1000, pair.peer)));
    });
  }
}

}  // namespace
}  // namespace weft::test
