#pragma once

#include "transport/tcp/body.hpp"
#include "transport/tcp/frames.hpp"

namespace weft::detail {

/// One stream's part of an operation, which it sends as one frame after another.
class Job {
 public:
  struct Frame {
    Bytes head;
    Body body;  ///< What a write sends after the head, or where a read's reply goes.
  };

  /// Takes `bytes` of a transfer, from `skipped` bytes into it.
  Job(const Operation& operation, uint64_t skipped, uint64_t bytes);

  Verb verb() const { return header_.verb; }
  bool isSignal() const { return isSignal_; }
  const std::shared_ptr<uint64_t>& result() const { return result_; }
  /// Whether sending it takes so little that the thread that started it may as well do that.
  bool isLight() const { return light_; }
  bool hasMoreFrames() const { return next_ < ranges_.size(); }
  Frame takeFrame();

  /// It may begin once all operations up to this one are complete.
  Ticket after = 0;

 private:
  struct Range {
    uint64_t remoteOffset;
    char* local;
    uint64_t bytes;
  };

  RequestHeader header_;
  std::vector<Range> ranges_;
  size_t next_ = 0;
  std::shared_ptr<GpuQueue> gpu_;
  Bytes payload_;
  size_t payloadTaken_ = 0;
  std::shared_ptr<uint64_t> result_;
  bool isSignal_;
  bool light_ = true;
};

}  // namespace weft::detail
