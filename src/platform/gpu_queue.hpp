#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "base/deadline.hpp"
#include "platform/cells.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

/// Names a piece of work in its queue. Tickets rise, and 0 stands for no work.
using Ticket = uint64_t;

/// The stream on which this process's connections use one GPU. They share it, because a process has few hardware
/// queues, under MPS two, and a stream that lands in that of a waiting kernel stalls. Any thread may call it.
class GpuQueue {
 public:
  /// What may speed up a long list of copies.
  enum class Means {
    Plain,
    Batch,   ///< Neither side is pageable or managed memory.
    Kernel,  ///< The GPU can reach both sides, and no kernel that fills the GPU waits for them.
  };

  /// Call it first on a user's thread: making a queue loads kernels, which waits for those that run.
  static std::shared_ptr<GpuQueue> of(int device);
  /// Waits for the work that the library has queued, which cannot be taken back and would crash the GPU without its
  /// memory. False, with a warning, if time runs out.
  static bool mayUnmap() noexcept;
  /// A sentence about a queue that has stalled for `duration`; empty if none has. Does not call the GPU runtime.
  static std::string describeStall(Duration duration);

  explicit GpuQueue(int device);
  ~GpuQueue();
  GpuQueue(const GpuQueue&) = delete;
  GpuQueue& operator=(const GpuQueue&) = delete;

  Device device() const { return {DeviceType::GPU, device_}; }

  /// Where targets overlap, the later copy wins.
  Ticket copy(std::span<const Copy> copies, Means means);
  /// A few bytes within this GPU.
  Ticket copyShort(const Copy& only);
  Ticket store(uint64_t* word, uint64_t value);
  /// `result` is in pinned memory, and is held until it has been written.
  Ticket update(const WordUpdate& update, const std::shared_ptr<uint64_t>& result);

  /// Whether all work up to `ticket` is done. Throws if the GPU has failed.
  bool reached(Ticket ticket);
  /// Throws if that takes longer than `WEFT_TIMEOUT`.
  void await(Ticket ticket);
  /// Waits for the work so far, for at most `limit`. False if it is still under way.
  bool finish(Duration limit) noexcept;
  bool finish() noexcept { return finish(timeout_); }

 private:
  template <class Call>
  void callDriver(Call call);
  template <class Call>
  Ticket issue(Call call);
  void noteStall(Clock::time_point since);
  bool hasStalled(Duration duration) const;

  const int device_;
  const Duration timeout_;
  const std::unique_ptr<CopyQueue> stream_;
  /// The GPU stores a ticket here behind its work, which is far cheaper to poll than the stream.
  const std::shared_ptr<uint64_t> done_;

  std::mutex mutex_;
  std::deque<std::pair<Ticket, std::shared_ptr<uint64_t>>> results_;
  Ticket marked_ = 0;
  Ticket lastDone_ = 0;
  Clock::time_point lastProgress_;
  Clock::time_point lastQuery_;
  // Written under the mutex, and also read without it.
  std::atomic<Ticket> issued_ = 0;
  std::atomic<Duration> stall_{};  ///< The longest recent one.
  std::atomic<Clock::time_point> stallEnd_{};
  std::atomic<Clock::time_point> inCallSince_{Clock::time_point::max()};
};

/// A stream for one short job. Queued work cannot be taken back, so what is left when it is dropped is remembered.
class SideQueue {
 public:
  /// `kept` lasts as long as the work does.
  explicit SideQueue(std::unique_ptr<CopyQueue> queue, std::shared_ptr<void> kept = nullptr);
  ~SideQueue();
  SideQueue(const SideQueue&) = delete;
  SideQueue& operator=(const SideQueue&) = delete;

  /// Waits for the work of dropped queues, each of which gets `WEFT_TIMEOUT` once. False if some is still under way.
  static bool finishDropped() noexcept;

  CopyQueue* operator->() const { return work_->queue.get(); }
  /// Waits until it is idle. Throws after `WEFT_TIMEOUT`.
  void drain();

 private:
  struct Work {
    bool isOver() const noexcept;

    std::shared_ptr<void> kept;
    std::unique_ptr<CopyQueue> queue;
    Duration limit;
    std::optional<Deadline> deadline;
  };
  struct Dropped;

  const std::shared_ptr<Work> work_;
};

/// Launches `gatherKernel` as often as the copies need.
void launchGather(Gpu& gpu, Gpu::Kernel kernel, int device, StreamObject* stream, std::span<const Copy> copies);

/// Lets the host read and write a few words of a GPU's memory while kernels run.
class Probe {
 public:
  explicit Probe(int device)
      : cell_(allocateHostCell({DeviceType::GPU, device})), queue_(requireGpu().createQueue(device), cell_) {}

  template <class T>
  T read(const T* from) {
    startReading(from);
    queue_.drain();
    return *static_cast<const T*>(cell_.get());
  }

  /// False if its copies are held up, as they can be behind a kernel that waits. One then stays under way.
  bool answersWithin(Duration limit, const uint64_t* word) {
    if (queue_->idle()) startReading(word);
    return Deadline(limit).poll([this] { return queue_->idle(); });
  }

  void write(uint64_t* word, uint64_t value) { queue_->store(word, value); }

 private:
  template <class T>
  void startReading(const T* from) {
    static_assert(sizeof(T) <= kCellBytes);
    queue_->copy(std::array{Copy{static_cast<char*>(cell_.get()), reinterpret_cast<const char*>(from), sizeof(T)}});
  }

  std::shared_ptr<void> cell_;
  SideQueue queue_;
};

}  // namespace weft::detail
