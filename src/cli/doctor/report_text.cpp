// The report, for people.

#include <fmt/format.h>

#include "cli/doctor/report.hpp"

namespace weft::cli::checkup {

namespace {

// Beyond these, only the JSON has the rest.
constexpr size_t kMostFindings = 10;
constexpr size_t kMostHostKinds = 4;
constexpr size_t kMostNicChoices = 8;
constexpr size_t kMostExamples = 7;  ///< All the pairs of eight GPUs.
constexpr size_t kLongestRanges = 60;

std::string plain(const Json& value, const std::string& ifNull = "") {
  return value.is_null() ? ifNull : value.is_string() ? value.get<std::string>() : value.dump();
}

/// Empty for null.
std::string labelled(const std::string& label, const Json& value) {
  return value.is_null() ? "" : label + plain(value);
}

bool isOneRank(const std::string& ranges) { return ranges.find_first_of(",-") == std::string::npos; }

std::string shortened(const std::string& ranges) {
  return ranges.size() <= kLongestRanges ? ranges : ranges.substr(0, ranges.rfind(',', kLongestRanges)) + ",...";
}

/// The first few, as `describe` words them.
template <class Describe>
std::string examplesOf(const Json& all, const char* separator, Describe describe) {
  std::vector<std::string> words;
  for (auto at = all.begin(); at != all.end() && words.size() < kMostExamples; ++at) words.push_back(describe(at));
  if (all.size() > words.size()) words.emplace_back("...");
  return fmt::to_string(fmt::join(words, separator));
}

void printRest(size_t count, size_t shown, const std::string& noun) {
  if (count > shown) fmt::print("\n--json has {}\n", counted(count - shown, "more " + noun));
}

void printFindings(const Json& findings, const std::string& level) {
  for (size_t index = 0; index < std::min(findings.size(), kMostFindings); ++index) {
    const Json& finding = findings[index];
    const std::string ranks = plain(finding["ranks"]);
    fmt::print("\n{}{}: {}\n", level,
               ranks.empty() ? "" : (isOneRank(ranks) ? " on rank " : " on ranks ") + shortened(ranks),
               plain(finding["what"]));
    if (!finding["fix"].is_null()) fmt::print("  fix: {}\n", plain(finding["fix"]));
  }
  printRest(findings.size(), kMostFindings, level);
}

void printPairs(const Json& report) {
  fmt::print("\n{} {}\n", counted(report["ranks"], "rank"),
             report["launched"].get<bool>()
                 ? "of the launcher"
                 : "on this host; run it under your launcher to try the pairs between hosts");
  if (report["pairs"].empty()) fmt::print("  no transport can be tried until the problems above are fixed\n");
  for (const Json& group : report["pairs"]) {
    const std::string tried = group["tried"] == group["count"] ? "all" : plain(group["tried"]);
    fmt::print("  {} on the {}: {}, {} tried, {}\n", plain(group["transport"]),
               group["device"] == "gpu" ? "GPU" : "CPU", counted(group["count"], "pair"), tried,
               !group["error"].is_null() ? "FAILED"
               : group["tried"] > 0      ? "ok"
                                         : "unknown");
    fmt::print("    {}\n", examplesOf(group["peers"], "; ", [](const auto& at) {
                 return fmt::format("{} with {}", at.key(), shortened(*at));
               }));
    fmt::print("    because {}\n", plain(group["reason"]));
  }
}

void printNicChoice(const Json& choice) {
  fmt::print("\nNICs for rank{} {}\n", isOneRank(choice["ranks"]) ? "" : "s", shortened(choice["ranks"]));
  nlohmann::ordered_map<std::string, std::vector<std::string>> namesByVerdict;
  for (const Json& nic : choice["nics"]) {
    const std::string verdict =
        fmt::format("{}{}{}", nic["chosen"].get<bool>() ? "chosen" : "not used",
                    nic["gigabits"] > 0 ? fmt::format(", at {} Gb/s", plain(nic["gigabits"])) : "",
                    nic["gpu_direct"].get<bool>() ? ", with GPUDirect" : "");
    namesByVerdict[verdict + ". " + plain(nic["reason"])].push_back(nic["name"]);
  }
  for (const auto& [verdict, names] : namesByVerdict) fmt::print("  {}: {}\n", fmt::join(names, ", "), verdict);
}

void printRow(const std::string& label, const std::string& value) { fmt::print("  {:<14} {}\n", label, value); }

void printDevices(const Json& host) {
  if (host["gpus"].empty()) printRow("GPUs", plain(host["why_no_gpu"], "none"));
  int index = 0;
  for (const Json& gpu : host["gpus"]) {
    const std::string peers =
        gpu["peer_access"].empty() ? "no peer access" : "peer access to " + rangesOf(gpu["peer_access"]);
    printRow(fmt::format("GPU {}", index++),
             fmt::format("{} at {}{}{}{}, MPS {}", plain(gpu["name"]), plain(gpu["pci"]),
                         labelled(", NUMA node ", gpu["numa_node"]), labelled(", nearest NIC ", gpu["nearest_nic"]),
                         host["gpus"].size() > 1 ? ", " + peers : "",
                         gpu["mps"].is_null()     ? "unknown"
                         : gpu["mps"].get<bool>() ? "on"
                                                  : "off"));
  }
  if (host["nics"].empty()) printRow("InfiniBand", "no NIC: " + plain(host["why_no_nic"]));
  for (const Json& nic : host["nics"]) {
    printRow("NIC " + plain(nic["name"]),
             plain(nic["port"], nic["allowed"].get<bool>() ? "cannot be used" : "left out by the settings") +
                 labelled(", NUMA node ", nic["numa_node"]));
  }
  for (const Json& each : host["interfaces"]) {
    const std::vector<std::string> addresses = host["members"][0]["addresses"][plain(each["name"])];
    printRow("interface", fmt::format("{}: {}{}{}", plain(each["name"]), fmt::join(addresses, " "),
                                      each["up"].get<bool>() ? "" : ", down",
                                      each["chosen"].get<bool>() ? ", chosen for other hosts" : ""));
  }
}

void printHosts(const Json& host) {
  const Json& members = host["members"];
  const std::string names = examplesOf(members, ", ", [](const auto& at) { return plain((*at)["name"]); });
  fmt::print("\n{}\n", members.size() == 1 ? "host " + names
                                           : fmt::format("{} hosts like the first of {}", members.size(), names));
  printDevices(host);
  for (const Json& node : host["numa_nodes"]) {
    if (!plain(node["cores"]).empty()) printRow("NUMA node " + plain(node["node"]), "cores " + plain(node["cores"]));
  }
  const Json& limits = host["limits"];
  printRow("cores", fmt::format("{} of {} allowed{}", plain(limits["allowed_cores"]), plain(limits["cores"]),
                                labelled(", with a quota of ", limits["core_quota"])));
  printRow("open files", plain(limits["open_files"], "unlimited"));
  const Json& locked = limits["locked_bytes"];
  printRow("locked memory", locked.is_null() ? "unlimited" : fmt::format("{} KiB", locked.get<uint64_t>() >> 10U));
  printRow("ptrace scope", plain(limits["ptrace_scope"], "not restricted"));
  for (const auto& [variable, value] : host["settings"].items()) printRow("setting", variable + "=" + plain(value));
}

}  // namespace

void printReport(const Json& report) {
  fmt::print("{}\n", plain(report["verdict"]));
  printFindings(report["problems"], "problem");
  printFindings(report["notes"], "note");
  printPairs(report);
  const Json& choices = report["nic_choices"];
  for (size_t index = 0; index < std::min(choices.size(), kMostNicChoices); ++index) printNicChoice(choices[index]);
  printRest(choices.size(), kMostNicChoices, "choice");
  const Json& hosts = report["hosts"];
  for (size_t index = 0; index < std::min(hosts.size(), kMostHostKinds); ++index) printHosts(hosts[index]);
  printRest(hosts.size(), kMostHostKinds, "host description");
}

}  // namespace weft::cli::checkup
