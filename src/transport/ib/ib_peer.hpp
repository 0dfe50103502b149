#pragma once

#include "memory/memory.hpp"
#include "transport/ib/ib_endpoint.hpp"
#include "transport/ib/target.hpp"
#include "transport/peer.hpp"
#include "transport/tcp/frames.hpp"

namespace weft::detail::ib {

/// The answer to a request that may not have come yet.
template <class Answer>
class Pending {
 public:
  Pending() = default;
  explicit Pending(std::shared_future<Bytes> reply) : reply_(std::move(reply)) {}

  bool isAsked() const { return reply_.valid(); }
  /// Throws if the peer has refused.
  std::optional<Answer> tryGet() const {
    if (reply_.wait_for(Duration::zero()) != std::future_status::ready) return std::nullopt;
    return Reader(reply_.get(), "answer").get<Answer>();
  }

 private:
  std::shared_future<Bytes> reply_;
};

/// The two ends of a connection, as the one that sends sees them. Any thread may call it.
class IbPeer {
 public:
  /// Throws if the NICs cannot work together.
  IbPeer(Peer& peer, IbEndpoint& ibEndpoint, const RdmaAddress& remote);

  Peer& peer() const { return peer_; }
  IbEndpoint& ibEndpoint() const { return ibEndpoint_; }
  const std::vector<PortAddress>& theirRails() const { return theirRails_; }
  /// Never `Default`.
  Mode mode() const { return mode_; }
  /// The port that sends to each of the peer's, for as many as can be paired.
  const std::vector<Port>& ownRails() const { return ownRails_; }
  uint32_t maxMessage(size_t rail) const;

  template <class Asked>
  Pending<typename Asked::Answer> ask(const Asked& setupRequest) const {
    return Pending<typename Asked::Answer>(peer_.ask(Writer().put(Asked::kKind).put(setupRequest).take()));
  }
  /// For set-up on a user's thread. `attempt` gives an optional.
  template <class Attempt>
  auto await(Attempt attempt) const {
    decltype(attempt()) got;
    awaitTrue([&] { return (got = attempt()).has_value(); });
    return *got;
  }
  template <class Asked>
  auto askAndWait(const Asked& setupRequest) const {
    return await([pending = ask(setupRequest)] { return pending.tryGet(); });
  }

  /// Memory is registered with a NIC when it is first needed there, so a key may take a request to its owner.
  std::optional<MemoryKey> tryRemoteKey(const Memory& memory, size_t rail);
  std::optional<MemoryKey> trySinkKey();
  MemoryKey localKey(const Memory& memory, size_t rail) const;
  static MemoryKey localKey(const Memory& memory, const Port& port);

  /// For a failed request on one of this connection's own queues.
  void report(const Port& port, const Failure& failure);
  /// Makes a fault of the first such failure, unless the peer has died or left. `Waiting` until that is known.
  Flow raiseFailure();

 private:
  void awaitTrue(const std::function<bool()>& ready) const;

  Peer& peer_;
  IbEndpoint& ibEndpoint_;
  const std::vector<PortAddress> theirRails_;
  const Token theirSink_;
  const std::vector<Port> ownRails_;
  const Mode mode_;

  std::mutex mutex_;
  std::map<std::pair<Token, size_t>, Pending<MemoryKey>> askedKeys_;
  Pending<MemoryKey> sinkKey_;
  std::optional<Fault> failure_;
  Peer::Ping ping_;
};

/// At once, since the fault may come later, and be another.
void logFailure(const Failure& failure, const Port& port);
Fault faultOf(const Failure& failure, const FaultDomain& domain, const Port& port, const std::string& peerName);

}  // namespace weft::detail::ib
