#include "team/executor/replay_order.hpp"

#include <algorithm>

namespace weft::detail {

ReplayOrder::ReplayOrder(int device, bool ordersReplays)
    : device_(device), latest_(ordersReplays ? requireGpu().createEvent(device) : nullptr) {}

void ReplayOrder::startAfter(const uint64_t* word, uint64_t value) {
  if (latest_) latest_->recordAt(word, value);
}

void ReplayOrder::before(GpuStream stream, const Gpu::StreamInfo& info) {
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

void ReplayOrder::after(GpuStream stream, const Gpu::StreamInfo& info) {
  if (!info.capturing) {
    if (latest_) latest_->record(stream);
    return;
  }
  Capture& capture = *find(info.id);
  capture.chain->record(stream);
  capture.stream = stream;
  if (latest_) latest_->placeRecordNode(stream, capture.end);
}

ReplayOrder::Capture* ReplayOrder::find(uint64_t id) {
  const auto found = std::ranges::find(captures_, id, &Capture::id);
  return found != captures_.end() ? &*found : nullptr;
}

}  // namespace weft::detail
