#pragma once

// What `weft status` asks of running jobs. Nothing here is for other programs; they can read the command's JSON.

#include <cstdint>
#include <string>
#include <vector>
#include <weft/export.hpp>

namespace weft::detail {

struct RankStatus {
  enum class Presence { Answered, Gone, Silent };

  struct Call {
    uint64_t number;  ///< Among the team's collectives, from 1; 0 for a send or a receive.
    int peer;         ///< Only for those two.
    std::string text;
  };

  struct Wait {
    int peer;
    double seconds;
    std::string awaited;
    std::string call;  ///< Empty if the wait does not know it.
  };

  Presence presence = Presence::Silent;
  int jobRank = -1;  ///< The number that it goes by.
  std::string host{};
  int process = 0;
  std::string fault{};
  /// How many the host has started. It does not see a graph's replays.
  uint64_t collectives = 0;
  bool isInCall = false;
  /// It started a call while it was watched.
  bool isMoving = false;
  std::vector<Call> calls{};  ///< The latest, oldest first.
  std::vector<Wait> waits{};
};

struct TeamStatus {
  /// The most telling first.
  enum class State { Failed, Waiting, Running, Idle };

  std::string id;
  std::string name;
  bool onGpu = false;
  std::vector<RankStatus> ranks;
  State state = State::Idle;
  std::string verdict;
  std::vector<int> culprits;  ///< The ranks that the others wait for.

  /// "rank 3", by its number in the job.
  std::string nameOf(int rank) const {
    const bool isKnown = rank >= 0 && static_cast<size_t>(rank) < ranks.size() && ranks[rank].jobRank >= 0;
    return "rank " + std::to_string(isKnown ? ranks[rank].jobRank : rank);
  }
};

struct JobStatus {
  std::vector<TeamStatus> teams;  ///< The one nearest to the cause first.
  /// Processes with a team that do not answer.
  std::vector<int> silentProcesses;
};

/// The teams that have a rank in one of these processes of this user. It takes a few seconds at most.
WEFT_API JobStatus surveyProcesses(const std::vector<int>& processes);

}  // namespace weft::detail
