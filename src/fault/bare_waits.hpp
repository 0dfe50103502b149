#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <vector>
#include <weft/device/bare_wait.hpp>

#include "base/deadline.hpp"
#include "base/errors.hpp"

namespace weft::detail {

/// The host's side of the waits that have no handle. A process has one.
class BareWaits {
 public:
  BareWaits() = default;
  BareWaits(const BareWaits&) = delete;
  BareWaits& operator=(const BareWaits&) = delete;

  BareWaitStatus& statusOfCpu() { return cpuStatus_; }
  /// Gives the GPU's status to the program's files of kernels. The first time for each, it loads the file, which may
  /// wait for running kernels.
  void connectKernels(int gpu);

  /// `timeout` is zero if nobody would hear of a fault.
  void configure(Duration timeout, bool isStopped);
  /// Takes no lock.
  bool hasFault() const {
    for (const Entry* entry = newest_.load(); entry != nullptr; entry = entry->next) {
      if (loadRelaxed(&entry->status->givenUp) != 0) return true;
    }
    return false;
  }
  std::optional<Fault> fault(std::string_view ownName) const;
  void clearFault();

 private:
  struct Entry {
    BareWaitStatus* status;
    const Entry* next;
  };

  struct GpuEntry;

  GpuEntry& entryOf(int gpu);

  BareWaitStatus cpuStatus_{};
  const Entry cpu_{&cpuStatus_, nullptr};
  std::atomic<const Entry*> newest_ = &cpu_;  ///< Entries are never freed, since kernels keep their addresses.
  std::mutex mutex_;                          ///< Keeps a new entry from missing a `configure`.

  std::mutex connectingMutex_;  ///< Held while calling the GPU's runtime, so the service thread never takes it.
  std::map<int, GpuEntry*> byGpu_;
};

}  // namespace weft::detail
