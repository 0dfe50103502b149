// Pipes between hosts over the model of a NIC. The test takes the place of the kernels at both ends.

#include "channel/pipe/remote_pipes.hpp"
#include "support/memory.hpp"
#include "team/network/pipe_shapes.hpp"
#include "transport/ib/pci_tree.hpp"

namespace weft::test {
namespace {

using detail::PipeKind;
using detail::PipeShape;

/// 400 Gb/s for 10 µs.
constexpr uint64_t kBandwidthDelayProduct = 500'000;

/// Both ends of a link in one process. The first sends.
class PipeLoop {
 public:
  PipeLoop(PipeShape sending, PipeShape receiving, std::array<Transport, 2> nics = {nicOfRank(0), nicOfRank(1)}) {
    const std::shared_ptr<Context> context = Context::create();
    const auto open = [&](int end) {
      setenv("WEFT_HOSTID", end == 0 ? "left" : "right", 1);
      return context->createEndpoint({nics[end], DeviceType::CPU});
    };
    const std::array endpoints{open(0), open(1)};
    for (const size_t end : {0, 1}) {
      const detail::FaultDomain::Options options{"this end", std::chrono::seconds(60), {}};
      const detail::ConnectionRole role{
          .domain = std::make_shared<detail::FaultDomain>(options), .peerName = "the peer", .isOnlyForPipes = true};
      connections_[end] = std::make_shared<detail::ConnectionState>(context, endpoints[end], endpoints[1 - end], role);
      pipes_[end].emplace(*connections_[end], end == 0, PipeKind::Message, end == 0 ? sending : receiving);
      exposed_[end] = pipes_[end]->exposed();
    }
  }

  bool advanceUntil(const std::function<bool()>& isOver) {
    return detail::Deadline(std::chrono::seconds(20)).poll([&] {
      for (auto& pipes : pipes_) pipes->advance(0);
      return isOver();
    });
  }

  /// Fills each stripe's free slots, up to that position.
  void fill(uint64_t end) {
    const detail::Pipe& pipe = pipes_[0]->pipe(true);
    for (uint32_t stripe = 0; stripe < pipe.shape.stripes; ++stripe) {
      const uint64_t limit = std::min(end, detail::loadAcquire(&pipe.tails[stripe].freed) + pipe.shape.slots);
      for (uint64_t at = pipe.heads[stripe].filled; at < limit; ++at) {
        std::memset(pipe.slots + pipe.shape.offsetOf(stripe, at), byteOf(stripe, at), pipe.shape.slotBytes);
        pipe.labelAt(stripe, at) = {at, pipe.shape.slotBytes};
        detail::storeRelease(&pipe.heads[stripe].filled, at + 1);
      }
    }
  }

  /// Sends, receives and checks each stripe's slots up to that position, and waits until the NIC is idle.
  bool pass(uint64_t end) {
    const bool hasPassed = advanceUntil([&] {
      fill(end);
      return drain(end) && !pipes_[0]->hasBacklog();
    });
    pipes_[1]->advance(0);  // The last grants.
    connections_[1]->finishUpTo(connections_[1]->carrier().latest());
    return hasPassed;
  }

 private:
  static char byteOf(uint32_t stripe, uint64_t position) { return static_cast<char>(1 + 8 * position + stripe); }

  bool drain(uint64_t end) {
    const detail::Pipe& pipe = pipes_[1]->pipe(false);
    bool isOver = true;
    for (uint32_t stripe = 0; stripe < pipe.shape.stripes; ++stripe) {
      detail::storeRelaxed(&pipe.tails[stripe].wanted, end);
      for (uint64_t at = pipe.tails[stripe].freed; at < detail::loadAcquire(&pipe.heads[stripe].filled); ++at) {
        const Bytes expected(pipe.shape.slotBytes, byteOf(stripe, at));
        EXPECT_EQ(std::memcmp(pipe.slots + pipe.shape.offsetOf(stripe, at), expected.data(), expected.size()), 0) << at;
        EXPECT_EQ(pipe.labelAt(stripe, at).signature, at);
        detail::storeRelease(&pipe.tails[stripe].freed, at + 1);
      }
      isOver = isOver && pipe.tails[stripe].freed == end;
    }
    return isOver;
  }

  std::array<std::shared_ptr<const void>, 2> exposed_;
  std::array<std::shared_ptr<detail::ConnectionState>, 2> connections_;
  std::array<std::optional<detail::RemotePipes>, 2> pipes_;
};

detail::PipeShapes shapesForGpus() { return {/*onGpu=*/true, /*maxBlocks=*/32, /*tcpStreams=*/4}; }

TEST(PipesOverModel, KeepABandwidthDelayProductInFlightWithNoFenceOrRead) {
  Environment environment;
  useNics(environment, Rdma::Host);
  runAlone([] {
    for (const auto& [links, kind] :
         {std::pair(1, PipeKind::Collective), {1024, PipeKind::Collective}, {1024, PipeKind::Message}}) {
      const PipeShape shape = shapesForGpus().take(kind, links, /*hasRdma=*/true);
      PipeLoop loop(shape, shape);
      ASSERT_TRUE(loop.pass(uint64_t{2} * shape.slots));  // The second lap needs grants, so all is set up.

      const uint64_t before = model::counters().roundTrips;
      model::holdReplies(true);
      loop.fill(uint64_t{3} * shape.slots);
      EXPECT_TRUE(loop.advanceUntil([] { return model::counters().bytesInFlight >= kBandwidthDelayProduct; }));
      const NicModelCounters held = model::counters();
      EXPECT_EQ(held.roundTrips - before, held.qpsInFlight);
      model::holdReplies(false);
      EXPECT_TRUE(loop.pass(uint64_t{4} * shape.slots));
    }
    EXPECT_EQ(model::counters().fenced + model::counters().reads, 0U);
  });
}

TEST(PipesOverModel, WorkBetweenEndsWithDifferentNumbersOfSlots) {
  for (const Rdma rdma : {Rdma::Host, Rdma::NoAtomic}) {
    Environment environment;
    useNics(environment, rdma);
    runAlone([] {
      const auto shapeWith = [](uint8_t slots) { return PipeShape{4096, 4096, 1, slots, 1}; };
      EXPECT_TRUE(PipeLoop(shapeWith(4), shapeWith(128)).pass(300));
      EXPECT_TRUE(PipeLoop(shapeWith(64), shapeWith(8)).pass(300));
    });
  }
}

TEST(PipesOverModel, SpreadTheirStripesOverBothPortsOfACardAndTwoQueuePairsOnEach) {
  PciTree tree;
  for (const char* port : {"pci0:a/root/card.0", "pci0:a/root/card.1", "pci0:a/other/lone.0"}) tree.addNic(port);
  Environment environment;
  useNics(environment, Rdma::Host, tree.model());
  environment.set("WEFT_IB_DISABLE", "off");
  runAlone([] {
    constexpr PipeShape kShape{4096, 4096, 8, 4, 1};
    PipeLoop loop(kShape, kShape, {Transport::Auto, Transport::Auto});
    ASSERT_TRUE(loop.pass(8));
    const NicModelCounters counted = model::counters();
    EXPECT_EQ(std::tuple(counted.bytesByNic[0] >> 12U, counted.bytesByNic[1] >> 12U, counted.bytesByNic[2]),
              std::tuple(32U, 32U, 0U));
    model::holdReplies(true);
    loop.fill(12);
    EXPECT_TRUE(loop.advanceUntil([] { return model::counters().qpsInFlight == 4; }));
    model::holdReplies(false);
    EXPECT_TRUE(loop.pass(40));
  });
}

TEST(PipesOverModel, DoWithoutAPortThatDoesNotReachThePeer) {
  // The second pair of NICs is 1 and 0, on different rails. The NIC gives up at once, or too late.
  for (const char* retries : {",retry_ms=1", ",retry_ms=60000"}) {
    Environment environment;
    useNics(environment, Rdma::Striped, std::string("link=ib,nics=3,rails=2") + retries);
    runAlone([] {
      constexpr PipeShape kShape{4096, 4096, 8, 4, 1};
      EXPECT_TRUE(PipeLoop(kShape, kShape, {Transport::IB0, Transport::IB2}).pass(12));
      EXPECT_EQ(model::counters().bytesByNic[1], 0U);
    });
  }
}

TEST(PipesOverModel, DoWithoutANicThatCannotRegisterTheirSlots) {
  Environment environment;
  // The limit leaves room for each end's slots on one NIC.
  useNics(environment, Rdma::Striped, "memlock=5000000");
  runAlone([] {
    constexpr PipeShape kShape{128 << 10, 4096, 2, 4, 1};
    EXPECT_TRUE(PipeLoop(kShape, kShape).pass(12));
  });
}

TEST(PipesOverIb, CarryAllStripes) {
  Environment environment;
  useNics(environment, Rdma::Striped);
  runAlone([] {
    constexpr PipeShape kShape{4096, 4096, 8, 4, 1};
    EXPECT_TRUE(PipeLoop(kShape, kShape).pass(12));
  });
}

TEST(PipeShapes, GiveTheFirstLinksMoreSlotsAndAllTheSameChunks) {
  constexpr int kRanks = 1024;
  detail::PipeShapes shapes = shapesForGpus();
  const PipeShape first = shapes.take(PipeKind::Message, kRanks, true);
  uint64_t bytes = 2 * first.bytes();
  for (int link = 1; link < kRanks; ++link) {
    const PipeShape shape = shapes.take(PipeKind::Message, kRanks, true);
    EXPECT_EQ(std::tie(shape.slotBytes, shape.stripeBytes, shape.stripes),
              std::tie(first.slotBytes, first.stripeBytes, first.stripes));
    EXPECT_TRUE(link > 64 || shape.bytes() >= 2 * kBandwidthDelayProduct) << link;
    bytes += 2 * shape.bytes();
  }
  EXPECT_LE(bytes, 384U << 20U);
}

}  // namespace
}  // namespace weft::test
