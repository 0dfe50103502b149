#pragma once

#include "transport/tcp/frame_io.hpp"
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
  GpuQueue::Means means_ = GpuQueue::Means::Batch;
  Bytes payload_;
  size_t payloadTaken_ = 0;
  std::shared_ptr<uint64_t> result_;
  bool isSignal_;
  bool light_ = true;
};

/// How far the streams of one connection have got.
struct StreamProgress {
  static constexpr Ticket kNone = UINT64_MAX;

  StreamProgress() {
    for (std::atomic<Ticket>& ticket : oldestUnfinished) ticket = kNone;
  }
  bool reached(Ticket ticket) const {
    return std::ranges::all_of(oldestUnfinished, [ticket](const auto& oldest) { return oldest.load() > ticket; });
  }

  /// Each store publishes the data and results of the operations before that ticket.
  std::array<std::atomic<Ticket>, EndpointServer::kMaxStreams> oldestUnfinished;
};

/// The end of a stream that sends requests. Its loop's thread does the work, except that the thread that starts light
/// jobs sends them itself, which saves a wake-up. It uses `peer` and `progress` until `stop`.
class Requester final : public EventLoop::Watcher, public std::enable_shared_from_this<Requester> {
 public:
  Requester(EventLoop& loop, Peer& peer, StreamProgress& progress, size_t number)
      : loop_(loop), peer_(peer), progress_(progress), oldestUnfinished_(progress.oldestUnfinished[number]) {}

  /// Takes the outcome of the dial. Jobs wait for it.
  void attach(std::shared_ptr<Wire> wire, const std::string& failure);
  bool hasRoom();
  void submit(Ticket ticket, Job job);
  void dispatch();
  /// Drops all jobs, and never finishes them.
  void stop();
  /// Also closes the wire.
  void close() noexcept;

  void onReady(uint32_t events) override;
  void onExit() override;

 private:
  /// A frame that is on its way, or whose reply is.
  struct Sent {
    Verb verb;
    bool isSignal;
    bool endsJob;
    Body target;
    std::shared_ptr<uint64_t> result;
    Ticket landing = 0;  ///< Of the GPU's copy into `target`.
  };

  void wakeLoop();
  template <class Step>
  Flow guarded(Step step);
  Flow work();
  void admit();
  Flow makeFrames();
  Flow receive();
  void takeReply(const Reply& reply);
  Flow retire();
  void finishJob();
  Flow afterEnd();
  void dropJobs();
  void dropWire();

  EventLoop& loop_;
  Peer& peer_;
  const StreamProgress& progress_;
  std::atomic<Ticket>& oldestUnfinished_;
  std::atomic<bool> woken_ =
      false;  ///< A task is posted to the loop and has not begun, so it will see what was submitted.

  std::mutex submitting_;  ///< Never held for long.
  std::vector<Job> submitted_;
  std::deque<Ticket> unfinished_;

  std::mutex working_;  ///< Guards the rest.
  std::shared_ptr<Wire> wire_;
  FrameReader reader_;
  FrameWriter writer_;
  std::deque<Job> jobs_;
  std::deque<Sent> sent_;
  uint64_t retired_ = 0;   ///< Frames before `sent_`.
  uint64_t answered_ = 0;  ///< Frames with a whole reply.
  bool inBody_ = false;    ///< The next frame's reply has begun.
  std::optional<std::pair<Clock::time_point, std::string>> end_;
  Peer::Ping ping_;
  bool stopped_ = false;
};

}  // namespace weft::detail
