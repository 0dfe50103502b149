#pragma once

#include <future>

#include "fault/fault_domain.hpp"
#include "net/blocking_link.hpp"
#include "transport/endpoint_server.hpp"

namespace weft::detail {

/// An endpoint, as its owner's `Service` knows it.
struct EndpointAddress {
  ServiceAddress service;
  Token id;
  Address tcp;  ///< Empty if it cannot be reached from other hosts.
};

/// A socket that closes early is seldom the root cause, so the report of that gets this long to arrive first.
inline constexpr std::chrono::milliseconds kRootCauseDelay{100};

/// The other end of a connection. Notices when it leaves or dies, and tells it of faults here.
class Peer {
 public:
  /// A failed request or a closed stream may be only the first sign of a death, since a dying process loses its
  /// registrations, queues and sockets one by one. So it is no fault before the peer has answered this.
  class Ping {
   public:
    /// The first call sends the ping. True once the peer has answered or gone. If it has died or stays silent, that
    /// becomes the domain's fault instead.
    bool isOver(Peer& peer);

   private:
    uint64_t number_ = 0;
  };

  /// Returns at once. `server` holds the endpoint `own`, and must outlive this object. `rank` may be -1.
  Peer(std::shared_ptr<FaultDomain> domain, Device device, std::string name, int rank, EndpointServer& server,
       const Token& own, const EndpointAddress& remote, bool sameHost);

  const std::string& name() const { return member_.name(); }
  FaultDomain& domain() const { return member_.domain(); }
  Watch watch() const { return member_.watch(); }
  const FaultDomain::Member& member() const { return member_; }
  /// False if it may only be unreachable.
  bool hasLeft() const { return hasLeft_; }
  /// Null unless it has left, or cannot be reached. Completes a sentence about it.
  const char* howGone() const { return isGone_ ? howGone_.c_str() : nullptr; }
  /// Sends a request to the peer's `SetupServer`. No answer comes from a peer that has gone.
  std::shared_future<Bytes> ask(ByteView setupRequest);
  /// The peer's process id, or 0 if it is gone or cannot be seen from here.
  pid_t process();

  /// This process's.
  EndpointServer& server() const { return server_; }
  /// The shortest way to the peer's service.
  const Address& serviceAddress() const { return serviceAddress_; }
  const Address& tcpAddress() const { return tcpAddress_; }
  const LinkOptions& linkOptions() const { return linkOptions_; }
  /// As the peer's service sees them.
  const EndpointPair& endpoints() const { return endpoints_; }

 private:
  bool takeFrame(const Frame& frame);
  void noteEnd(const LinkEnd& end);
  void blame(const std::string& reason, bool hasStreamEnded);
  void reportEndedStream();

  EndpointServer& server_;
  const EndpointPair endpoints_;
  const Address serviceAddress_;
  const Address tcpAddress_;
  const LinkOptions linkOptions_;
  FaultDomain::Member member_;
  std::atomic<bool> hasLeft_ = false;  ///< These two order nothing.
  std::atomic<pid_t> process_ = 0;
  std::string howGone_;
  std::atomic<bool> isGone_ = false;  ///< Publishes `howGone_` and `hasLeft_`.

  std::atomic<uint64_t> pingsSent_ = 0;  ///< These two order nothing.
  std::atomic<uint64_t> pingsAnswered_ = 0;
  std::optional<std::pair<Fault, Ping>> endedStream_;  ///< Only on the service thread.

  std::mutex requestsMutex_;
  std::deque<std::promise<Bytes>> unanswered_;
  BlockingLink link_;
  EndpointServer::Subscription subscription_;  ///< Its hooks use the link.
};

}  // namespace weft::detail
