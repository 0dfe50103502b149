#include "transport/ib/progress_thread.hpp"

#include <set>

#include "base/thread.hpp"

namespace weft::detail::ib {

class ProgressThread::Thread {
 public:
  Thread() : thread_(startThread("weft-nic", [this] { run(); })) {}
  ~Thread() {
    stopping_ = true;
    wake();
    thread_.join();
  }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  void add(ProgressThread& member) {
    const std::scoped_lock lock(membersMutex_);
    members_.insert(&member);
  }

  void remove(ProgressThread& member) {
    const std::scoped_lock lock(membersMutex_);
    members_.erase(&member);
  }

  void wake() {
    const std::scoped_lock lock(sleepMutex_);
    woken_ = true;
    wakeUp_.notify_one();
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{20};

  Flow runJobs(bool toAll) {
    Flow most = Flow::Asleep;
    const std::scoped_lock lock(membersMutex_);
    for (ProgressThread* member : members_) {
      if (!member->isDue_.exchange(false) && !toAll) continue;
      const Flow flow = member->job_();
      if (flow != Flow::Asleep) member->isDue_ = true;
      most = std::max(most, flow);
    }
    return most;
  }

  void run() {
    Backoff backoff(kPeriod, std::chrono::microseconds(300));
    for (Clock::time_point periodEnd; !stopping_;) {
      const bool isPeriodOver = Clock::now() >= periodEnd;
      if (isPeriodOver) periodEnd = Clock::now() + kPeriod;
      const Flow flow = runJobs(isPeriodOver);
      if (flow == Flow::Waiting) {
        backoff.rest();
        continue;
      }
      std::unique_lock lock(sleepMutex_);
      if (flow == Flow::Asleep) wakeUp_.wait_until(lock, periodEnd, [this] { return woken_; });
      woken_ = false;
      backoff.noteWork();
    }
  }

  std::mutex membersMutex_;
  std::set<ProgressThread*> members_;

  std::mutex sleepMutex_;  ///< Apart, because a job's owner wakes it while holding the lock that the job takes.
  std::condition_variable wakeUp_;
  bool woken_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

ProgressThread::ProgressThread(std::function<Flow()> job)
    : job_(std::move(job)),
      thread_(perProcess<SharedWhileUsed<Thread>>().get([] { return std::make_shared<Thread>(); })) {
  thread_->add(*this);
  thread_->wake();
}

ProgressThread::~ProgressThread() { thread_->remove(*this); }

void ProgressThread::wake() {
  if (!isDue_.exchange(true)) thread_->wake();
}

}  // namespace weft::detail::ib
