#pragma once

#include <algorithm>
#include <deque>

#include "platform/gpu.hpp"

namespace weft::detail {

/// Orders the calls of a team that has been captured in a graph. They share its scratch, so they must not overlap, and
/// all ranks must run them in one order.
///
/// The host cannot see a replay. So each graph waits for an event before its first call and records it after its last,
/// and each direct call does the same.
class ReplayOrder {
 public:
  /// Unless it `ordersReplays`, it only chains the calls within each capture.
  ReplayOrder(int device, bool ordersReplays)
      : device_(device), latest_(ordersReplays ? requireGpu().createEvent(device) : nullptr) {}

  /// Replays come after the direct calls so far, which are over when `word` has reached `value`.
  void startAfter(const uint64_t* word, uint64_t value) {
    if (latest_) latest_->recordAt(word, value);
  }

  /// Around the kernels of one step.
  void before(GpuStream stream, const Gpu::StreamInfo& info) {
    constexpr size_t kMostOpenCaptures = 16;
    if (!info.capturing) {
      if (latest_) latest_->holdBack(stream);
    } else if (const Capture* capture = find(info.id)) {
      if (capture->stream != stream) capture->chain->holdBack(stream);
    } else {
      if (latest_) latest_->addWaitNode(stream);
      if (captures_.size() == kMostOpenCaptures) captures_.pop_back();
      captures_.push_front({info.id, stream, requireGpu().createEvent(device_), {}});
    }
  }

  void after(GpuStream stream, const Gpu::StreamInfo& info) {
    if (!info.capturing) {
      if (latest_) latest_->record(stream);
      return;
    }
    Capture& capture = *find(info.id);
    capture.chain->record(stream);
    capture.stream = stream;
    if (latest_) latest_->placeRecordNode(stream, capture.end);
  }

  /// Whether the calls and replays that it has ordered are over. Any thread may ask.
  bool isIdle() const { return !latest_ || latest_->isDone(); }

 private:
  struct Capture {
    uint64_t id;
    GpuStream stream;  ///< Of its latest call.
    std::unique_ptr<GpuEvent> chain;
    GpuEvent::RecordNode end;
  };

  Capture* find(uint64_t id) {
    const auto found = std::ranges::find(captures_, id, &Capture::id);
    return found != captures_.end() ? &*found : nullptr;
  }

  const int device_;
  const std::unique_ptr<GpuEvent> latest_;
  std::deque<Capture> captures_;  ///< The latest few, since nothing tells when one has ended.
};

}  // namespace weft::detail
