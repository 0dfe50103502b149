#include "base/background_write.hpp"

#include <poll.h>

#include <array>
#include <utility>
#include <weft/errors.hpp>

#include "base/deadline.hpp"
#include "base/per_process.hpp"
#include "base/thread.hpp"

namespace weft::detail {

namespace {

class WriteQueue {
 public:
  void add(int descriptor, Write write) {
    constexpr size_t kMaxQueued = 4096;
    constexpr std::chrono::milliseconds kCallersWait{20};
    std::unique_lock lock(mutex_);
    if (queued_.size() == kMaxQueued) {
      queued_.pop_front();  // The newest lines say how the job ended.
      ++dropped_;
    }
    queued_.push_back({descriptor, std::move(write)});
    start(lock);
    idle_.wait_until(lock, busySince_ + kCallersWait, [this] { return !isBusy_; });
  }

  void await(Clock::time_point end) {
    std::unique_lock lock(mutex_);
    start(lock);
    idle_.wait_until(lock, end, [this] { return !isBusy_; });
  }

 private:
  struct Entry {
    int descriptor;
    Write write;
  };

  static bool hasRoom(int descriptor) {
    pollfd asked{descriptor, POLLOUT, 0};
    return poll(&asked, 1, 0) == 1 && asked.revents == POLLOUT;
  }

  void start(std::unique_lock<std::mutex>& lock) {
    if (isBusy_ || queued_.empty()) return;
    isBusy_ = true;
    busySince_ = Clock::now();
    try {
      startThread("weft-log", [this] {
        std::unique_lock own(mutex_);
        drain(own, true);
      }).detach();
    } catch (const SysError&) {
      drain(lock, false);  // The line may be the one that says that no threads are left.
    }
  }

  void drain(std::unique_lock<std::mutex>& lock, bool mayBlock) {
    while (!queued_.empty() && (mayBlock || hasRoom(queued_.front().descriptor))) {
      const Write write = std::move(queued_.front().write);
      queued_.pop_front();
      const size_t dropped = std::exchange(dropped_, 0);
      lock.unlock();
      write(dropped);
      lock.lock();
    }
    isBusy_ = false;
    idle_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable idle_;
  std::deque<Entry> queued_;
  size_t dropped_ = 0;
  bool isBusy_ = false;
  Clock::time_point busySince_;
};

using WriteQueues = std::array<WriteQueue, static_cast<size_t>(Output::Trace) + 1>;

}  // namespace

void writeInBackground(Output output, int descriptor, Write write) {
  perProcess<WriteQueues>()[static_cast<size_t>(output)].add(descriptor, std::move(write));
}

void awaitBackgroundWrites(std::chrono::milliseconds limit) {
  const Clock::time_point end = Clock::now() + limit;
  for (WriteQueue& queue : perProcess<WriteQueues>()) queue.await(end);
}

}  // namespace weft::detail
