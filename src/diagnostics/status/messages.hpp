#pragma once

// What `weft status` and a rank say to each other. The command may be of another release than the job.

#include <weft/internal/status.hpp>

#include "base/rank_names.hpp"
#include "net/heartbeat_link.hpp"

namespace weft::detail {

enum class StatusFrame : uint16_t {
  List,    ///< Answered in kind, with a `TeamHeading` for each rank in the process.
  Survey,  ///< A team's id. Answered by a `Rank` for each of its ranks.
  Rank,    ///< A rank, its `ProcessIdentity`, its `Presence`, and its `Report` if it answered.
  Report,  ///< From one rank to another.
};

struct TeamHeading {
  std::array<uint8_t, 4> id;
  int32_t ranks;
  int32_t onGpu;
  std::array<char, kMaxTeamNameBytes + 1> name;  ///< It ends with a zero.
};

/// A rank that says nothing for this long counts as frozen or cut off.
inline constexpr std::chrono::seconds kStatusSilenceLimit{2};
inline constexpr uint32_t kMaxReportBytes = 256 << 10;
inline constexpr size_t kMaxReportedWaits = 64;
/// What a wait on the team's bootstrap is for.
inline constexpr std::string_view kSetUpWait = "its part in setting up a team or a first message";

/// Where a process with a team listens. Anyone on the host can dial it, so the link checks the user at both ends.
Address statusAddress(int process);
LinkOptions statusOptions();

Bytes serializeReport(const RankStatus& status);
RankStatus readReport(Reader& reader);

/// Gives each team its state, verdict and culprits, from its ranks' reports, and puts the teams in order.
void diagnoseTeams(std::vector<TeamStatus>& teams);

}  // namespace weft::detail
