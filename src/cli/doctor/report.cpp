#include "cli/doctor/report.hpp"

#include <fmt/format.h>

#include <weft/version.hpp>

namespace weft::cli::checkup {

void Record::addProblem(const std::string& topic, const std::string& what, const std::string& fix) {
  findings.push_back({{"level", "problem"}, {"topic", topic}, {"what", what}, {"fix", fix}});
}

void Record::addNote(const std::string& topic, const std::string& what, const std::string& fix) {
  findings.push_back({{"level", "note"}, {"topic", topic}, {"what", what}, {"fix", fix}});
}

std::string rangesOf(const std::set<int>& numbers) {
  std::string ranges;
  for (auto at = numbers.begin(); at != numbers.end();) {
    const int first = *at;
    int last = first;
    for (++at; at != numbers.end() && *at == last + 1; ++at) ++last;
    ranges += fmt::format("{}{}", ranges.empty() ? "" : ",", first);
    if (last > first) ranges += fmt::format("-{}", last);
  }
  return ranges;
}

std::string counted(size_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

namespace {

/// Values by key, in the order in which the keys first came.
template <class Value>
using Groups = nlohmann::ordered_map<std::string, Value>;

struct MergedFinding {
  Json finding;
  std::set<int> ranks;
};

void addFinding(Groups<MergedFinding>& findings, const Json& finding, int rank) {
  MergedFinding& merged = findings[toText(finding)];
  merged.finding = finding;
  merged.ranks.insert(rank);
}

std::string fixForFailed(const std::string& transport) {
  if (transport == "TCP")
    return "let the hosts reach each other on all TCP ports, and name that interface in WEFT_SOCKET_IFNAME";
  if (transport == "InfiniBand") {
    return "check WEFT_HCA_DEVICES, WEFT_IB_GID_INDEX and `ulimit -l` on both hosts; WEFT_IB_DISABLE=1 falls back on "
           "TCP";
  }
  if (transport == "CUDA IPC") return "WEFT_PEER_MAPPING=off falls back on shared host memory, which is slower";
  if (transport == "host memory") return "WEFT_SHARED_MEMORY=off falls back on sockets, which are slow";
  return transport == "Unix socket" ? "give each rank a WEFT_HOSTID of its own, so that they use TCP"
                                    : "WEFT_PEER_MAPPING=off falls back on sockets, which are slow";
}

/// A group that failed, or that misses a faster way, is also a finding.
Json mergePairs(const Json& records, Groups<MergedFinding>& findings) {
  Groups<Json> groups;
  for (const Json& record : records) {
    for (const Json& own : record["pairs"]) {
      const std::string transport = own["transport"];
      Json& group = groups[toText({own["device"], transport, own["reason"]})];
      if (group.is_null()) {
        group = {
            {"device", own["device"]}, {"transport", transport}, {"reason", own["reason"]}, {"count", 0}, {"tried", 0},
            {"error", nullptr},        {"peers", Json::object()}};
      }
      for (const char* sum : {"count", "tried"}) group[sum] = group[sum].get<int64_t>() + own[sum].get<int64_t>();
      if (own["count"] > 0) group["peers"][record["rank"].dump()] = own["peers"];

      Record derived;
      const std::string ranks = own["device"] == "gpu" ? "GPU ranks" : "CPU ranks";
      if (const std::string error = own["error"]; !error.empty()) {
        if (group["error"].is_null()) group["error"] = error;
        derived.addProblem("transport",
                           fmt::format("{} fails between {}: {}", transport, ranks, group["error"].get<std::string>()),
                           fixForFailed(transport));
      }
      if (const std::string remedy = own["remedy"]; !remedy.empty()) {
        derived.addProblem(
            "transport",
            fmt::format("{} fall back on {}, since {}", ranks, transport, own["reason"].get<std::string>()), remedy);
      }
      for (const Json& finding : derived.findings) addFinding(findings, finding, record["rank"]);
    }
  }
  Json pairs = Json::array();
  for (auto& [key, group] : groups) pairs.push_back(std::move(group));
  return pairs;
}

Json mergeNicChoices(const Json& records) {
  Groups<MergedFinding> groups;
  for (const Json& record : records) {
    if (!record["nics"].empty()) addFinding(groups, record["nics"], record["rank"]);
  }
  Json choices = Json::array();
  for (const auto& [key, group] : groups)
    choices.push_back({{"ranks", rangesOf(group.ranks)}, {"nics", group.finding}});
  return choices;
}

Json mergeHosts(const Json& records) {
  Groups<Json> kinds;
  for (const Json& record : records) {
    if (record["host"].is_null()) continue;
    Json facts = record["host"];
    const Json member{{"name", facts["name"]}, {"first_rank", record["rank"]}, {"addresses", facts["addresses"]}};
    facts.erase("name");
    facts.erase("addresses");
    Json& kind = kinds[toText(facts)];
    if (kind.is_null()) kind = std::move(facts);
    kind["members"].push_back(member);
  }
  Json hosts = Json::array();
  for (auto& [key, kind] : kinds) hosts.push_back(std::move(kind));
  return hosts;
}

std::string verdictOf(const Json& problems, const Json& pairs) {
  if (!problems.empty()) return counted(problems.size(), "problem") + " found";
  std::vector<std::string> transports;
  for (const Json& group : pairs) {
    const std::string transport = group["transport"];
    if (group["tried"] > 0 && std::ranges::count(transports, transport) == 0) transports.push_back(transport);
  }
  return fmt::format("all is well: data arrives intact over {}", fmt::join(transports, " and "));
}

}  // namespace

Json makeReport(const Json& records, int ranks, bool isLaunched) {
  Groups<MergedFinding> findings;
  for (const Json& record : records) {
    for (const Json& finding : record["findings"]) addFinding(findings, finding, record["rank"]);
  }
  const Json pairs = mergePairs(records, findings);
  Json problems = Json::array();
  Json notes = Json::array();
  for (const auto& [key, merged] : findings) {
    const Json& finding = merged.finding;
    (finding["level"] == "problem" ? problems : notes)
        .push_back({{"topic", finding["topic"]},
                    {"what", finding["what"]},
                    {"fix", finding["fix"].get<std::string>().empty() ? Json() : finding["fix"]},
                    {"ranks", isLaunched ? Json(rangesOf(merged.ranks)) : Json()}});
  }
  return {{"version", 1},
          {"weft", version()},
          {"verdict", verdictOf(problems, pairs)},
          {"problems", problems},
          {"notes", notes},
          {"ranks", ranks},
          {"launched", isLaunched},
          {"pairs", pairs},
          {"nic_choices", mergeNicChoices(records)},
          {"hosts", mergeHosts(records)}};
}

}  // namespace weft::cli::checkup
