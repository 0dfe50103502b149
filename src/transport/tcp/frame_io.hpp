#pragma once

// Moves frames between a wire and memory, through staging slots where that is a GPU's.

#include <sys/uio.h>

#include <deque>

#include "base/serialization.hpp"
#include "memory/region.hpp"
#include "transport/tcp/staging.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::detail {

/// The memory that a frame's bytes come from or go to, and how far they have got.
class Body {
 public:
  Body() = default;
  /// Memory of the side that asks, which lasts as long as its operation. `gpu` is null for host memory.
  Body(std::shared_ptr<GpuQueue> gpu, GpuQueue::Means means) : gpu_(std::move(gpu)), means_(means) {}
  /// Memory of the side that replies, whose owner may take it back at any time.
  explicit Body(std::shared_ptr<Region> region)
      : gpu_(region->gpu()), means_(region->stagingMeans()), region_(std::move(region)) {}

  void append(char* start, size_t bytes);

  size_t bytesLeft() const { return bytesLeft_; }
  std::span<const iovec> rest() const { return std::span(pieces_).subspan(first_); }
  const std::shared_ptr<GpuQueue>& gpu() const { return gpu_; }
  GpuQueue::Means means() const { return means_; }
  bool isInRegion() const { return region_ != nullptr; }
  /// To be held while the memory is touched.
  std::shared_lock<std::shared_mutex> hold() const;

  void advance(size_t bytes);
  /// Copies the next bytes into host memory, and advances.
  void fill(ByteView bytes);
  /// The copies that take the next `bytes` to or from a stage, where they lie side by side.
  std::vector<Copy> copiesTo(char* stage, size_t bytes) const;
  std::vector<Copy> copiesFrom(char* stage, size_t bytes) const;

 private:
  std::shared_ptr<GpuQueue> gpu_;
  GpuQueue::Means means_ = GpuQueue::Means::Batch;
  std::shared_ptr<Region> region_;
  std::vector<iovec> pieces_;
  size_t first_ = 0;
  size_t bytesLeft_ = 0;
};

/// Takes frames from a wire: small ones through a buffer, many in one call, and large bodies straight to their place.
class FrameReader {
 public:
  /// `Moved` once `buffered()` has at least `bytes`, which is no more than a header and its ranges.
  Flow await(Wire& wire, size_t bytes);
  ByteView buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }
  void skip(size_t bytes) { begin_ += bytes; }

  /// Moves some more bytes into an unfinished `body`. For a GPU's, that only starts a copy, with `ticket`.
  Flow receive(Wire& wire, Body& body, Ticket& ticket);

 private:
  ByteView takeBuffered(size_t limit);
  Flow receiveStaged(Wire& wire, Body& body, Ticket& ticket);

  Bytes buffer_ = Bytes(32 << 10);
  size_t begin_ = 0;
  size_t end_ = 0;
};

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
