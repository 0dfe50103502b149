#include "transport/tcp/stream_carrier.hpp"

#include <sched.h>

#include "base/settings.hpp"

namespace weft::detail {

size_t StreamCarrier::tcpStreams() {
  if (const std::optional<int> given = settings::kTcpStreams.integerIn(1, EndpointServer::kMaxStreams)) return *given;
  // Each stream keeps a core busy at both ends, so more of them only help where cores are free.
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  return std::clamp(cores / 4, 1, 4);
}

StreamCarrier::StreamCarrier(Peer& peer, std::unique_ptr<Wire> wire) : peer_(peer), maxStreams_(1) {
  streams_[0].requester = std::make_shared<Requester>(peer.server().streamThread(0), peer, progress_, 0);
  streams_[0].requester->attach(std::move(wire), "");
  opened_ = 1;
}

StreamCarrier::~StreamCarrier() {
  atExit_.reset();
  for (Stream& stream : std::span(streams_).first(opened_)) {
    stream.dial.reset();
    stream.requester->close();
  }
}

void StreamCarrier::dialStream() {
  const size_t number = opened_;
  // The thread of this number answers the peers' streams, so another sends, and both directions move at once.
  EventLoop& thread = peer_.server().streamThread((number + 1) % maxStreams_);
  const auto requester = std::make_shared<Requester>(thread, peer_, progress_, number);
  const auto attach = [requester](File socket, const std::string& failure) {
    requester->attach(wireOver(std::move(socket)), failure);
  };
  streams_[number] = {requester, std::make_unique<Dial>(peer_, address_, ServiceFrame::Stream, number, attach)};
  opened_ = number + 1;
  if (number == 0) atExit_.emplace(*this, peer_.domain());
}

std::optional<Ticket> StreamCarrier::tryStart(const Operation& operation) {
  const std::scoped_lock lock(mutex_);
  if (opened_ == 0) dialStream();
  // Every operation has a job on the first stream, so the others never have more.
  if (!streams_[0].requester->hasRoom()) return std::nullopt;
  constexpr uint64_t kWorthAStream = 2 << 20;
  const uint64_t bytes = operation.bytes();
  const size_t count = operation.waysToSpread(kWorthAStream, maxStreams_);
  while (opened_ < count) dialStream();

  const Ticket ticket = latest_ + 1;
  const uint64_t share = divideUp<uint64_t>(bytes, count);
  for (size_t index = 0; index < count; ++index) {
    Job job(operation, index * share, std::min(share, bytes - index * share));
    job.after = index > 0 ? ticket - 1 : lastSpread_;
    streams_[index].requester->submit(ticket, std::move(job));
  }
  if (count > 1) lastSpread_ = ticket;
  latest_ = ticket;
  return ticket;
}

void StreamCarrier::dispatch() {
  for (const Stream& stream : streams()) stream.requester->dispatch();
}

void StreamCarrier::stop() {
  for (const Stream& stream : streams()) stream.requester->stop();
}

}  // namespace weft::detail
