#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/deadline.hpp"
#include "base/file.hpp"

namespace weft::detail {

/// The JSON array that all ranks of a job write their events to.
///
/// A writer locks it only to add blank pages before the closing bracket, and then overwrites those at its own pace. So
/// it is valid whenever a process dies, and hosts that cache it never share a page. Each process also keeps a shared
/// lock, which tells the next that the job is still running.
class TraceFile {
 public:
  /// An event lies within one, since a kill can cut a write only between them.
  static constexpr uint64_t kPageBytes = 4096;

  /// This process's opening of `path`, which lasts until it exits. Throws `SysError`.
  static std::shared_ptr<TraceFile> open(const std::string& path);
  /// Throws for a path that `open` would refuse, and changes nothing.
  static void checkPath(const std::string& path);

  explicit TraceFile(const std::string& path);

  /// Returns the offset of these blank pages. `waitLimit` limits the wait for the lock. Throws `SysError`.
  uint64_t addPages(uint64_t pages, Duration waitLimit);
  /// Throws `SysError`.
  void write(uint64_t offset, std::string_view bytes) const;
  int descriptor() const { return file_.get(); }

 private:
  void joinJob();
  uint64_t append(std::string pages);

  const File file_;
  std::mutex mutex_;  ///< The file's lock does not keep this process's threads apart.
  bool hasJoined_ = false;
};

}  // namespace weft::detail
