// Whatever somebody without the key sends or changes, neither end takes it for a proof.

#include "fuzz/links.hpp"

namespace weft::fuzz {
namespace {

using detail::Handshake;

struct Exchange {
  Handshake server{Handshake::Role::Server, kKey};
  Handshake client{Handshake::Role::Client, kKey};

  /// Passes the three messages through `channel`, and returns how many were accepted.
  int run(const std::function<void(Bytes&)>& channel) {
    Bytes message = server.opening();
    int accepted = 0;
    for (Handshake* receiver : {&client, &server, &client}) {
      expect(message.size() == receiver->expectedBytes());
      channel(message);
      std::optional<Bytes> answer = receiver->advance(message);
      if (!answer) break;
      message = accepted == 0 ? joined({client.opening(), *answer}) : std::move(*answer);
      ++accepted;
    }
    return accepted;
  }
};

/// What each end sent in an earlier handshake, and then a frame.
std::vector<Bytes> replays() {
  std::vector<Bytes> messages;
  Exchange().run([&](const Bytes& message) { messages.push_back(message); });
  const Bytes frame = recordFrame(0, Bytes(8));
  return {joined({messages[1], frame}), joined({messages[0], messages[2], frame})};
}

struct Doorman final : Link::Owner {
  void onFrame(Link& /*link*/, detail::Frame /*frame*/) override { expect(false); }
  void onEnd(Link& /*link*/, const detail::LinkEnd& end) override {
    expect(!end.wasOpen);
    hasEnded = true;
  }

  bool hasEnded = false;
};

void meetStranger(ByteView input) {
  Handshake client(Handshake::Role::Client, kKey);
  Reader reader(input, "input");
  accepts([&] {
    while (client.advance(reader.getRaw(client.expectedBytes()))) expect(client.expectedBytes() > 0);
  });

  auto [near, far] = socketPair();
  far.send(input);
  far.hangUp();
  serviceLoop().call([&] {
    Doorman doorman;
    Link::accept(serviceLoop(), std::move(near), kOptions, doorman)->onReady(0);
    expect(doorman.hasEnded);
  });
}

std::vector<Bytes> untouched() {
  size_t bytes = 0;
  Exchange().run([&](const Bytes& message) { bytes += message.size(); });
  return {Bytes(bytes)};
}

/// The input says which bits of a true handshake are flipped on the way.
void tamper(ByteView flips) {
  Exchange exchange;
  size_t at = 0;
  std::vector<bool> isDamaged;
  const int accepted = exchange.run([&](Bytes& message) {
    const Bytes sent = message;
    for (char& byte : message) byte = static_cast<char>(byte ^ (at < flips.size() ? flips[at++] : 0));
    isDamaged.push_back(message != sent || (!isDamaged.empty() && isDamaged.back()));
  });
  expect((accepted == 3) == !isDamaged.back());
  expect(exchange.server.expectedBytes() > 0 || !isDamaged[1]);
}

}  // namespace

const Parser kStranger{replays, meetStranger};
const Parser kTampering{untouched, tamper};

}  // namespace weft::fuzz
