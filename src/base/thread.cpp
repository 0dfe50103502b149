#include "base/thread.hpp"

#include <sys/resource.h>

#include <condition_variable>
#include <csignal>
#include <system_error>
#include <weft/errors.hpp>

#include "base/per_process.hpp"

namespace weft::detail {

namespace {

/// Names all limits that can stop a thread from starting, since Linux gives the same error for each.
std::string limitsOnThreads() {
  const auto shown = [](auto resource, rlim_t unit) {
    rlimit limit{};  // The front ends compile this file too, and cannot reach `softLimit`.
    getrlimit(resource, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur / unit);
  };
  return "ulimit -u, which is " + shown(RLIMIT_NPROC, 1) +
         ", the cgroup's pids.max, or for its stack ulimit -v, which is " + shown(RLIMIT_AS, 1024);
}

}  // namespace

std::thread startThread(const std::string& name, std::function<void()> run) {
  try {
    return std::thread([name, run = std::move(run)] {
      sigset_t others;
      sigfillset(&others);
      // A thread's own crash must still reach the program's handler, and the sanitizers'.
      for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&others, own);
      pthread_sigmask(SIG_BLOCK, &others, nullptr);
      pthread_setname_np(pthread_self(), name.c_str());
      run();
    });
  } catch (const std::system_error& error) {
    throw SysError("could not start the thread " + name + "; the limit is " + limitsOnThreads(), error.code().value());
  }
}

namespace {

struct Sleepers {
  std::mutex mutex;
  std::condition_variable alerted;
};

}  // namespace

void Backoff::alertAll() { perProcess<Sleepers>().alerted.notify_all(); }

/// Yielding to a thread that spins, as one in cudaStreamSynchronize does, gives up a whole time slice. A thread that
/// wakes from a sleep gets the core back at once, or an idle one.
void Backoff::yield() {
  using namespace std::chrono_literals;
  const Clock::time_point start = Clock::now();
  if (start < crowdedUntil_) return std::this_thread::sleep_for(10us);
  std::this_thread::yield();
  if (const Clock::time_point now = Clock::now(); now - start > 1ms) crowdedUntil_ = now + 5ms;
}

void Backoff::restAlertly() {
  if (Clock::now() - lastWork_ < alert_) return yield();
  auto& sleepers = perProcess<Sleepers>();
  std::unique_lock lock(sleepers.mutex);
  // A missed or spurious wake-up costs only time.
  // NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions)
  if (sleepers.alerted.wait_for(lock, nap_) == std::cv_status::no_timeout) noteWork();
}

}  // namespace weft::detail
