// The two ends of a stream, each against a peer that the test plays on a raw socket.

#include <malloc.h>

#include <future>
#include <random>

#include "core/connection_state.hpp"
#include "support/memory.hpp"
#include "support/raw_socket.hpp"
#include "transport/tcp/requester.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using detail::File;
using detail::FrameRange;
using detail::inside;
using detail::Reply;
using detail::RequestHeader;
using detail::Verb;

constexpr size_t kMargin = 4096;
constexpr size_t kRegionBytes = 1 << 20;

/// Both ends of a TCP connection, and memory with margins that are not registered.
struct Loop {
  Loop() {
    const Endpoint first = context->createEndpoint({Transport::Ethernet, DeviceType::CPU});
    const Endpoint second = context->createEndpoint({Transport::Ethernet, DeviceType::CPU});
    client = context->connect(first, second);
    server = context->connect(second, first);
  }

  RawSocket dial(timeval limit = {60, 0}) const {
    std::promise<File> opened;
    const detail::Peer& peer = inside(client).peer;
    const detail::Dial dialling(peer, peer.tcpAddress(), detail::ServiceFrame::Stream, 0,
                                [&](File socket, const std::string&) { opened.set_value(std::move(socket)); });
    return RawSocket(opened.get_future().get(), limit);
  }

  Bytes request(Verb verb, const std::vector<FrameRange>& ranges, size_t bodyBytes = 0) const {
    detail::Writer frame;
    frame.put(RequestHeader{verb, {}, static_cast<uint32_t>(ranges.size()), inside(memory).region(), 1, 0});
    return frame.putRaw(bytesOf(ranges)).putRaw(Bytes(bodyBytes, 7)).take();
  }

  static testing::AssertionResult comesToFail(const Connection& end, const std::vector<std::string>& words) {
    detail::Deadline(60s).poll([&] { return inside(end).peer.domain().hasFault(); });
    return failsWith([&] { end.check(); }, words);
  }

  std::shared_ptr<Context> context = Context::create();
  Bytes bytes = Bytes(kRegionBytes + 2 * kMargin);
  RegisteredMemory memory = context->registerMemory(&bytes[kMargin], kRegionBytes, Transport::Ethernet);
  Connection client;
  Connection server;
};

TEST(Responder, ClosesTheStreamWithAFaultOnABadFrameAndChangesNothing) {
  using Make = std::function<Bytes(const Loop&)>;
  const auto frame = [](Verb verb, const std::vector<FrameRange>& ranges) -> Make {
    return [=](const Loop& loop) { return loop.request(verb, ranges, 64); };
  };
  const auto damaged = [](size_t at, const Bytes& part) -> Make {
    return [=](const Loop& loop) { return patched(loop.request(Verb::Write, {{0, 8}}, 8), at, part); };
  };
  const std::vector<std::pair<Make, std::string>> cases{
      {damaged(offsetof(RequestHeader, region), Bytes(16, 1)), "key is unknown"},
      {damaged(offsetof(RequestHeader, ranges), Bytes(4, -1)), "4294967295 ranges"},
      {damaged(offsetof(RequestHeader, verb), Bytes(1, 9)), "type, 9, is unknown"},
      {damaged(offsetof(RequestHeader, form), Bytes(2, 5)), "kind of atomic is unknown"},
      {frame(Verb::Write, {}), "0 ranges"},
      {frame(Verb::Write, {{0, 8}, {kRegionBytes - 7, 8}}), "8 bytes at offset 1048569 goes outside"},
      {frame(Verb::Write, {{UINT64_MAX - 3, 8}}), "goes outside"},
      {frame(Verb::Read, {{kRegionBytes, 1}}), "goes outside"},
      {frame(Verb::Write, {{8, UINT64_MAX - 3}}), "range of 18446744073709551612 bytes"},
      {frame(Verb::Write, {{0, 400'000}, {0, 400'000}}), "a frame carries from 1 to 524288"},
      {frame(Verb::Store, {{4, 8}}), "no aligned word"},
      {frame(Verb::FetchAdd, {{kRegionBytes - 1, 1}}), "no aligned word"},
      {frame(Verb::CompareSwap, {{0, 8}, {8, 8}}), "2 ranges"},
      {[](const Loop& loop) { return slice(loop.request(Verb::Write, {{0, 8}}), 0, 45); }, "cut short"},
  };
  runAlone([&] {
    capMemoryAndTime();
    const Loop bystander;
    for (const auto& [make, words] : cases) {
      const Loop loop;
      const RawSocket socket = loop.dial();
      socket.send(make(loop));
      socket.hangUp();
      EXPECT_TRUE(socket.isClosed());
      EXPECT_TRUE(Loop::comesToFail(loop.server, {"refused a request of the peer at", words}));
      EXPECT_TRUE(Loop::comesToFail(loop.client, {words}));
      EXPECT_TRUE(sameBytes(loop.bytes, Bytes(loop.bytes.size()))) << words;
    }
    EXPECT_EQ(bystander.client.fetchAdd(bystander.memory, 0, 1).get(), 0U);
  });
}

TEST(Responder, ACutBodyIsAFaultThatStaysInItsRange) {
  runAlone([] {
    const Loop loop;
    const RawSocket socket = loop.dial();
    socket.send(loop.request(Verb::Write, {{kRegionBytes - 100'000, 100'000}}, 99'999));
    socket.hangUp();
    EXPECT_TRUE(Loop::comesToFail(loop.server, {"cut short"}));
    EXPECT_TRUE(
        sameBytes(loop.bytes, patched(Bytes(loop.bytes.size()), kMargin + kRegionBytes - 100'000, Bytes(99'999, 7))));
  });
}

TEST(Responder, RandomDamageNeverLeavesTheRegion) {
  runAlone([] {
    std::mt19937 random(1);
    const Loop loop;
    for (int round = 0; round < 300; ++round) {
      const auto verb = static_cast<Verb>(random() % 5);
      Bytes frame = loop.request(verb, {{random() % 2 * (kRegionBytes - 8), 8}}, 2 * kMargin);
      frame[random() % 2 == 0 ? random() % 8 : sizeof(RequestHeader) + random() % 16] ^=
          static_cast<char>(1U << random() % 8);
      const RawSocket socket = loop.dial();
      socket.send(frame);
      socket.send(Bytes(sizeof(RequestHeader), -1));
      socket.hangUp();
      ASSERT_TRUE(socket.isClosed());
    }
    EXPECT_TRUE(sameBytes(slice(loop.bytes, 0, kMargin), Bytes(kMargin)));
    EXPECT_TRUE(sameBytes(slice(loop.bytes, kMargin + kRegionBytes, kMargin), Bytes(kMargin)));
  });
}

TEST(Responder, StopsWhenTheMemoryIsTakenBackInMidFrame) {
  runAlone([] {
    Loop loop;
    const RawSocket socket = loop.dial();
    socket.send(loop.request(Verb::Store, {{0, 8}}));
    const Bytes frame = loop.request(Verb::Write, {{8, 1000}}, 1000);
    socket.send(slice(frame, 0, frame.size() - 1000));
    EXPECT_EQ(socket.receive<Reply>().requests, 1U);
    loop.memory = {};
    socket.send(Bytes(1000, 7));
    EXPECT_TRUE(Loop::comesToFail(loop.server, {"no longer registered"}));
    EXPECT_TRUE(sameBytes(slice(loop.bytes, kMargin + 8, 1000), Bytes(1000)));
  });
}

TEST(Responder, StopsReadingFromAPeerThatDoesNotRead) {
  runAlone([] {
    const Loop loop;
    const RawSocket socket = loop.dial({0, 300'000});
    const Bytes frame = loop.request(Verb::Read, std::vector<FrameRange>(1000, {0, 500}));
    const size_t before = mallinfo2().uordblks;
    int sent = 0;
    while (sent < 100'000 && socket.send(frame)) ++sent;
    EXPECT_LT(sent, 100'000);
    EXPECT_LE(mallinfo2().uordblks, before + (4 << 20));
    EXPECT_EQ(loop.client.fetchAdd(loop.memory, 0, 1).get(), 0U);
  });
}

/// A requester whose socket ends at the test.
struct Asking : Loop {
  Asking() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
    requester->attach(detail::wireOver(File(ends[0])), "");
    socket.emplace(File(ends[1]));
  }
  ~Asking() { requester->close(); }
  Asking(const Asking&) = delete;
  Asking& operator=(const Asking&) = delete;

  void submit(Verb verb, const std::vector<Segment>& segments) {
    uint64_t total = 0;
    for (const Segment& segment : segments) total += segment.size;
    requester->submit(++tickets, detail::Job({verb, &inside(memory), &inside(memory), segments}, 0, total));
    requester->dispatch();
  }
  /// The bytes that the next request asks for.
  uint64_t takeRequest() const {
    uint64_t asked = 0;
    for (uint32_t count = socket->receive<RequestHeader>().ranges; count > 0; --count)
      asked += socket->receive<FrameRange>().bytes;
    return asked;
  }

  detail::Peer& peer = inside(client).peer;
  detail::StreamProgress progress;
  std::shared_ptr<detail::Requester> requester =
      std::make_shared<detail::Requester>(peer.server().streamThread(0), peer, progress, 0);
  std::optional<RawSocket> socket;
  detail::Ticket tickets = 0;
};

TEST(Requester, AsksForFifteenThousandSegmentsBeforeAnyReply) {
  runAlone([] {
    Asking asking;
    std::vector<Segment> segments(15'000);
    for (uint64_t index = 0; index < 15'000; ++index) segments[index] = {index * 64, index * 7919 % 15'000 * 64, 32};
    asking.submit(Verb::Read, segments);
    std::vector<uint64_t> frames;
    for (uint64_t asked = 0; asked < 15'000 * 32; asked += frames.back()) frames.push_back(asking.takeRequest());
    EXPECT_EQ(frames.size(), 15U);
    for (size_t index = 0; index < frames.size(); ++index) {
      EXPECT_FALSE(asking.progress.reached(1));
      asking.socket->send(detail::Writer()
                              .put(Reply{Reply::Type::Data, index + 1, frames[index]})
                              .putRaw(Bytes(frames[index], 3))
                              .take());
    }
    ASSERT_TRUE(detail::Deadline(60s).poll([&] { return asking.progress.reached(1); }));
    EXPECT_EQ(std::ranges::count(asking.bytes, 3), 15'000 * 32);
  });
}

TEST(Requester, TakesNoReplyThatDoesNotFit) {
  runAlone([] {
    for (const Reply reply : {Reply{Reply::Type::Data, 1, 101}, Reply{Reply::Type::Done, 1, 0},
                              Reply{Reply::Type::Data, 2, 100}, Reply{Reply::Type::Value, 0, 0}}) {
      Asking asking;
      asking.submit(Verb::Read, {{kRegionBytes - 100, 0, 100}});
      EXPECT_EQ(asking.takeRequest(), 100U);
      asking.socket->send(detail::Writer().put(reply).putRaw(Bytes(200, 3)).take());
      EXPECT_TRUE(Loop::comesToFail(asking.client, {"reply does not fit"}));
      EXPECT_FALSE(asking.progress.reached(1));
      EXPECT_TRUE(sameBytes(asking.bytes, Bytes(asking.bytes.size())));
    }
  });
}

TEST(Requester, HasRoomForOnlySoMuchThatAPeerDoesNotRead) {
  runAlone([] {
    Asking asking;
    const size_t before = mallinfo2().uordblks;
    while (asking.requester->hasRoom() && asking.tickets < 100'000) asking.submit(Verb::Write, {{0, 0, kRegionBytes}});
    EXPECT_EQ(asking.tickets, 1024U);
    EXPECT_LE(mallinfo2().uordblks, before + (1 << 20));
    asking.socket.reset();
    EXPECT_TRUE(Loop::comesToFail(asking.client, {"closed its stream"}));
  });
}

}  // namespace
}  // namespace weft::test
