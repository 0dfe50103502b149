#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "heap/with_globals.hpp"

namespace weft::shmem {

void complain(std::string_view function, std::string_view problem);
/// For a function that has no way to return an error: the same, and ends the process with a failing status.
[[noreturn]] void die(std::string_view function, std::string_view problem);
[[noreturn]] void refuse(const std::string& problem);

/// An exception ends the job.
template <class Work>
auto orDie(const char* function, Work work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    die(function, error.what());
  }
}

/// The variable's value in bytes, with a suffix k, m, g or t; nothing if it is unset.
std::optional<size_t> sizeIn(const char* variable);

std::string nameOfActiveSet(int start, int logStride, int size);
/// Its PEs, in rising order. Refuses one that does not lie among so many `pes`.
std::vector<int> pesOfActiveSet(int start, int logStride, int size, int pes);

/// A PE's life from its start to its end, in either interface. A fault ends the process, wherever it is.
class Job {
 public:
  static constexpr size_t kDefaultHeapBytes = size_t{1} << 30U;

  /// Collective among the processes that the launcher started.
  Job(Device device, size_t heapBytes, const HeapOptions& options, std::span<char> globals)
      : Job(Team::fromEnvironment({device}), heapBytes, options, globals) {}
  /// Collective in the team.
  Job(Team team, size_t heapBytes, const HeapOptions& options, std::span<char> globals);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  Team& team() { return team_; }
  SymmetricHeap& heap() { return heap_; }
  const SymmetricHeapDeviceHandle& handle() const { return handle_; }

  /// Ends the process, after `delay`, if there is a fault, or another PE has asked for it.
  void check(const char* function, std::chrono::milliseconds delay = {}) const;
  /// For a fault that this PE's own call has met.
  [[noreturn]] void dieOfFault(const char* function) const;
  /// What `work` returns; after misuse that has harmed nothing, a message and `failure`.
  template <class Result, class Work>
  Result attempt(const char* function, Result failure, Work work) const noexcept {
    try {
      return work();
    } catch (const std::exception& error) {
      check(function);
      complain(function, error.what());
      return failure;
    }
  }
  /// Ends the other PEs, and lets this one's exit run its course.
  void noteFailingExit(int status);
  [[noreturn]] void exitAll(int status);
  /// Collective.
  void finish(const char* function);

 private:
  void stopWatching();
  void endOthers(std::string_view how, int status);

  Team team_;
  SymmetricHeap heap_;
  const SymmetricHeapDeviceHandle handle_;

  std::mutex mutex_;
  std::condition_variable finished_;
  bool isFinished_ = false;
  std::thread watcher_;
};

}  // namespace weft::shmem
