#pragma once

#include "base/sweeper.hpp"
#include "bootstrap/inquiry.hpp"
#include "net/listener.hpp"

namespace weft::detail {

class Responder;

namespace ib {
class Site;
class Target;
}  // namespace ib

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
  // Requests. Those that name endpoints get a goodbye if this one has closed.
  Watch,      ///< An `EndpointPair`. The link then lasts as long as the endpoint here.
  Fetch,      ///< A share's id. Answered by a `Piece` for each of its files and `Done`, or by `Refused`.
  Stream,     ///< An `EndpointPair` and a lane. After `Done` the socket carries what stream/frames.hpp describes.
  Socket,     ///< The same, but the endpoint's owner takes the socket, for bytes of its own.
  Question,   ///< An `EndpointPair` and one of ib/questions.hpp. Answered by `Done` with the answer, or by `Refused`
              ///< with a `Fault`.
  Complaint,  ///< An `EndpointPair` and a `Complaint`. Answered by `Done`, or by `Refused` if this end is not
              ///< connected.
  Visit,      ///< A desk's name, and more for its owner, who takes the link over. A goodbye if it has closed.
  RollCall,   ///< Answered by `Present` at once.

  Piece,  ///< Its size, with the file attached.
  Done,
  Refused,
  Notice,  ///< To a watcher: a `Fault` of the endpoint's owner.
  Present,
};

/// Answers peers' set-up requests, on the service thread: hands them the files of shared memory, lets them watch an
/// endpoint's fate, and opens streams and queue pairs for their operations. All but the key is guarded by unguessable
/// ids.
class Service final : private Link::Owner {
 public:
  static constexpr size_t kMaxLanes = 8;
  /// How many sockets an endpoint may leave for another to take.
  static constexpr size_t kMaxSockets = 2 * kMaxLanes + 1;

  /// Is told why a request was refused, and whether that is because its stream has ended.
  using Refusals = std::function<void(const std::string& reason, bool hasEnded)>;

  /// All are called on the service thread.
  struct Hooks {
    std::function<void(const Complaint&)> complaints;
    Refusals refusals = {};
    /// The link over which the remote end watches this one has been lost.
    std::function<void(const LinkEnd&)> losses = {};
  };

  /// Ends when it is dropped, which must be before the service.
  using Subscription = std::shared_ptr<void>;

  static std::shared_ptr<Service> shared();
  static LinkOptions linkOptions(const Key& key);

  Service();
  ~Service() override;
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  const ServiceAddress& address() const { return address_; }
  /// Takes TCP links at an address of this host from now on, and returns that with its port.
  Address listenOn(const Address& interface);
  /// The thread that serves the stream with this number, of every connection. Unlike the service thread, it calls the
  /// GPU runtime.
  EventLoop& lane(size_t index);

  /// `site` is null for one without a NIC, and is used until it closes.
  Token openEndpoint(ib::Site* site);
  /// Afterwards no request that came for it is under way.
  void closeEndpoint(const Token& endpoint);
  /// Tells the remote endpoint's owner of a fault, now or when it comes to watch. A remote endpoint of zeros
  /// stands for all. Does not wait.
  void notify(const EndpointPair& pair, const Fault& fault);
  /// The socket that the remote endpoint has opened for a lane; empty if it has not yet.
  File takeSocket(const EndpointPair& pair, uint32_t lane);
  /// A remote endpoint of zeros stands for all, and gets only complaints.
  Subscription subscribe(const EndpointPair& pair, Hooks hooks);

  /// These two are for the service thread. `owner` gets each visitor's link, with what is left of its first frame.
  void openDesk(const Token& name, Link::Owner& owner) { desks_[name] = &owner; }
  void closeDesk(const Token& name) { desks_.erase(name); }

 private:
  struct Client {
    std::shared_ptr<Link> link;
    EndpointPair watching{};
  };

  struct Subscriber {
    Hooks hooks;
    bool watched;  ///< The remote end is watching, or has been.
  };

  struct OpenEndpoint {
    std::map<Token, Fault> notices;  ///< By the remote endpoint.
    std::optional<Fault> noticeToAll;
    std::vector<std::weak_ptr<Responder>> streams;
    Sweeper streamsSweeper;
    std::set<std::pair<Token, Link*>> watchers;  ///< With their remote endpoints.
    ib::Site* site = nullptr;
    std::map<const Link*, std::shared_ptr<ib::Target>> targets;
  };

  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;
  void forget(Link& link);
  void openStream(Link& link, const EndpointPair& pair, uint32_t index);
  void keepSocket(Link& link, const EndpointPair& pair, uint32_t index);
  void passOn(Link& link, const EndpointPair& pair, ByteView question);
  void showToDesk(Link& link, Reader& request);
  void takeComplaint(Link& link, const EndpointPair& pair, const Complaint& complaint);
  Refusals refusalsOf(const EndpointPair& pair);
  void noteRefusal(const EndpointPair& pair, const std::string& reason, bool hasEnded);
  std::vector<Link*> watchersOf(const EndpointPair& pair) const;
  std::vector<Subscriber*> subscribersOf(const EndpointPair& pair);
  void tell(const EndpointPair& pair, const Fault& fault);
  void tellAll(const Token& endpoint, const Fault& fault);

  const ServiceAddress address_{makeRandom<Token>(), makeRandom<Key>()};
  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();

  std::mutex lanesMutex_;
  /// One more answers questions, whose calls of verbs can take seconds.
  std::array<std::shared_ptr<EventLoop>, kMaxLanes + 1> lanes_;

  std::mutex socketsMutex_;
  std::map<std::tuple<Token, Token, uint32_t>, File> sockets_;

  // Only on the service thread.
  std::map<std::string, std::shared_ptr<Listener>> listeners_;
  std::unordered_map<Link*, Client> clients_;
  std::map<Token, OpenEndpoint> endpoints_;
  std::multimap<EndpointPair, Subscriber> subscribers_;
  std::map<Token, Link::Owner*> desks_;
};

}  // namespace weft::detail
