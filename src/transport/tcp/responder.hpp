#pragma once

#include "base/sweeper.hpp"
#include "net/event_loop.hpp"
#include "transport/endpoint_server.hpp"
#include "transport/tcp/frame_io.hpp"

namespace weft::detail {

/// The end of a stream that owns the memory. It checks each request against this process's regions, carries it out and
/// replies. It lives on its loop's thread.
class Responder final : public EventLoop::Watcher, public std::enable_shared_from_this<Responder> {
 public:
  static constexpr std::chrono::seconds kTimeToLeave{1};

  /// A refusal also closes the stream.
  Responder(EventLoop& loop, std::unique_ptr<Wire> wire, Refusals refusals)
      : loop_(loop), wire_(std::move(wire)), refusals_(std::move(refusals)) {}

  EventLoop& loop() const { return loop_; }
  void start();
  /// Takes no more requests. The stream closes once the peer knows what has been done, since this process may have
  /// acted on it already, or after `kTimeToLeave`.
  void close();
  /// The same from another thread, which waits for them.
  static void closeAll(const std::vector<std::shared_ptr<Responder>>& responders);

  void onReady(uint32_t events) override;
  void onExit() override { close(); }

 private:
  /// A request that has passed its checks.
  struct Request {
    RequestHeader header;
    std::shared_ptr<Region> region;  ///< Null for a late signal.
    Body body;
    bool started = false;
  };

  Flow work();
  Flow leave();
  Flow serve();
  Flow readRequest();
  Flow carryOut(Request& request);
  Flow changeWord(Request& request);
  bool isGpuSettled();
  void reply(Reply::Type type, uint64_t requests, uint64_t value = 0, Body body = {});
  Flow acknowledge();
  Flow sendReplies();
  Flow afterHangUp();
  void drop();

  EventLoop& loop_;
  std::unique_ptr<Wire> wire_;
  Refusals refusals_;
  FrameReader reader_;
  FrameWriter writer_;
  std::optional<Clock::time_point> cutAt_;
  std::optional<Deadline> leaving_;
  std::atomic<bool> closed_ = false;  ///< Only ends a wait.

  std::optional<Request> request_;
  uint64_t carriedOut_ = 0;  ///< Requests, of which the last ones may still be in `gpu_`.
  uint64_t complete_ = 0;
  uint64_t acknowledged_ = 0;

  std::shared_ptr<GpuQueue> gpu_;  ///< Set while it has work of this stream.
  Ticket lastTicket_ = 0;
  /// The requests that will be complete once `gpu_` reaches a ticket.
  std::optional<std::pair<uint64_t, Ticket>> milestone_;
  std::shared_ptr<uint64_t> atomicResult_;
};

/// Gives each of an endpoint's streams a `Responder`.
class Responders final : public StreamServer {
 public:
  Responders() = default;
  ~Responders() override;
  Responders(const Responders&) = delete;
  Responders& operator=(const Responders&) = delete;

  void accept(EventLoop& thread, File socket, Refusals refusals) override;

 private:
  std::vector<std::weak_ptr<Responder>> responders_;
  Sweeper sweeper_;
};

}  // namespace weft::detail
