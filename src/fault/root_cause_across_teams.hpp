#pragma once

#include "fault/fault_domain.hpp"

namespace weft::detail {

/// A waiting thread may need this long to get a core or its turn on a GPU, and so to report its wait.
Duration timeToAnswer(const TimeoutReport& timeoutReport);

/// Goes on where a `RootCauseSearch` has ended, at a process that waits for nobody in that team. It follows the longest
/// wait of that process in any team, and so on from process to process. Those teams get no fault from it, since their
/// limits may be longer. This is one process's part, on the service thread.
class CrossTeamSearch {
 public:
  struct Request {
    TimeoutReport timeoutReport;
    std::vector<uint64_t> visited;  ///< The keys of the processes that it has passed.

    static Request read(Reader& reader);
  };

  /// Neither if the process waits for nobody.
  struct Answer {
    bool isCycle = false;
    std::optional<Fault> fault{};

    Bytes serialize() const;
  };

  /// Is called at most once, and may destroy the search.
  using Done = std::function<void(Answer)>;

  /// Searches from this process, or from the one at `start`.
  CrossTeamSearch(EventLoop& loop, Request request, Done done, const Route* start = nullptr);
  ~CrossTeamSearch() { loop_.cancel(timer_); }
  CrossTeamSearch(const CrossTeamSearch&) = delete;
  CrossTeamSearch& operator=(const CrossTeamSearch&) = delete;

 private:
  void review();
  void ask(const Route& route, Answer ifIdle, Answer ifSilent);
  void finish(Answer answer) { std::exchange(done_, {})(std::move(answer)); }

  EventLoop& loop_;
  Request request_;
  Done done_;
  const Deadline timeToAnswer_;
  std::optional<Query> query_;
  EventLoop::TimerId timer_;
};

/// Calls `announce` with the verdict on `rank`, which waits for nobody in its team, unless the result is dropped first.
/// `route` leads to that rank, and is null if it is this process.
std::shared_ptr<void> searchAcrossTeams(EventLoop& loop, const TimeoutReport& timeoutReport, const RankNames& names,
                                        int rank, std::function<void(const Fault&)> announce, const Route* route);

}  // namespace weft::detail
