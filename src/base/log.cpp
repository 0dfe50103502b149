#include "base/log.hpp"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <utility>
#include <weft/errors.hpp>
#include <weft/version.hpp>

#include "base/deadline.hpp"
#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/nccl_settings.hpp"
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

void flushLog() noexcept {
  const Clock::time_point end = Clock::now() + std::chrono::seconds(1);
  for (WriteQueue& queue : perProcess<WriteQueues>()) queue.await(end);
}

namespace {

struct Log {
  std::atomic<LogLevel> level = LogLevel::Warning;
  std::atomic<bool> toldVersion = false;
  std::mutex mutex;  ///< Never held during a system call.
  std::string path;
  std::shared_ptr<const File> file;  ///< Null for standard error.
};

std::shared_ptr<const File> openLogFile(const std::string& path) {
  if (path.empty()) return nullptr;
  std::error_code ignored;  // `open` reports it.
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  constexpr int kFlags = O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK;
  const ReservedStandardDescriptors reserved;
  int descriptor = open(path.c_str(), O_WRONLY | kFlags, 0666);
  if (descriptor < 0 && errno == ENXIO)
    descriptor = open(path.c_str(), O_RDWR | kFlags, 0666);  // A FIFO with no reader.
  if (descriptor < 0) settings::kLogFile.reject(text("a file that can be written ({})", describeErrno(errno)));
  return std::make_shared<const File>(descriptor);
}

std::string logLine(LogLevel level, const std::string& message) {
  constexpr std::array kNames{"debug", "info", "warning", "error"};
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  std::array<char, 32> time{};
  {
    const std::scoped_lock lock(forkSafeMutex<Log>());  // A child could inherit the lock of `localtime_r`.
    tm parts{};
    static_cast<void>(std::strftime(time.data(), time.size(), "%F %T", localtime_r(&now.tv_sec, &parts)));
  }
  return text("{}.{:03} weft[{}] {}: {}\n", time.data(), now.tv_nsec / 1'000'000, ownProcess(),
              kNames[static_cast<size_t>(level)], message);
}

/// Not through stdio, whose lock a blocked write would keep from the program.
void writeAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    if (const ssize_t written = write(descriptor, bytes.data(), bytes.size()); written > 0) {
      bytes.remove_prefix(written);
    } else if (written < 0 && (errno == EAGAIN || errno == EINTR)) {
      pollfd room{descriptor, POLLOUT, 0};
      poll(&room, 1, -1);
    } else {
      return;
    }
  }
}

void queueLine(std::shared_ptr<const File> file, std::string line) {
  const Output output = file ? Output::LogFile : Output::StandardError;
  const int descriptor = file ? file->get() : STDERR_FILENO;
  writeInBackground(output, descriptor, [descriptor, file = std::move(file), line = std::move(line)](size_t dropped) {
    if (dropped > 0) {
      writeAll(descriptor,
               logLine(LogLevel::Warning, text("{} lines were dropped while the log was blocked", dropped)));
    }
    writeAll(descriptor, line);
  });
}

void queueLogLine(LogLevel level, const std::string& message) {
  Log& state = perProcess<Log>();
  std::unique_lock lock(state.mutex);
  std::shared_ptr<const File> file = state.file;
  lock.unlock();
  queueLine(std::move(file), logLine(level, message));
}

/// The lowest priority runs last, after the exit handlers that may log.
[[gnu::destructor(101)]] void flushLogAtExit() { flushLog(); }

}  // namespace

void configureLog() {
  const auto level = static_cast<LogLevel>(settings::kLogLevel.choice());
  const std::string path = settings::kLogFile.string();
  Log& state = perProcess<Log>();
  state.level = level;
  if (std::unique_lock lock(state.mutex); path != state.path) {
    lock.unlock();
    std::shared_ptr<const File> file = openLogFile(path);
    lock.lock();
    state.path = path;
    state.file.swap(file);
    lock.unlock();
  }
  if (level != LogLevel::None && ncclAsksForVersion() && !state.toldVersion.exchange(true)) {
    queueLogLine(LogLevel::Info, text("Weft {}", version()));
  }
}

void log(LogLevel level, const std::string& message) noexcept {
  if (level >= perProcess<Log>().level) queueLogLine(level, message);
}

void printError(const std::string& message) noexcept { queueLine(nullptr, "weft: " + message + "\n"); }

}  // namespace weft::detail
