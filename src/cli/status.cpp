#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <weft/internal/status.hpp>

#include "cli/commands.hpp"
#include "cli/common/output.hpp"

namespace weft::cli {

namespace {

using detail::JobStatus;
using detail::RankStatus;
using detail::TeamStatus;

constexpr std::array kStates{"failed", "waiting", "running", "idle"};
constexpr std::array kPresences{"answered", "gone", "silent"};

struct Process {
  int parent = 0;
  bool isOwnUsers = false;
};

std::map<int, Process> listProcesses() {
  std::map<int, Process> processes;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    Process& process = processes[std::stoi(name)];
    std::ifstream file(entry.path() / "status");
    for (std::string line; std::getline(file, line);) {
      std::istringstream fields(line);
      std::string key;
      uid_t real = 0;
      uid_t effective = 0;
      fields >> key;
      if (key == "PPid:") fields >> process.parent;
      if (key == "Uid:" && fields >> real >> effective) process.isOwnUsers = effective == geteuid();
    }
  }
  return processes;
}

std::vector<int> chooseProcesses(int top) {
  const std::map<int, Process> processes = listProcesses();
  if (top != 0 && !processes.contains(top)) throw std::runtime_error(fmt::format("there is no process {}", top));
  std::vector<int> chosen;
  for (const auto& [id, process] : processes) {
    int ancestor = id;
    // The count ends a circle, which ids that were reused during the listing could make.
    for (size_t steps = 0; ancestor != top && processes.contains(ancestor) && steps < processes.size(); ++steps) {
      ancestor = processes.at(ancestor).parent;
    }
    if (process.isOwnUsers && (top == 0 || ancestor == top)) chosen.push_back(id);
  }
  if (chosen.empty())
    throw std::runtime_error(fmt::format("process {} belongs to another user, who alone can ask", top));
  return chosen;
}

std::string verdictOf(const JobStatus& job) {
  const bool isTold = !job.teams.empty() && job.teams.front().state <= TeamStatus::State::Waiting;
  if (!isTold && !job.silentProcesses.empty()) {
    return fmt::format("process {} does not answer, so it is stopped or frozen", job.silentProcesses.front());
  }
  const TeamStatus& team = job.teams.front();
  if (team.culprits.empty()) return team.verdict;
  const RankStatus& culprit = team.ranks[team.culprits.front()];
  return fmt::format("{} (in team {}; {} is process {} on {})", team.verdict, team.name,
                     team.nameOf(team.culprits.front()), culprit.process, culprit.host);
}

Json toJson(const RankStatus& status, size_t rank) {
  Json json{{"rank", rank}, {"presence", kPresences[static_cast<size_t>(status.presence)]}};
  json["job_rank"] = status.jobRank;
  json["host"] = status.host;
  json["process"] = status.process;
  if (status.presence != RankStatus::Presence::Answered) return json;
  json["fault"] = orNull(status.fault);
  json["collectives"] = status.collectives;
  json["waits"] = json["calls"] = Json::array();
  for (const RankStatus::Wait& wait : status.waits) {
    json["waits"].push_back({{"peer", wait.peer}, {"seconds", wait.seconds}, {"for", wait.awaited}});
  }
  for (const RankStatus::Call& call : status.calls) {
    json["calls"].push_back(
        {call.number != 0 ? Json{"number", call.number} : Json{"peer", call.peer}, {"call", call.text}});
  }
  return json;
}

void printJson(const JobStatus& job) {
  Json json{
      {"version", 1}, {"verdict", verdictOf(job)}, {"teams", Json::array()}, {"silent_processes", job.silentProcesses}};
  for (const TeamStatus& team : job.teams) {
    Json ranks = Json::array();
    for (const RankStatus& rank : team.ranks) ranks.push_back(toJson(rank, ranks.size()));
    json["teams"].push_back({{"name", team.name},
                             {"id", team.id},
                             {"device", team.onGpu ? "gpu" : "cpu"},
                             {"state", kStates[static_cast<size_t>(team.state)]},
                             {"verdict", team.verdict},
                             {"culprits", team.culprits},
                             {"ranks", ranks}});
  }
  writeOutput(toText(json, 2) + '\n');
}

std::string describe(const TeamStatus& team, const RankStatus::Call& call) {
  return call.number != 0 ? fmt::format("{}: {}", call.number, call.text)
                          : fmt::format("{} with {}", call.text, team.nameOf(call.peer));
}

void printRank(const TeamStatus& team, int rank) {
  const RankStatus& status = team.ranks[rank];
  fmt::print("  {}, process {} on {}: ", team.nameOf(rank), status.process, status.host);
  if (status.presence != RankStatus::Presence::Answered) {
    return fmt::print("{}\n", status.presence == RankStatus::Presence::Gone ? "has left or died" : "no answer");
  }
  fmt::print("{}\n", status.calls.empty() ? "no call yet" : "latest call " + describe(team, status.calls.back()));
  const bool isCulprit = std::ranges::count(team.culprits, rank) > 0;
  for (size_t left = status.calls.size(); isCulprit && left > 1; --left) {
    fmt::print("    before it {}\n", describe(team, status.calls[left - 2]));
  }
  if (!status.fault.empty() || status.waits.empty()) return;
  const RankStatus::Wait& wait = *std::ranges::max_element(
      status.waits, {}, [](const RankStatus::Wait& each) { return std::pair(!each.call.empty(), each.seconds); });
  fmt::print("    has waited {:.1f} s on {}, for {}\n", wait.seconds, team.nameOf(wait.peer), wait.awaited);
}

void printText(const JobStatus& job) {
  fmt::print("{}\n", verdictOf(job));
  for (const TeamStatus& team : job.teams) {
    fmt::print("\nteam {}, {} rank{} on the {}: {}\n", team.name, team.ranks.size(), team.ranks.size() > 1 ? "s" : "",
               team.onGpu ? "GPU" : "CPU", team.verdict);
    for (int rank = 0; rank < std::ssize(team.ranks); ++rank) printRank(team, rank);
  }
  if (!job.silentProcesses.empty()) fmt::print("\n");
  for (const int process : job.silentProcesses) fmt::print("process {} on this host does not answer\n", process);
}

}  // namespace

int status(int process, bool json) {
  const JobStatus job = detail::surveyProcesses(chooseProcesses(process));
  if (job.teams.empty() && job.silentProcesses.empty()) {
    throw std::runtime_error(process == 0 ? "no process of this user on this host has a team"
                                          : fmt::format("neither process {} nor one below it has a team", process));
  }
  if (json) {
    printJson(job);
  } else {
    printText(job);
  }
  return 0;
}

}  // namespace weft::cli
