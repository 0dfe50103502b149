#include "fault/root_cause_across_teams.hpp"

#include "base/per_process.hpp"
#include "bootstrap/own_identity.hpp"
#include "bootstrap/recent_faults.hpp"
#include "fault/open_domains.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

using namespace std::chrono_literals;

namespace {

constexpr size_t kMostVisited = 256;

/// A message may wait in the background of a process that is busy with something else, so collectives come first.
std::pair<bool, Duration> weightOf(const FaultDomain::Wait& wait) {
  return {wait.awaited == Awaited::Call, wait.duration};
}

}  // namespace

Duration timeToAnswer(const TimeoutReport& timeoutReport) {
  return std::clamp<Duration>(timeoutReport.limit / 2, 0ms, 250ms);
}

CrossTeamSearch::Request CrossTeamSearch::Request::read(Reader& reader) {
  Request request{TimeoutReport::read(reader), {}};
  while (!reader.rest().empty()) request.visited.push_back(reader.get<uint64_t>());
  return request;
}

Bytes CrossTeamSearch::Answer::serialize() const {
  Writer writer;
  writer.put<uint8_t>(isCycle ? 1 : 0);
  if (fault) writer.putFault(*fault);
  return writer.take();
}

CrossTeamSearch::CrossTeamSearch(EventLoop& loop, Request request, Done done, const Route* start)
    : loop_(loop),
      request_(std::move(request)),
      done_(std::move(done)),
      timeToAnswer_(timeToAnswer(request_.timeoutReport)) {
  request_.visited.push_back(processHash());
  if (start != nullptr) {
    ask(*start, {}, {});
  } else {
    for (FaultDomain* domain : perProcess<OpenDomains>().all()) domain->sampleWaits();
    // A GPU's wait reports at its next turn to ask the host, which may be 35 ms away.
    timer_ = loop_.after(timeToAnswer_.limit() / 4, [this] { review(); });
  }
}

void CrossTeamSearch::review() {
  if (!isOneRank() || request_.visited.size() > kMostVisited) return finish({});
  const TimeoutReport& report = request_.timeoutReport;
  std::optional<FaultDomain::Wait> longest;
  RankNames names;
  bool isCycle = false;
  for (FaultDomain* domain : perProcess<OpenDomains>().all()) {
    for (const FaultDomain::Wait& wait : domain->sampleWaits()) {
      // A process that has only just begun to wait is the one that was late.
      if (wait.duration < report.limit / 10 || (longest && weightOf(wait) <= weightOf(*longest))) continue;
      const uint64_t peer = domain->names().identityOf(wait.peer.rank).key;
      if (std::ranges::count(request_.visited, peer) > 0) {
        isCycle = true;
      } else if (peer != 0) {
        longest = wait;
        names = domain->names();
      }
    }
  }
  if (longest) {
    const auto blame = [&, rank = longest->peer.rank](std::string_view remark) {
      return Answer{.fault = attributeFault(names, report.blame(names, rank, remark), rank, report.limit)};
    };
    return ask(longest->peer, blame(""), blame(RootCauseSearch::kSilent));
  }
  if (timeToAnswer_.passed()) return finish({.isCycle = isCycle});
  timer_ = loop_.after(5ms, [this] { review(); });
}

void CrossTeamSearch::ask(const Route& route, Answer ifIdle, Answer ifSilent) {
  Writer writer;
  writer.put(route.endpoints).putRaw(request_.timeoutReport.serialize());
  for (const uint64_t key : request_.visited) writer.put(key);
  const auto done = [this, ifIdle = std::move(ifIdle), ifSilent = std::move(ifSilent)](const Frame* frame,
                                                                                       const LinkEnd* end) {
    if (frame == nullptr) return finish(end->kind == LinkEnd::Kind::Left || end->isRefused ? ifIdle : ifSilent);
    Reader reader(frame->payload, "answer of a search");
    Answer answer{.isCycle = reader.get<uint8_t>() != 0};
    if (!reader.rest().empty()) answer.fault = reader.getFault();
    finish(answer.isCycle || answer.fault ? answer : ifIdle);
  };
  query_.emplace(loop_, route.address, LinkOptions{route.key, 1s, Service::kMaxPayloadBytes},
                 ServiceFrame::CrossTeamSearch, writer.take(), done);
}

std::shared_ptr<void> searchAcrossTeams(EventLoop& loop, const TimeoutReport& timeoutReport, const RankNames& names,
                                        int rank, std::function<void(const Fault&)> announce, const Route* route) {
  if (!isOneRank() || (route == nullptr && perProcess<OpenDomains>().all().size() <= 1)) {
    announce(timeoutReport.blame(names, rank));
    return nullptr;
  }
  const auto done = [=, announce = std::move(announce)](CrossTeamSearch::Answer answer) {
    if (answer.fault) {
      answer.fault->culprit = rank;
      if (!names.team().empty())
        answer.fault->message += text(". The limit that ran out is that of team {}", names.team());
    }
    announce(
        answer.fault.value_or(timeoutReport.blame(names, rank, answer.isCycle ? RootCauseSearch::kUndecided : "")));
  };
  return std::make_shared<CrossTeamSearch>(loop, CrossTeamSearch::Request{timeoutReport, {}}, done, route);
}

}  // namespace weft::detail
