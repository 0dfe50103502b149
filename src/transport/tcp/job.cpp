#include "transport/tcp/job.hpp"

namespace weft::detail {

Job::Job(const Operation& operation, uint64_t skipped, uint64_t bytes)
    : header_{operation.verb, operation.form, 0, operation.remote->region(), operation.value, operation.expected},
      result_(operation.result),
      isSignal_(operation.isSignal) {
  constexpr uint64_t kLightBytes = 64 << 10;
  if (!isTransfer(verb())) {
    ranges_.push_back({operation.offset, nullptr, sizeof(uint64_t)});
    return;
  }
  if (operation.payload.empty()) {
    gpu_ = operation.local->gpuQueue();
  } else {
    const ByteView part = operation.payload.subspan(skipped, bytes);
    payload_.assign(part.begin(), part.end());
  }
  light_ = bytes <= kLightBytes && !(gpu_ && verb() == Verb::Write);

  operation.forEachPart(skipped, bytes, [&](uint64_t remoteOffset, uint64_t localOffset, uint64_t size) {
    ranges_.push_back({remoteOffset, operation.local->data() + localOffset, size});
  });
}

Job::Frame Job::takeFrame() {
  std::vector<FrameRange> taken;
  Body body(gpu_);
  uint64_t bytes = 0;
  while (hasMoreFrames() && bytes < kMaxFrameBytes && taken.size() < kMaxFrameRanges) {
    Range& range = ranges_[next_];
    const uint64_t part = std::min(range.bytes, kMaxFrameBytes - bytes);
    taken.push_back({range.remoteOffset, part});
    if (isTransfer(verb()) && payload_.empty()) body.append(range.local, part);
    bytes += part;
    if (part == range.bytes) {
      ++next_;
    } else {
      range = {range.remoteOffset + part, range.local + part, range.bytes - part};
    }
  }

  header_.ranges = taken.size();
  Writer head;
  head.put(header_).putRaw({reinterpret_cast<const char*>(taken.data()), taken.size() * sizeof(FrameRange)});
  if (!payload_.empty())
    head.putRaw(ByteView(payload_).subspan(std::exchange(payloadTaken_, payloadTaken_ + bytes), bytes));
  return {head.take(), std::move(body)};
}

}  // namespace weft::detail
