#include "net/blocking_link.hpp"
#include "net/listener.hpp"
#include "support/memory.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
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
  explicit Echo(const LinkOptions& options) {
    loop_->call([&] { listener_ = detail::Listener::open(*loop_, address, options, *this); });
  }
  ~Echo() override {
    loop_->tearDown([this] {
      listener_->close();
      for (const auto& link : links_) link->drop();
    });
  }

  const Address address = Address::local(detail::makeRandom<detail::Token>());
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

TEST(Handshake, AProofServesOnlyItsOwnChallengeAndRole) {
  using Role = detail::Handshake::Role;
  const detail::Key key = detail::deriveKey("a");
  detail::Handshake client(Role::Client, key);
  detail::Handshake server(Role::Server, key);
  const Bytes answer = client.advance(server.opening()).value_or(Bytes());
  EXPECT_FALSE(detail::Handshake(Role::Server, key).advance(answer)) << "a replay was accepted";
  EXPECT_FALSE(detail::Handshake(client).advance(std::span(answer).last(sizeof key))) << "a reflection was accepted";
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
  EXPECT_FAILS(AddressText::parse("nosuch0:127.0.0.1:5000").resolve(), "interface", "nosuch0");
}

}  // namespace
}  // namespace weft::test
