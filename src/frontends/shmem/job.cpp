#include "frontends/shmem/job.hpp"

#include <unistd.h>

#include <charconv>
#include <cmath>

#include "base/log.hpp"
#include "base/thread.hpp"

namespace weft::shmem {

namespace {

/// A global exit travels as the reason of an abort, which reaches every PE whatever it is doing.
constexpr std::string_view kExitMark = " ended the job with status ";

[[noreturn]] void endProcess(int status) {
  detail::flushLog();
  if (ftrylockfile(stdout) == 0) static_cast<void>(std::fflush(stdout));  // However slow its reader is.
  // Flushing waits for each stream's lock, which a thread that waits for input holds.
  try {
    detail::startThread("weft-shmem", [status] {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      _exit(status);
    }).detach();
  } catch (const std::exception& error) {
    complain("ending", error.what());
    detail::flushLog();
  }
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::fflush(nullptr));
  _exit(status);  // Other threads may be anywhere, so no destructor is safe.
}

}  // namespace

void complain(std::string_view function, std::string_view problem) {
  detail::printError(std::string(function) + ": " + std::string(problem));
}

void die(std::string_view function, std::string_view problem) {
  static std::mutex first;
  first.lock();  // Never unlocked, so that the message is printed once.
  if (const size_t mark = problem.find(kExitMark); mark != std::string_view::npos) {
    int status = EXIT_FAILURE;
    std::from_chars(problem.data() + mark + kExitMark.size(), problem.data() + problem.size(), status);
    endProcess(status);
  }
  complain(function, problem);
  endProcess(EXIT_FAILURE);
}

void refuse(const std::string& problem) { throw Error(problem, ErrorCode::InvalidUsage); }

std::optional<size_t> sizeIn(const char* variable) {
  const char* given = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): only at the start
  if (given == nullptr || *given == '\0') return std::nullopt;
  const std::string_view value = given;
  double number = 0;
  const char* end = std::from_chars(value.begin(), value.end(), number).ptr;
  // The specification ignores what follows the suffix, as in "20kb".
  const size_t power = end == value.end() ? 0 : std::string_view("bkmgt").find(static_cast<char>(std::tolower(*end)));
  const double bytes =
      power != std::string_view::npos ? std::ceil(std::ldexp(number, 10 * static_cast<int>(power))) : 0;
  if (!(bytes >= 1 && bytes < 0x1p62)) {
    refuse(std::string(variable) + " is \"" + given + "\", but must be a size such as 512M or 1.5G");
  }
  return static_cast<size_t>(bytes);
}

std::string nameOfActiveSet(int start, int logStride, int size) {
  return "the active set of " + std::to_string(size) + " PEs from " + std::to_string(start) + " with the stride 2^" +
         std::to_string(logStride);
}

std::vector<int> pesOfActiveSet(int start, int logStride, int size, int pes) {
  if (start < 0 || size < 1 || logStride < 0 || logStride > 30 || start + (int64_t{size - 1} << logStride) >= pes) {
    refuse(nameOfActiveSet(start, logStride, size) + " is out of range for " + std::to_string(pes) + " PEs");
  }
  std::vector<int> members(size);
  for (int index = 0; index < size; ++index) members[index] = start + (index << logStride);
  return members;
}

Job::Job(Team team, size_t heapBytes, const HeapOptions& options, std::span<char> globals)
    : team_(std::move(team)),
      heap_(detail::makeHeapWithGlobals(team_, heapBytes, options, globals)),
      handle_(heap_.deviceHandle()) {
  watcher_ = detail::startThread("weft-shmem", [this] {
    std::unique_lock lock(mutex_);
    // A call that has met the fault gets the time to report it first, since it can name its function.
    while (!finished_.wait_for(lock, std::chrono::milliseconds(50), [this] { return isFinished_; }))
      check("the job failed", std::chrono::milliseconds(200));
  });
}

Job::~Job() { stopWatching(); }

void Job::stopWatching() {
  if (!watcher_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    isFinished_ = true;
  }
  finished_.notify_all();
  watcher_.join();
}

void Job::check(const char* function, std::chrono::milliseconds delay) const {
  try {
    team_.check();
  } catch (const std::exception& error) {
    // The fault has ended their waits. A process that is killed in mid-kernel can harm others on its GPU.
    if (team_.device().type == DeviceType::GPU) delay += std::chrono::milliseconds(200);
    std::this_thread::sleep_for(delay);
    die(function, error.what());
  }
}

void Job::dieOfFault(const char* function) const {
  // Another thread may still be recording the fault.
  for (int tries = 0; tries < 1000; ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(1))) check(function);
  die(function, "the job has failed");
}

void Job::endOthers(std::string_view how, int status) {
  stopWatching();
  team_.fail("PE " + std::to_string(team_.rank()) + std::string(how) + std::to_string(status));
}

void Job::noteFailingExit(int status) { endOthers(" exited with status ", status); }

void Job::exitAll(int status) {
  endOthers(kExitMark, status);
  std::exit(status);  // NOLINT(concurrency-mt-unsafe): as the specification asks
}

void Job::finish(const char* function) {
  orDie(function, [&] {
    heap_.barrier();
    team_.check();
  });
  stopWatching();
}

}  // namespace weft::shmem
