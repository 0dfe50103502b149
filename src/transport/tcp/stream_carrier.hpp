#pragma once

#include "transport/pipe_stripe.hpp"
#include "transport/tcp/requester.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::detail {

/// A handshake on a new socket to the peer's service: a Unix one within a host, and TCP between hosts.
std::unique_ptr<PipeHandshake> startSocketHandshake(Peer& peer, uint32_t number, bool dials, ByteView message);

/// Asks the peer's process to do each operation. One stream carries them all in order, and a large
/// transfer is spread over several, between the operations before and after it.
class StreamCarrier final : public Carrier {
 public:
  /// How many streams a TCP connection may use, by the settings.
  static size_t tcpStreams();

  /// Takes no socket or thread until `dialStream` or the first operation.
  StreamCarrier(Peer& peer, const Address& address, size_t maxStreams)
      : peer_(peer), address_(address), maxStreams_(maxStreams) {}
  /// One stream on a wire that is open. It is up to the owner to finish at exit.
  StreamCarrier(Peer& peer, std::unique_ptr<Wire> wire);
  ~StreamCarrier() override;
  StreamCarrier(const StreamCarrier&) = delete;
  StreamCarrier& operator=(const StreamCarrier&) = delete;

  /// Opens the next stream. Its owner may do so once, before other threads know the carrier.
  void dialStream();

  std::optional<Ticket> tryStart(const Operation& operation) override;
  void dispatch() override;
  Ticket latest() override { return latest_; }
  bool reached(Ticket ticket) override { return progress_.reached(ticket); }
  void stop() override;
  std::unique_ptr<PipeHandshake> startHandshake(uint32_t number, bool dials, ByteView message) override {
    return startSocketHandshake(peer_, number, dials, message);
  }

 private:
  struct Stream {
    std::shared_ptr<Requester> requester;
    std::unique_ptr<Dial> dial;
  };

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
