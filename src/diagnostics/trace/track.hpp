#pragma once

#include "diagnostics/status/messages.hpp"
#include "diagnostics/trace/trace_file.hpp"

namespace weft::detail {

/// One rank of one team in the trace. Each event is in the file when its method returns, so a kill loses none. If the
/// file takes no more, the track ends with a warning.
class Track {
 public:
  /// Null if `WEFT_TRACE` is unset, or the disk is full. Throws `SysError` if it names no file that can be written.
  static std::unique_ptr<Track> open(const TeamHeading& team, int rank, Duration timeout);

  Track(std::shared_ptr<TraceFile> file, const TeamHeading& team, int rank, Duration timeout);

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
