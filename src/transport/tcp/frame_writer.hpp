#pragma once

#include <deque>

#include "transport/tcp/body.hpp"
#include "transport/tcp/staging.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::detail {

/// Hands frames to a wire, many in one call. A GPU copies the next bodies to the host while one is being sent.
class FrameWriter {
 public:
  void add(Bytes head, Body body = {});
  /// Makes one call of the wire, at most.
  Flow send(Wire& wire);
  void clear();

  size_t framesQueued() const { return frames_.size(); }
  size_t bodyBytesQueued() const { return bodyBytes_; }
  uint64_t framesSent() const { return framesSent_; }

 private:
  struct Outgoing {
    Bytes head;
    Body body;
    size_t headSent = 0;
    std::optional<StagingSlot> slot{};
    size_t slotSent = 0;

    bool needsStage() const { return body.gpu() && body.bytesLeft() > 0; }
  };

  bool stageAhead();
  std::shared_lock<std::shared_mutex> collectParts();
  void advance(size_t sent);
  Flow waitForRoom();

  std::deque<Outgoing> frames_;
  size_t bodyBytes_ = 0;
  uint64_t framesSent_ = 0;
  std::vector<iovec> parts_;
  std::optional<Clock::time_point> blockedSince_;
};

}  // namespace weft::detail
