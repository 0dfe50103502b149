// Starts the ranks of a check-up, and is also what each of them runs.

#include "cli/doctor/doctor.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <weft/errors.hpp>

#include "cli/common/processes.hpp"
#include "cli/doctor/job_checks.hpp"
#include "cli/doctor/report.hpp"

namespace weft::cli {
namespace checkup {

namespace {

/// Importing PyTorch from a network file system can take a minute, and so can compiling the backend.
constexpr int kSecondsForPyTorch = 300;

/// Its last line is empty, or a verdict and then PyTorch's version or the error.
constexpr const char* kProgram = R"(
import sys
sys.path[:] = filter(None, sys.path)  # Not the current folder, which may hold a checkout.
from importlib.util import find_spec
verdict = ""
if find_spec("weft") and find_spec("torch"):
    try:
        from weft._doctor import try_backend
        verdict = "works " + try_backend()
    except Exception as error:
        verdict = "fails " + " ".join(f"{type(error).__name__}: {error}".split())[:1000]
print("\n" + verdict, end="")
)";

/// Tries the PyTorch backend, if `python` is installed and has both Weft's package and PyTorch.
void tryPyTorch(const std::string& python, Record& record) {
  if (python.empty() && !isInstalled("python3")) return;
  const std::string program = python.empty() ? "python3" : python;
  const std::string output = ask({program, "-c", kProgram}, "", kSecondsForPyTorch)
                                 .value_or("fails it crashed, did not start, or took too long");
  const std::string line = output.substr(output.rfind('\n') + 1);
  const std::string detail = line.substr(line.find(' ') + 1);
  if (line.starts_with("works ")) {
    record.addNote("pytorch", fmt::format("the backend works with PyTorch {} in {}", detail, program), "");
  } else if (!line.empty()) {
    record.addProblem("pytorch", fmt::format("the backend fails in {}: {}", program, detail),
                      "install the newest Weft for this Python, or keep the backend nccl and use `weft preload`");
  }
}

using Seconds = std::chrono::duration<double>;

constexpr Seconds kTimeForTransfer{10};
/// Ranks start far apart, and must be able to wait for one whose transport test is timing out.
constexpr Seconds kTimeForRanks{60};
/// Ends a rank that this command has started, even if a driver never returns.
constexpr unsigned kSecondsForOwnRank = 180;

struct LocalState {
  /// Reads the user's settings, and then replaces those that do not suit a check-up.
  LocalState() {
    host.settings = detail::reviewSettings();
    const char* given = std::getenv("WEFT_TIMEOUT");
    const Seconds users(given != nullptr ? std::strtod(given, nullptr) : 0);
    const Seconds limit = users.count() > 0 ? std::min(users, kTimeForTransfer) : kTimeForTransfer;
    transferLimit = std::chrono::ceil<std::chrono::milliseconds>(limit);
    // The search for the rank behind a time-out takes seconds, however short the limit.
    const Seconds forRanks = std::max(Seconds(5), kTimeForRanks * (limit / kTimeForTransfer));
    setenv("WEFT_TIMEOUT", std::to_string(forRanks.count()).c_str(), 1);
    setenv("WEFT_LOG_LEVEL", "none", 0);  // The verdict comes first, and a thousand ranks would bury it.
    unsetenv("WEFT_TRACE");               // It would replace a job's trace.
    host.inventory = detail::takeInventory();
    host.limits = Limits::read();
  }

  Host host;
  std::chrono::milliseconds transferLimit{};
  Record record;
};

/// On rank 0. PyTorch comes last, since the other ranks would not wait so long.
int finishReport(const LocalState& own, Json records, int ranks, bool isLaunched, const DoctorOptions& options) {
  Record last;
  if (own.host.settings.errors.empty()) tryPyTorch(options.python, last);
  records.push_back(last.toJson());
  const Json report = makeReport(records, ranks, isLaunched);
  if (options.json) {
    fmt::print("{}\n", toText(report, 2));
  } else {
    printReport(report);
  }
  return report["problems"].empty() ? 0 : 1;
}

int runOwnRank(const std::string& reportTo) {
  alarm(kSecondsForOwnRank);
  LocalState own;
  const RankGroup group(detail::findLaunchedRank());
  own.record.rank = group.rank();
  checkJob(group, own.host, own.transferLimit, false, own.record);
  const Json records = group.collect(own.record);
  if (group.rank() == 0) std::ofstream(reportTo) << toText(records);
  return 0;
}

/// Runs ranks on this host, and returns their status. `records` stays as it is unless they report.
int runOwnRanks(int ranks, std::chrono::milliseconds transferLimit, Json& records) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(memfd_create("doctor", 0), "r"), std::fclose);
  if (!file) throw SysError("could not make a file for the ranks' records", errno);
  Job job = ranksOf({ownPath(), "doctor", "--report-to", fmt::format("/proc/self/fd/{}", fileno(file.get()))}, ranks);
  for (Variables& variables : job.processes) {
    // Whatever the settings say, they keep to this host.
    variables.insert({{"WEFT_COMM_ID", ""},
                      {"MSCCLPP_COMM_ID", ""},
                      {"NCCL_COMM_ID", ""},
                      {"WEFT_SOCKET_IFNAME", "=lo"},
                      {"WEFT_SOCKET_FAMILY", "any"}});
    variables["WEFT_TIMEOUT"] = std::to_string(Seconds(transferLimit).count());
  }
  const int status = run(job);
  if (status == 0) records = Json::parse(file.get());
  return status;
}

int checkAlone(LocalState& own, const DoctorOptions& options) {
  const int ranks = std::max(2, static_cast<int>(own.host.inventory.gpus.size()));
  own.host.check(ranks, own.record);
  own.record.host = own.host.toJson();
  Json records = Json::array();
  if (const int status = own.host.settings.errors.empty() ? runOwnRanks(ranks, own.transferLimit, records) : 0) {
    if (status == kSignalled + SIGINT || status == kSignalled + SIGTERM) return status;
    own.record.addProblem("team", fmt::format("the ranks that were to try the transports ended with status {}", status),
                          "see what they have printed");
  }
  records.insert(records.begin(), own.record.toJson());
  return finishReport(own, records, ranks, false, options);
}

/// Only rank 0 gives the status, since a launcher ends all ranks as soon as one fails.
int checkAsRank(LocalState& own, const detail::LaunchedRank& launched, const DoctorOptions& options) {
  Record& record = own.record;
  record.rank = launched.rank;
  own.host.check(launched.ranks, record);
  Json records;
  try {
    const RankGroup group(launched);
    if (group.neighbours().front() == group.rank()) record.host = own.host.toJson();
    checkJob(group, own.host, own.transferLimit, true, record);
    records = group.collect(record);
  } catch (const BaseError& error) {
    if (launched.rank != 0) {
      fmt::print(stderr, "weft: rank {} cannot report to rank 0: {}\n", launched.rank, error.what());
      for (const Json& finding : record.findings) fmt::print(stderr, "  {}\n", finding["what"].get<std::string>());
      return 0;
    }
    record.addProblem("launcher", fmt::format("the ranks cannot reach each other: {}", error.what()),
                      "check that all have started, and that WEFT_SOCKET_IFNAME names an interface on which all hosts "
                      "reach each other");
    record.host = own.host.toJson();
    record.pairs.clear();
    records = Json::array({record.toJson()});
  }
  return launched.rank == 0 ? finishReport(own, records, launched.ranks, true, options) : 0;
}

}  // namespace

}  // namespace checkup

int doctor(const DoctorOptions& options) {
  if (!options.reportTo.empty()) return checkup::runOwnRank(options.reportTo);
  checkup::LocalState own;
  std::optional<detail::LaunchedRank> launched;
  try {
    launched = detail::findLaunchedRank();
  } catch (const BaseError& error) {
    own.record.addProblem("launcher", error.what(), "");
  }
  return launched && launched->ranks > 1 ? checkAsRank(own, *launched, options) : checkAlone(own, options);
}

}  // namespace weft::cli
