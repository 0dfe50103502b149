#pragma once

#include "transport/exit.hpp"
#include "transport/tcp/dial.hpp"
#include "transport/tcp/requester.hpp"

namespace weft::detail {

/// Asks the peer's process to do each operation. One stream carries them all in order, and a large
/// transfer is spread over several, between the operations before and after it.
class StreamCarrier final : public Carrier {
 public:
  /// How many streams a TCP connection may use, by the settings.
  static size_t tcpStreams();

  StreamCarrier(Peer& peer, const Address& address, size_t maxStreams);
  /// One stream on a wire that is open. It is up to the owner to finish at exit.
  StreamCarrier(Peer& peer, std::unique_ptr<Wire> wire);
  ~StreamCarrier() override;
  StreamCarrier(const StreamCarrier&) = delete;
  StreamCarrier& operator=(const StreamCarrier&) = delete;

  std::optional<Ticket> tryStart(const Operation& operation) override;
  void dispatch() override;
  Ticket latest() override { return latest_; }
  bool reached(Ticket ticket) override { return progress_.reached(ticket); }
  void stop() override;

 private:
  struct Stream {
    std::shared_ptr<Requester> requester;
    std::unique_ptr<Dial> dial;
  };

  void dialStream();
  std::span<const Stream> streams() const { return std::span(streams_).first(opened_); }

  Peer& peer_;
  const Address address_;
  const size_t maxStreams_;
  StreamProgress progress_;

  std::mutex mutex_;  ///< Keeps operations in one order on all streams.
  std::array<Stream, EndpointServer::kMaxStreams> streams_;
  std::atomic<size_t> opened_ = 0;  ///< Publishes that many of `streams_`.
  std::atomic<Ticket> latest_ = 0;  ///< Stored once its streams know of the operation.
  Ticket lastSpread_ = 0;
  std::optional<FinishAtExit> atExit_;
};

}  // namespace weft::detail
