#pragma once

// The fuzzer's ends of links, on Unix sockets of this process.

#include "fuzz/parser.hpp"
#include "net/listener.hpp"
#include "support/raw_socket.hpp"

namespace weft::fuzz {

using detail::Address;
using detail::Key;
using detail::Link;

inline constexpr Key kKey{1};
inline constexpr detail::LinkOptions kOptions{kKey, std::chrono::seconds(30), 8 << 10};

/// The service thread, which stays for the whole run.
detail::EventLoop& serviceLoop();
/// Both ends of a new socket.
std::pair<detail::File, test::RawSocket> socketPair();

/// What a real link sends for this frame.
Bytes recordFrame(uint16_t type, const Bytes& payload);
template <class Type>
Bytes frameOf(Type type, Writer& payload) {
  return recordFrame(static_cast<uint16_t>(type), payload.take());
}
template <class Type>
Bytes frameOf(Type type) {
  return recordFrame(static_cast<uint16_t>(type), {});
}
/// The same for a heartbeat and then a goodbye.
Bytes recordFarewell();

/// A step of a script: one of three clients sends these bytes.
Bytes step(uint8_t client, const Bytes& bytes);
Bytes joined(const std::vector<Bytes>& parts);
/// The clients of a script prove the key, take their turns, and hang up.
void play(ByteView script, const Address& listener, const Key& key);

/// Answers a link's first frame with the given bytes, and hangs up.
class Impostor final : private Link::Owner {
 public:
  explicit Impostor(ByteView answer);
  ~Impostor() override;
  Impostor(const Impostor&) = delete;
  Impostor& operator=(const Impostor&) = delete;

  const Token name = detail::makeRandom<Token>();
  std::atomic<bool> hasAnswered = false;

 private:
  void onFrame(Link& link, detail::Frame frame) override;
  void onEnd(Link& /*link*/, const detail::LinkEnd& /*end*/) override {}

  ByteView answer_;
  std::shared_ptr<detail::Listener> listener_;
  std::optional<test::RawSocket> socket_;
};

}  // namespace weft::fuzz
