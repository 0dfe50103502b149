#include "net/event_loop.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <array>
#include <future>
#include <weft/handle.hpp>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/thread.hpp"

namespace weft::detail {

namespace {

thread_local const EventLoop* runningLoop = nullptr;

template <class Work>
void guarded(const Work& work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    log(LogLevel::Error, std::string("one of Weft's threads failed: ") + error.what());
  }
}

/// Links and shared memories each take a descriptor, and the usual soft limit of 1,024 is soon reached.
void raiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

void control(const File& poller, int operation, const File& file, uint32_t events) {
  epoll_event event{};
  event.events = events;
  event.data.fd = file.get();
  checkSystem(epoll_ctl(poller.get(), operation, file.get(), &event), "watch a socket");
}

struct Loops {
  std::mutex mutex;
  std::vector<std::weak_ptr<EventLoop>> started;
};

}  // namespace

[[gnu::destructor]] void sayGoodbyeAtExit() {
  auto& loops = perProcess<Loops>();
  std::vector<std::shared_ptr<EventLoop>> all;
  {
    const std::scoped_lock lock(loops.mutex);
    for (const std::weak_ptr<EventLoop>& each : loops.started) {
      if (std::shared_ptr<EventLoop> loop = each.lock()) all.push_back(std::move(loop));
    }
  }
  for (const std::shared_ptr<EventLoop>& loop : all) loop->tearDown([&] { loop->announceExit(); });
  // A goodbye may be queued behind a message that the peer has not yet read.
  const Deadline deadline(kTimeToExit);
  for (const std::shared_ptr<EventLoop>& loop : all) {
    deadline.poll([&] {
      bool done = true;
      loop->tearDown([&] { done = loop->watchesNothing(); });
      return done;
    });
  }
}

std::shared_ptr<EventLoop> EventLoop::shared() {
  return perProcess<SharedWhileUsed<EventLoop>>().get([] {
    raiseFileLimit();
    // Heartbeats are events too, and must not keep it awake.
    return start("weft-service", {.afterTask = kStayAwake, .afterEvent = Duration::zero()});
  });
}

std::shared_ptr<EventLoop> EventLoop::start(const std::string& name, Spin spin) {
  std::shared_ptr<EventLoop> loop(new EventLoop(name, spin), release);
  auto& loops = perProcess<Loops>();
  const std::scoped_lock lock(loops.mutex);
  std::erase_if(loops.started, [](const auto& each) { return each.expired(); });
  loops.started.push_back(loop);
  return loop;
}

EventLoop::EventLoop(const std::string& name, Spin spin)
    : process_(ownProcess()),
      spin_(spin),
      poller_(
          checkSystem(aboveStandardDescriptors([] { return epoll_create1(EPOLL_CLOEXEC); }), "create an epoll set")),
      wakeUp_(checkSystem(aboveStandardDescriptors([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }),
                          "create an eventfd")) {
  control(poller_, EPOLL_CTL_ADD, wakeUp_, EPOLLIN);
  thread_ = startThread(name, [this] { run(); });
}

void EventLoop::release(EventLoop* loop) {
  if (loop->process_ != ownProcess()) return;
  if (runningLoop == loop) {
    loop->stopping_ = loop->ownsItself_ = true;
    loop->thread_.detach();
    return;
  }
  loop->post([loop] { loop->stopping_ = true; });
  loop->thread_.join();
  delete loop;
}

void EventLoop::post(Task task) {
  const std::scoped_lock lock(mutex_);
  posted_.push_back(std::move(task));
  if (std::exchange(sleeping_, false)) eventfd_write(wakeUp_.get(), 1);
}

void EventLoop::call(const Task& task) {
  if (runningLoop == this) return task();
  if (process_ != ownProcess()) throwForked();
  // Kept out of the future, so that this thread frees it: ThreadSanitizer cannot see an exception's reference count.
  std::exception_ptr failure;
  const auto packaged = std::make_shared<std::packaged_task<void()>>([&] {
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
  });
  std::future<void> done = packaged->get_future();
  post([packaged] { (*packaged)(); });
  Deadline(kStayAwake).poll([&] { return done.wait_for(Duration::zero()) == std::future_status::ready; });
  done.get();
  if (failure) std::rethrow_exception(failure);
}

void EventLoop::tearDown(const Task& task) noexcept {
  if (process_ == ownProcess()) guarded([&] { call(task); });
}

void EventLoop::watch(const File& file, uint32_t events, std::shared_ptr<Watcher> watcher) {
  control(poller_, EPOLL_CTL_ADD, file, events);
  watchers_[file.get()] = std::move(watcher);
}

void EventLoop::rewatch(const File& file, uint32_t events) { control(poller_, EPOLL_CTL_MOD, file, events); }

void EventLoop::forget(const File& file) {
  if (const auto node = watchers_.extract(file.get())) epoll_ctl(poller_.get(), EPOLL_CTL_DEL, node.key(), nullptr);
}

void EventLoop::revisit(std::shared_ptr<Watcher> watcher, bool progressed) {
  revisits_.insert(std::move(watcher));
  worked_ = worked_ || progressed;
}

EventLoop::TimerId EventLoop::after(Duration delay, Task task) {
  const TimerId timer{Clock::now() + delay, ++timersMade_};
  timers_.emplace(timer, std::move(task));
  return timer;
}

void EventLoop::cancel(const TimerId& timer) { timers_.erase(timer); }

void EventLoop::announceExit() {
  const auto all = watchers_;
  for (const auto& [descriptor, watcher] : all) watcher->onExit();
}

void EventLoop::run() {
  runningLoop = this;
  std::array<epoll_event, 64> events{};
  while (!stopping_) {
    const int count = epoll_wait(poller_.get(), events.data(), events.size(), chooseWait());
    worked_ = false;  // Not `count > 0`: QEMU 7.2 loses the flags if that store faults, as it does after a fork.
    for (int i = 0; i < count; ++i) {
      worked_ = true;
      // An earlier handler may have closed this descriptor, or even reused it; watchers tolerate spurious events.
      if (const auto found = watchers_.find(events[i].data.fd); found != watchers_.end()) {
        const std::shared_ptr<Watcher> watcher = found->second;
        guarded([&] { watcher->onReady(events[i].events); });
      } else if (eventfd_t ignored = 0; events[i].data.fd == wakeUp_.get()) {
        eventfd_read(wakeUp_.get(), &ignored);
      }
    }
    runPosted();
    runRevisits();
    runTimers();
  }
  if (ownsItself_) delete this;
}

int EventLoop::chooseWait() {
  const Clock::time_point now = Clock::now();
  if (worked_) {
    backoff_.noteWork();
    awakeUntil_ = std::max(awakeUntil_, now + spin_.afterEvent);
  }
  if (!revisits_.empty() || now < awakeUntil_) {
    if (!worked_) backoff_.rest();
    return 0;
  }
  const std::scoped_lock lock(mutex_);
  sleeping_ = posted_.empty();
  return sleeping_ ? millisecondsToNextTimer() : 0;
}

void EventLoop::runRevisits() {
  for (const std::shared_ptr<Watcher>& watcher : std::exchange(revisits_, {})) guarded([&] { watcher->onReady(0); });
}

int EventLoop::millisecondsToNextTimer() const {
  if (timers_.empty()) return -1;
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(timers_.begin()->first.first - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(wait.count(), 0, 60'000));
}

void EventLoop::runTimers() {
  const Clock::time_point now = Clock::now();
  while (!timers_.empty() && timers_.begin()->first.first <= now) guarded(timers_.extract(timers_.begin()).mapped());
}

void EventLoop::runPosted() {
  std::vector<Task> tasks;
  {
    const std::scoped_lock lock(mutex_);
    sleeping_ = false;
    tasks.swap(posted_);
  }
  if (tasks.empty()) return;
  worked_ = true;
  awakeUntil_ = Clock::now() + spin_.afterTask;
  for (const Task& task : tasks) guarded(task);
}

}  // namespace weft::detail
