#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>

namespace weft::detail {

/// `getpid`, without the system call.
inline pid_t ownProcess() {
  static std::atomic<pid_t> id = [] {
    pthread_atfork(nullptr, nullptr, [] { id = getpid(); });
    return getpid();
  }();
  return id.load(std::memory_order_relaxed);
}

/// The one `T` of this process. A forked child gets a fresh one, since it has neither its parent's threads nor its
/// identity. It is never destroyed, so it can be used while the process exits.
template <class T>
T& perProcess() {
  struct Instance {
    pid_t owner;
    Instance* inherited;  // Keeps the parent's instance reachable for leak checkers.
    T value{};
  };
  static std::atomic<Instance*> current;  // The exchange publishes a constructed instance to the loads.
  const pid_t self = ownProcess();
  Instance* seen = current.load();
  while (seen == nullptr || seen->owner != self) {
    std::unique_ptr<Instance> fresh(new Instance{self, seen});
    if (current.compare_exchange_strong(seen, fresh.get())) return fresh.release()->value;
  }
  return seen->value;
}

/// Lists an object while it lives. An exiting process calls `T::atExit` with the list, and no object ends meanwhile.
/// Each `T` registers with `atexit` at its first object, so that the types that were used last come first.
template <class T>
class ExitListEntry {
 public:
  explicit ExitListEntry(T* object) : object_(object) {
    [[maybe_unused]] static const int kRegistered = std::atexit([] { withList(T::atExit); });
    withList([this](std::set<T*>& all) { all.insert(object_); });
  }
  ~ExitListEntry() {
    withList([this](std::set<T*>& all) { all.erase(object_); });
  }
  ExitListEntry(const ExitListEntry&) = delete;
  ExitListEntry& operator=(const ExitListEntry&) = delete;

 private:
  template <class Use>
  static void withList(Use use) {
    auto& [mutex, all] = perProcess<std::pair<std::mutex, std::set<T*>>>();
    const std::scoped_lock lock(mutex);
    use(all);
  }

  T* const object_;
};

/// A mutex for each `Tag`, which `fork` waits for, so that no child inherits it locked. Take no other lock under it.
template <class Tag>
std::mutex& forkSafeMutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

/// Hands out one shared `T` for as long as somebody holds it.
template <class T>
class SharedWhileUsed {
 public:
  template <class Make>
  std::shared_ptr<T> get(Make make) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<T> held = instance_.lock();
    if (!held) instance_ = held = make();
    return held;
  }

  std::shared_ptr<T> peek() {
    const std::scoped_lock lock(mutex_);
    return instance_.lock();
  }

 private:
  std::mutex mutex_;
  std::weak_ptr<T> instance_;
};

}  // namespace weft::detail
