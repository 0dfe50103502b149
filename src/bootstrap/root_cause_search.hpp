#pragma once

#include "base/rank_names.hpp"
#include "net/event_loop.hpp"

namespace weft::detail {

inline const char* nameOfLimit(bool isSetting) { return isSetting ? "WEFT_TIMEOUT" : "the program's timeout"; }

/// A wait that has run out of time.
struct TimeoutReport {
  int32_t peer;    ///< The rank that it was for, by the number that it goes by.
  Duration limit;  ///< Ranks may have different ones.
  std::string detail;

  /// The fault that blames `rank`, which is the peer or a rank that holds it up. `remark` may be empty.
  Fault blame(const RankNames& names, int rank, std::string_view remark = "") const;
  Bytes serialize() const { return Writer().put(peer).put<int64_t>(limit.count()).putBytes(detail).take(); }
  static TimeoutReport read(Reader& reader) {
    return {reader.get<int32_t>(), Duration(reader.get<int64_t>()), printable(reader.getString())};
  }
};

/// Finds the rank behind a time-out, since the one that was waited for may be waiting too. Each rank that gets the
/// report passes it on to all that it waits for, and one that waits for nobody takes the blame. This is one rank's
/// part, on the service thread.
class RootCauseSearch {
 public:
  /// If no root cause is found by then, the rank that was waited for is blamed.
  static constexpr std::chrono::seconds kLimit{2};
  static constexpr std::string_view kUndecided = "It waits too, so the ranks may be waiting for each other";
  static constexpr std::string_view kSilent = "It does not answer, so it is frozen or cut off";

  class Rank {
   public:
    /// Called at most once: false if the peer has not even connected.
    using Receipt = std::function<void(bool)>;

    virtual ~Rank() = default;
    /// The peers that this rank has been waiting for at least that long.
    virtual std::vector<int> awaitedFor(Duration least) = 0;
    virtual void passOn(int peer, const TimeoutReport& timeoutReport, Receipt receipt) = 0;
    /// Blames `rank`, which waits for nobody here if `remark` is empty. It must not destroy the search.
    virtual void conclude(const TimeoutReport& timeoutReport, int rank, std::string_view remark) = 0;
  };

  /// This rank's waits get `timeToAnswer` to report. If none has by then, it waits for nobody.
  RootCauseSearch(EventLoop& loop, Rank& rank, int self, TimeoutReport timeoutReport, Duration timeToAnswer);
  ~RootCauseSearch() { loop_.cancel(timer_); }
  RootCauseSearch(const RootCauseSearch&) = delete;
  RootCauseSearch& operator=(const RootCauseSearch&) = delete;

  void ask(int peer);

 private:
  enum class Reply { Pending, Taken, NotConnected };

  struct Asked {
    Deadline deadline;
    std::shared_ptr<Reply> reply;
  };

  void review();

  EventLoop& loop_;
  Rank& rank_;
  const int self_;
  const TimeoutReport timeoutReport_;
  const Deadline timeToAnswer_;
  const Deadline end_{kLimit};
  std::map<int, Asked> asked_;
  EventLoop::TimerId timer_;
};

}  // namespace weft::detail
