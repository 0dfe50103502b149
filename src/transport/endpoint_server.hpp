#pragma once

#include <set>

#include "fault/root_cause_across_teams.hpp"

namespace weft::detail {

/// Is told why a peer's request was refused, and whether that is because its stream has ended.
using Refusals = std::function<void(const std::string& reason, bool hasEnded)>;

/// Serves the streams that peers open to one endpoint. Once it is destroyed, none of their requests is under way.
class StreamServer {
 public:
  virtual ~StreamServer() = default;
  /// On the service thread. The stream is to run on `thread`.
  virtual void accept(EventLoop& thread, File socket, Refusals refusals) = 0;
};

/// Answers one peer's set-up requests for a transport, on a thread where that may take seconds.
class SetupServer {
 public:
  virtual ~SetupServer() = default;
  /// An exception refuses the request.
  virtual Bytes answer(ByteView request) = 0;
  /// Afterwards no request of the peer is under way. If it still listens, it first gets its replies.
  virtual void close(bool peerListens) = 0;
};

/// The passive side of this process's endpoints. It lets peers watch an endpoint for faults and for its end, and passes
/// their streams and set-up requests to that endpoint's transport.
class EndpointServer final : private Link::Owner {
 public:
  static constexpr size_t kMaxStreams = 8;
  /// How many sockets an endpoint may leave for another to take.
  static constexpr size_t kMaxSockets = 2 * kMaxStreams + 1;

  using MakeSetupServer = std::function<std::shared_ptr<SetupServer>(Refusals)>;

  /// All are called on the service thread.
  struct Hooks {
    std::function<void(const TimeoutReport&)> timeoutReports;
    Refusals refusals = {};
    /// The link over which the remote end watches this one has been lost.
    std::function<void(const LinkEnd&)> losses = {};
  };

  /// Ends when it is dropped, which must be before the server.
  using Subscription = std::shared_ptr<void>;

  static std::shared_ptr<EndpointServer> shared();

  EndpointServer();
  ~EndpointServer() override;
  EndpointServer(const EndpointServer&) = delete;
  EndpointServer& operator=(const EndpointServer&) = delete;

  Service& service() const { return *service_; }
  /// The thread that serves the stream with this number, of every connection. Unlike the service thread, it calls the
  /// GPU runtime.
  EventLoop& streamThread(size_t index);

  /// `makeSetupServer` is empty if the endpoint's transport needs no set-up.
  Token openEndpoint(std::unique_ptr<StreamServer> streams, MakeSetupServer makeSetupServer = {});
  /// Afterwards no request that came for it is under way.
  void closeEndpoint(const Token& endpoint);
  /// Tells the remote endpoint's owner of a fault, now or when it comes to watch. A remote endpoint of zeros
  /// stands for all. Does not wait.
  void notify(const EndpointPair& pair, const Fault& fault);
  /// The socket that the remote endpoint has opened under this number; empty if it has not yet.
  File takeSocket(const EndpointPair& pair, uint32_t index);
  /// A remote endpoint of zeros stands for all, and gets only time-out reports.
  Subscription subscribe(const EndpointPair& pair, Hooks hooks);

 private:
  struct Client {
    std::shared_ptr<Link> link;
    EndpointPair watching{};
    std::unique_ptr<CrossTeamSearch> search;
  };

  struct Subscriber {
    Hooks hooks;
    bool watched;  ///< The remote end is watching, or has been.
  };

  struct OpenEndpoint {
    std::map<Token, Fault> notices;  ///< By the remote endpoint.
    std::optional<Fault> noticeToAll;
    std::set<std::pair<Token, Link*>> watchers;  ///< With their remote endpoints.
    std::unique_ptr<StreamServer> streams;
    MakeSetupServer makeSetupServer;
    std::map<const Link*, std::shared_ptr<SetupServer>> setupServers;
  };

  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;
  void forget(Link& link);
  void openStream(Link& link, const EndpointPair& pair, uint32_t index);
  void keepSocket(Link& link, const EndpointPair& pair, uint32_t index);
  void answerSetup(Link& link, const EndpointPair& pair, ByteView setupRequest);
  void addWatcher(Link& link, const EndpointPair& pair);
  void takeTimeoutReport(Link& link, const EndpointPair& pair, const TimeoutReport& timeoutReport);
  Refusals refusalsOf(const EndpointPair& pair);
  void noteRefusal(const EndpointPair& pair, const std::string& reason, bool hasEnded);
  std::vector<Link*> watchersOf(const EndpointPair& pair) const;
  std::vector<Subscriber*> subscribersOf(const EndpointPair& pair);
  void tell(const EndpointPair& pair, const Fault& fault);
  void sendRecentFault(const Fault& fault);
  void tellAll(const Token& endpoint, const Fault& fault);

  const std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  const std::shared_ptr<Service> service_ = Service::shared();

  std::mutex threadsMutex_;
  /// One more answers set-up requests.
  std::array<std::shared_ptr<EventLoop>, kMaxStreams + 1> threads_;

  std::mutex socketsMutex_;
  std::map<std::tuple<Token, Token, uint32_t>, File> sockets_;

  // Only on the service thread.
  std::unordered_map<Link*, Client> clients_;
  std::map<Token, OpenEndpoint> endpoints_;
  std::multimap<EndpointPair, Subscriber> subscribers_;
};

}  // namespace weft::detail
