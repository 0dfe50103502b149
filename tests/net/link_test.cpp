#include <list>

#include "net/blocking_link.hpp"
#include "net/listener.hpp"
#include "support/memory.hpp"
#include "support/postbox.hpp"
#include "support/raw_socket.hpp"

namespace weft::test {
namespace {

using namespace std::literals;
using detail::Address;
using detail::AddressText;
using detail::BlockingLink;
using detail::Deadline;
using detail::LinkEnd;
using detail::LinkOptions;

constexpr uint32_t kLimit = 1 << 20;

/// Sends every frame back.
class Echo final : public detail::Link::Owner {
 public:
  explicit Echo(const LinkOptions& options,
                const Address& wanted = Address::local(detail::makeRandom<detail::Token>())) {
    loop_->call([&] { listener_ = detail::Listener::open(*loop_, wanted, options, *this); });
    address = listener_->address();
  }
  ~Echo() override {
    loop_->tearDown([this] {
      listener_->close();
      for (const auto& link : links_) link->drop();
    });
  }

  Address address;
  std::atomic<int> frames = 0;

 private:
  void onFrame(detail::Link& link, detail::Frame frame) override {
    ++frames;
    links_.push_back(link.shared_from_this());
    link.send(frame.type, std::move(frame.payload));
  }
  void onEnd(detail::Link& /*link*/, const LinkEnd& /*end*/) override {}

  std::shared_ptr<detail::EventLoop> loop_ = detail::EventLoop::shared();
  std::shared_ptr<detail::Listener> listener_;
  std::vector<std::shared_ptr<detail::Link>> links_;
};

std::optional<Bytes> answerOf(BlockingLink& link) {
  std::optional<detail::Frame> frame = link.receive(Deadline(60s));
  return frame ? std::optional(std::move(frame->payload)) : std::nullopt;
}

bool endedAs(const BlockingLink& link, LinkEnd::Kind kind) {
  const std::optional<LinkEnd> end = link.end();
  return end && end->kind == kind;
}

TEST(Link, CarriesFramesInOrderUpToItsLimit) {
  runAlone([] {
    const LinkOptions options{detail::deriveKey("a"), 30s, kLimit};
    const Echo echo(options);
    BlockingLink link(echo.address, options);
    const std::vector<size_t> sizes{0, 1, kLimit, 4096, 4097, 0};
    for (const size_t size : sizes) link.send(7, noise(size, size));
    for (const size_t size : sizes) EXPECT_TRUE(answerOf(link) == noise(size, size)) << size;

    link.send(7, Bytes(kLimit + 1));
    EXPECT_FALSE(answerOf(link));
    EXPECT_TRUE(endedAs(link, LinkEnd::Kind::Lost));
    EXPECT_EQ(echo.frames, 6);
  });
}

TEST(Link, DeliversNothingWithoutTheKey) {
  runAlone([] {
    const Echo echo({detail::deriveKey("a"), 30s, kLimit});
    BlockingLink link(echo.address, {detail::deriveKey("b"), 30s, kLimit});
    link.send(7, Bytes(8));
    EXPECT_FALSE(answerOf(link));
    EXPECT_TRUE(endedAs(link, LinkEnd::Kind::Rejected));
    EXPECT_EQ(echo.frames, 0);
  });
}

LABELLED_TEST(Link, TellsAClosedPortFromAFirewallsRefusal, "no-qemu") {
  if (!succeedsAlone([] { return unshare(CLONE_NEWNET) == 0; }))
    GTEST_SKIP() << "skipped: it needs root, for a network";
  runAlone([] {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor): a fixed text
    ASSERT_EQ(std::system("PATH=$PATH:/usr/sbin; ip link set lo up && nft 'add table inet t; "
                          "add chain inet t c { type filter hook input priority 0; }; "
                          "add rule inet t c tcp dport 7001 reject'"),
              0);
    for (const std::string_view port : {"127.0.0.1:7000", "127.0.0.1:7001", "[::1]:7000", "[::1]:7001"}) {
      BlockingLink link(AddressText::parse(port).resolve().front(), {detail::deriveKey("a"), 30s, kLimit});
      EXPECT_FALSE(answerOf(link));
      EXPECT_TRUE(endedAs(link, LinkEnd::Kind::Unreachable));
      EXPECT_EQ(link.end().value_or(LinkEnd()).isRefused, port.ends_with("7000")) << port;
    }
  });
}

TEST(Link, TakesNoMemoryForAPayloadThatHasNotCome) {
  runAlone([] {
    const LinkOptions options{detail::deriveKey("a"), 30s, UINT32_MAX};
    const Echo echo(options);
    capMemoryAndTime();
    const RawSocket socket = RawSocket::dial(echo.address);
    ASSERT_TRUE(socket.prove(options.key));
    // More than the kernel takes unless the link goes on reading.
    EXPECT_TRUE(socket.send(detail::Writer().put<uint64_t>(UINT32_MAX).putRaw(Bytes(4 << 20)).take()));
  });
}

TEST(Link, ThatIsTurnedAwayByACrowdedListenerDialsAgain) {
  constexpr size_t kDescriptors = 256;
  const LinkOptions options{detail::deriveKey("a"), 120s, kLimit};
  for (const Address& wanted : {Address::loopback(), Address::local(detail::makeRandom<detail::Token>())}) {
    const Postbox<Address> bound;
    const Postbox<bool> finished;
    runProcesses(2, [&](int index) {
      if (index == 0) {
        capDescriptors(kDescriptors);
        const Echo echo(options, wanted);
        bound.put(echo.address);
        finished.await();
        return;
      }
      const Address address = bound.await();
      const std::shared_ptr<detail::EventLoop> loop = detail::EventLoop::shared();
      std::list<BlockingLink> links;
      loop->call([&] {
        while (links.size() < 3 * kDescriptors / 4) links.emplace_back(address, options).send(7, Bytes(1));
        // They connect, and then their thread is held up until a later client has lost its slot too.
        loop->after(0s, [&] {
          EXPECT_FALSE(RawSocket::dial(address).receive(1).empty());  // The kernel has let the silent ones in.
          std::vector<RawSocket> idle;
          while (idle.size() < kDescriptors / 2) idle.emplace_back(RawSocket::dial(address)).send(clientsOpening());
          EXPECT_TRUE(idle.front().isClosed());
        });
      });
      for (BlockingLink& link : links) EXPECT_TRUE(answerOf(link) == Bytes(1));
      finished.put(true);
    });
  }
}

TEST(Link, OfAnotherReleaseIsGreetedButNonsenseIsDroppedAtOnce) {
  const Echo echo({detail::deriveKey("a"), 120s, kLimit}, Address::loopback());
  Bytes opening = clientsOpening();
  ++opening[7];
  const RawSocket other = RawSocket::dial(echo.address);
  other.send(opening);
  EXPECT_EQ(other.receive(opening.size()).size(), opening.size());
  const RawSocket stranger = RawSocket::dial(echo.address);
  stranger.send(Bytes(1));
  EXPECT_TRUE(stranger.isClosed());
}

TEST(Link, ThatNeverSpeaksIsStillGreetedAndLetGoWhenTheListenerCloses) {
  const LinkOptions options{detail::deriveKey("a"), 120s, kLimit};
  const std::shared_ptr<detail::EventLoop> loop = detail::EventLoop::shared();  // Its end would close them too.
  std::optional<Echo> echo(std::in_place, options, Address::loopback());
  std::vector<RawSocket> silent;
  while (silent.size() < 100) silent.push_back(RawSocket::dial(echo->address));
  for (const RawSocket& each : silent) ASSERT_EQ(each.receive(1).size(), 1U);
  echo.reset();
  for (const RawSocket& each : silent) ASSERT_TRUE(each.isClosed());
}

TEST(Handshake, AProofServesOnlyItsOwnChallengeAndRole) {
  using Role = detail::Handshake::Role;
  const detail::Key key = detail::deriveKey("a");
  detail::Handshake client(Role::Client, key);
  detail::Handshake server(Role::Server, key);
  const Bytes proof = client.advance(server.opening()).value_or(Bytes());
  const Bytes answer = detail::Writer().putRaw(client.opening()).putRaw(proof).take();
  EXPECT_FALSE(detail::Handshake(Role::Server, key).advance(answer)) << "a replay was accepted";
  EXPECT_FALSE(detail::Handshake(client).advance(proof)) << "a reflection was accepted";
  EXPECT_TRUE(client.advance(server.advance(answer).value_or(Bytes())));
  EXPECT_EQ(client.expectedBytes() + server.expectedBytes(), 0U);
}

TEST(Address, IsReadInEachForm) {
  const auto parts = [](const char* given) {
    const AddressText parsed = AddressText::parse(given);
    return parsed.interface + "|" + parsed.host + "|" + std::to_string(parsed.port);
  };
  EXPECT_EQ(parts("lo:127.0.0.1:5000"), "lo|127.0.0.1|5000");
  EXPECT_EQ(parts(" localhost:5000 "), "|localhost|5000");
  EXPECT_EQ(parts("[::1]:5000"), "|::1|5000");
  EXPECT_EQ(parts("lo:[::1]:65535"), "lo|::1|65535");
  for (const char* wrong :
       {"", "localhost", "localhost:", ":5000", "a:0", "a:65536", "a:5x", "::1:5000", "[::1:5000"}) {
    EXPECT_FAILS(AddressText::parse(wrong), "address", "ip:port") << wrong;
  }
  EXPECT_FAILS(AddressText::parse("localhost\0.other:5000"sv), "control character");
  EXPECT_FAILS(AddressText::parse("nosuch0:127.0.0.1:5000").resolve(), "interface", "nosuch0");
}

TEST(Address, IsReadAtAnyAlignment) {
  detail::Writer writer;
  Address::loopback().write(writer.put('x'));
  const Bytes bytes = writer.take();
  detail::Reader reader(detail::ByteView(bytes).subspan(1), "address");
  EXPECT_EQ(Address::read(reader).toString(), "127.0.0.1:0");
}

}  // namespace
}  // namespace weft::test
