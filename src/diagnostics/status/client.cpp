// The client side of `weft status`, which collects the ranks' reports.

#include <list>

#include "bootstrap/rendezvous.hpp"
#include "diagnostics/status/messages.hpp"
#include "net/blocking_link.hpp"

namespace weft::detail {

namespace {

/// A link ends by itself when its peer is silent. This is for one that answers only pings.
constexpr Duration kLongestAnswer = 5 * kStatusSilenceLimit;

struct StatusRequest {
  explicit StatusRequest(int process) : process(process), link(statusAddress(process), statusOptions()) {}

  const int process;
  BlockingLink link;
};

void readRanks(BlockingLink& link, TeamStatus& team) {
  for (size_t left = team.ranks.size(); left > 0; --left) {
    const std::optional<Frame> frame = link.receive(Deadline(kLongestAnswer));
    if (!frame) return;
    Reader reader(frame->payload, "rank's status");
    const auto rank = reader.get<uint32_t>();
    reader.require(rank < team.ranks.size());
    const ProcessIdentity identity = ProcessIdentity::read(reader);
    RankStatus& status = team.ranks[rank];
    status.presence = reader.getEnum(RankStatus::Presence::Silent);
    if (status.presence == RankStatus::Presence::Answered) status = readReport(reader);
    status.jobRank = identity.jobRank;
    status.host = identity.host;
    status.process = identity.process;
  }
}

}  // namespace

JobStatus surveyProcesses(const std::vector<int>& processes) {
  std::list<StatusRequest> lists;
  for (const int process : processes) lists.emplace_back(process).link.send(StatusFrame::List);

  JobStatus job;
  std::vector<std::pair<int, TeamHeading>> headings;
  for (StatusRequest& request : lists) {
    const std::optional<Frame> list = request.link.receive(Deadline(kLongestAnswer));
    const std::optional<LinkEnd> end = request.link.end();
    if (!list && (!end || end->kind == LinkEnd::Kind::Lost)) job.silentProcesses.push_back(request.process);
    if (!list) continue;
    for (Reader reader(list->payload, "list of teams"); !reader.rest().empty();) {
      const auto heading = reader.get<TeamHeading>();
      reader.require(heading.ranks > 0 && heading.ranks <= kMaxBootstrapRanks);
      if (std::ranges::count(job.teams, toHex(heading.id), &TeamStatus::id) > 0) continue;
      job.teams.push_back({toHex(heading.id),
                           printable({heading.name.data(), strnlen(heading.name.data(), heading.name.size())}),
                           heading.onGpu != 0,
                           std::vector<RankStatus>(heading.ranks),
                           {},
                           {},
                           {}});
      headings.emplace_back(request.process, heading);
    }
  }

  // All at once, so that the teams are seen at one time.
  std::list<StatusRequest> surveys;
  for (const auto& [process, heading] : headings) {
    surveys.emplace_back(process).link.send(StatusFrame::Survey, Writer().put(heading.id).take());
  }
  auto survey = surveys.begin();
  for (TeamStatus& team : job.teams) readRanks((survey++)->link, team);
  // Such a team has ended meanwhile.
  std::erase_if(job.teams, [](const TeamStatus& team) {
    return std::ranges::count(team.ranks, RankStatus::Presence::Answered, &RankStatus::presence) == 0;
  });
  diagnoseTeams(job.teams);
  return job;
}

}  // namespace weft::detail
