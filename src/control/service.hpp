#pragma once

#include <map>

#include "net/listener.hpp"

namespace weft::detail {

/// How to reach a process's `Service` from its host.
struct ServiceAddress {
  Token name;
  Key key;
};

/// The ends of a connection, as a service sees them.
struct EndpointPair {
  Token own;
  Token remote;

  auto operator<=>(const EndpointPair&) const = default;
};

enum class ServiceFrame : uint16_t {
  // Requests for the `EndpointServer`. Those that name an endpoint get a goodbye if it has closed.
  Watch,            ///< An `EndpointPair`. The link then lasts as long as the endpoint here.
  Stream,           ///< An `EndpointPair` and a stream's number. After `Done` the socket carries that stream.
  Socket,           ///< The same, but the endpoint's owner takes the socket, for bytes of its own.
  SetupRequest,     ///< An `EndpointPair` and a transport's set-up request. Answered by `Done` with the answer, or by
                    ///< `Refused` with a `Fault`.
  TimeoutReport,    ///< An `EndpointPair` and a `TimeoutReport`. Answered by `Done`, or by `Refused` if this end is not
                    ///< connected.
  CrossTeamSearch,  ///< An `EndpointPair` and that search's request. Answered by `Done` with its answer.
  Ping,             ///< Answered by `Pong` at once.

  // Other requests.
  Fetch,      ///< A share's id. Answered by a `Piece` for each of its files and `Done`, or by `Refused`.
  ToHandler,  ///< A handler's id, and more for that handler. A goodbye if there is none.

  // Answers.
  Piece,  ///< Its size, with the file attached.
  Done,
  Refused,
  Notice,  ///< A `Fault` of this process.
  Pong,
  RecentFault,  ///< This process's key and a `Fault` of any of its teams, for `noteRecentFault`.
};

/// Where peers reach this process, on the service thread. It accepts links that prove its key, and gives each to the
/// handler that its first frame asks for. Handlers and shares are also guarded by their unguessable ids.
class Service final : private Link::Owner {
 public:
  /// The handler of all requests about endpoints.
  static constexpr Token kEndpointHandler{};

  static constexpr uint32_t kMaxPayloadBytes = 8 << 10;

  static std::shared_ptr<Service> shared();
  static LinkOptions linkOptions(const Key& key);

  Service();
  ~Service() override;

  const ServiceAddress& address() const { return address_; }
  /// Takes TCP links at an address of this host from now on, and returns that with its port.
  Address listenOn(const Address& interface);

  /// These two are for the service thread. `handler` becomes the owner of each link that names it, and gets what is
  /// left of the first frame. It replaces an earlier one with that id, which can then no longer remove it.
  void addHandler(const Token& id, Link::Owner& handler) { handlers_[id] = &handler; }
  void removeHandler(const Token& id, const Link::Owner& handler);

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& /*end*/) override { clients_.erase(&link); }
  void handOver(Link& link, const Token& id, Frame frame);

  const ServiceAddress address_{makeRandom<Token>(), makeRandom<Key>()};
  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();

  // Only on the service thread.
  std::map<std::string, std::shared_ptr<Listener>> listeners_;
  std::unordered_map<Link*, std::shared_ptr<Link>> clients_;
  std::map<Token, Link::Owner*> handlers_;
};

void sendNotice(Link& link, const Fault& fault);

}  // namespace weft::detail
