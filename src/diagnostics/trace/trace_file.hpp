#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/deadline.hpp"
#include "base/file.hpp"
#include "diagnostics/status/messages.hpp"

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

/// One rank of one team in the trace. Each event is in the file when its method returns, so a kill loses none. If the
/// file takes no more, the track ends with a warning.
class Track {
 public:
  /// Null if `WEFT_TRACE` is unset, or the disk is full. Throws `SysError` if it names no file that can be written.
  static std::unique_ptr<Track> open(const TeamHeading& team, int rank, const RankNames& names, Duration timeout);

  Track(std::shared_ptr<TraceFile> file, const TeamHeading& team, int rank, const RankNames& names, Duration timeout);

  // `name` needs no escaping, and `arguments` are the members of a JSON object.
  void begin(std::string_view name, std::string_view arguments);
  void end();
  void mark(std::string_view name, std::string_view arguments);
  /// Once, from any thread. It never blocks, and has room of its own even on a full disk.
  void markFault(const Fault& fault) const;

 private:
  std::string event(char phase, std::string_view name, std::string_view arguments) const;
  void append(const std::string& event);

  const std::shared_ptr<TraceFile> file_;
  const Duration diskTimeout_;
  // Viewers group threads by process, so the team stands for a process, and the rank for a thread.
  const uint32_t process_;
  const int rank_;
  const uint64_t firstPage_;  ///< For the names, the fault and the reason for an early end.

  uint64_t next_ = 0;
  uint64_t end_ = 0;
  uint64_t pagesToAdd_ = 1;
  bool hasEnded_ = false;
};

}  // namespace weft::detail
