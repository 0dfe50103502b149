#include "cli/tune/tune.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <weft/algorithm.hpp>
#include <weft/version.hpp>

#include "cli/bench/benchmark.hpp"
#include "cli/bench/ranks.hpp"
#include "cli/common/output.hpp"
#include "cli/common/saving.hpp"

namespace weft::cli {

namespace {

using detail::kBuiltInChoice;

constexpr uint64_t kSmallestTuned = 16;

/// The algorithms that can carry an all-reduce of one size.
struct Comparison {
  uint64_t bytes;
  std::string builtIn;
  /// One figure for each pass.
  std::map<std::string, std::vector<double>> microseconds;

  double timeOf(const std::string& algorithm) const { return median(microseconds.at(algorithm)); }
  /// The fastest, or `kBuiltInChoice` unless that beats the built-in choice by more than noise would.
  std::string winner() const {
    constexpr double kLeastGain = 1.05;
    std::string fastest = builtIn;
    for (const auto& [algorithm, times] : microseconds) {
      if (timeOf(algorithm) < timeOf(fastest)) fastest = algorithm;
    }
    return timeOf(builtIn) > kLeastGain * timeOf(fastest) ? fastest : std::string(kBuiltInChoice);
  }
};

constexpr const char* kEraseLine = "\r\x1b[K";

bool canRedraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// On standard error: a bar that is gone in the end, or a line for each tenth where that is no terminal.
class Progress {
 public:
  explicit Progress(size_t steps) : steps_(steps), onTerminal_(canRedraw()) {}

  ~Progress() {
    if (onTerminal_) std::cerr << kEraseLine;
  }

  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// The step before is done.
  void begin(const std::string& step) {
    constexpr size_t kBarColumns = 24;
    const size_t done = begun_++;
    std::string line = fmt::format("{:3}%  {}", 100 * done / steps_, step);
    if (done > 0) {
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
      line += fmt::format(", {:.0f} s left", std::ceil(spent.count() / done * (steps_ - done)));
    }
    if (onTerminal_) {
      line = fmt::format("[{:<{}}] {}", std::string(kBarColumns * done / steps_, '#'), kBarColumns, line);
      // A line that wraps cannot be erased.
      std::cerr << kEraseLine + line.substr(0, terminalColumns() - 1);
    } else if (done == 0 || 10 * done / steps_ > 10 * (done - 1) / steps_) {
      std::cerr << line + "\n";
    }
  }

 private:
  const size_t steps_;
  const bool onTerminal_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  size_t begun_ = 0;
};

Comparison comparisonOf(const Benchmark& benchmark, uint64_t bytes) {
  const Team& team = *benchmark.team();
  detail::preferAlgorithm(team, kBuiltInChoice);
  Comparison comparison{bytes, benchmark.algorithmFor(Collective::AllReduce, bytes), {}};
  for (const std::string& name : algorithmNames(weft::Collective::AllReduce)) {
    detail::preferAlgorithm(team, name);
    if (benchmark.algorithmFor(Collective::AllReduce, bytes) == name) comparison.microseconds.try_emplace(name);
  }
  return comparison;
}

/// Collective among `everyone`, of whom each island has a benchmark of its own. The slowest island's time counts.
std::vector<Comparison> compareAlgorithms(Ranks& everyone, Benchmark& benchmark, const std::vector<uint64_t>& sizes,
                                          int passes) {
  const Team& team = *benchmark.team();
  std::vector<Comparison> comparisons;
  comparisons.reserve(sizes.size());
  size_t steps = 0;
  for (const uint64_t bytes : sizes) {
    steps += passes * comparisons.emplace_back(comparisonOf(benchmark, bytes)).microseconds.size();
  }

  std::optional<Progress> progress;
  if (everyone.rank() == 0) progress.emplace(steps);
  // Each pass takes all sizes, so that a busy moment spoils only one of a size's figures.
  for (int pass = 1; pass <= passes; ++pass) {
    for (Comparison& comparison : comparisons) {
      for (auto& [algorithm, times] : comparison.microseconds) {
        if (progress) {
          progress->begin(fmt::format("pass {} of {}: {} at {}", pass, passes, algorithm, sizeText(comparison.bytes)));
        }
        detail::preferAlgorithm(team, algorithm);
        times.push_back(everyone.largest(benchmark.measure(Collective::AllReduce, comparison.bytes).weft.call));
      }
    }
  }
  return comparisons;
}

/// A comparison decides the sizes above half of its own, and one of `kSmallestTuned` or less for all below it.
std::vector<detail::TuningRow> rowsOf(const std::vector<Comparison>& comparisons, bool onGpu, int ranks) {
  std::vector<detail::TuningRow> rows;
  if (const uint64_t first = comparisons.front().bytes; first > kSmallestTuned) {
    rows.push_back({onGpu, ranks, first / 2, std::string(kBuiltInChoice)});
  }
  for (const Comparison& comparison : comparisons) {
    if (!rows.empty() && rows.back().algorithm == comparison.winner()) rows.pop_back();
    rows.push_back({onGpu, ranks, comparison.bytes, comparison.winner()});
  }
  return rows;
}

void printComparisons(const std::vector<Comparison>& comparisons) {
  std::vector<std::string> columns = algorithmNames(weft::Collective::AllReduce);
  std::erase_if(columns, [&](const std::string& name) {
    return std::ranges::none_of(comparisons, [&](const Comparison& each) { return each.microseconds.contains(name); });
  });
  fmt::print("\n{:>8}", "size");
  for (const std::string& algorithm : columns) fmt::print(" {:>10}", algorithm);
  fmt::print("   {:10} {}\n", "built-in", "tuned");
  for (const Comparison& comparison : comparisons) {
    fmt::print("{:>8}", sizeText(comparison.bytes));
    for (const std::string& algorithm : columns) {
      fmt::print(" {:>10}", comparison.microseconds.contains(algorithm)
                                ? fmt::format("{:.2f}", comparison.timeOf(algorithm))
                                : "-");
    }
    const std::string winner = comparison.winner();
    fmt::print("   {:10} {}\n", comparison.builtIn,
               winner == kBuiltInChoice
                   ? "the same"
                   : fmt::format("{}, {:.2f}x as fast", winner,
                                 comparison.timeOf(comparison.builtIn) / comparison.timeOf(winner)));
  }
}

/// Of the built-in algorithms, only bulk carries more.
constexpr uint64_t kLargestTuned = 1 << 20;
constexpr int kLargestIsland = 16;

[[noreturn]] void cannotTune(const std::string& reason) { throw Error(reason, ErrorCode::InvalidUsage); }

class Tuner {
 public:
  explicit Tuner(const TuneOptions& options)
      : passes_(options.passes), loadedPath_(detail::tuningPath()), path_(options.output.value_or(loadedPath_)) {}

  void prepare(const BenchOptions& options, bool isRank) const {
    if (path_.empty()) cannotTune("there is no file for the table; name one with --output, or in WEFT_TUNING");
    if (!isRank && (options.ranks < 2 || options.ranks > kLargestIsland)) {
      cannotTune(fmt::format("-n {}: give as many ranks as a team has on each host, from 2 to {}", options.ranks,
                             kLargestIsland));
    }
    const auto carriesMore = [&](const std::string& name) {
      return detail::supportsAllReduce(name, options.onGpu(), 2, options.byteCounts().back());
    };
    if (options.byteCounts().back() > kLargestTuned &&
        std::ranges::count_if(algorithmNames(weft::Collective::AllReduce), carriesMore) < 2) {
      cannotTune(
          fmt::format("--sizes {}: past {} there is only one algorithm", options.sizes, sizeText(kLargestTuned)));
    }
    if (!isRank) return checkTable();
    // The built-in choice is the baseline, and the hosts' old tables may differ.
    setenv("WEFT_TUNING", "none", 1);
    unsetenv("WEFT_ALGORITHM");
    unsetenv("WEFT_TRACE");  // Its cost would hide the differences.
  }

  void runRank(const BenchOptions& options, Ranks& everyone) const {
    const Placement placement(everyone, options.onGpu(), options.share == "threads");
    Ranks island = everyone.island();
    // Hosts may have a folder each, so each saves for itself.
    const bool saves = island.rank() == 0;
    const int most = static_cast<int>(everyone.largest(island.size()));
    requireOfAll(everyone, [&] {
      checkIsland(everyone.rank(), island.size(), most);
      if (saves) checkTable();
    });
    Benchmark benchmark(options, island, placement);
    requireOfAll(everyone, [&] {
      checkIsland(everyone.rank(), static_cast<int>(detail::islandMembers(*benchmark.team()).size()), most);
    });

    if (everyone.rank() == 0) printPreamble(options, placement, most);
    const std::vector<Comparison> comparisons = compareAlgorithms(everyone, benchmark, options.byteCounts(), passes_);
    if (everyone.rank() == 0) printComparisons(comparisons);

    std::string note = fmt::format("Weft {}", version());
    for (const std::string& line : describeSetting(options, placement)) {
      note += (note.ends_with('.') ? " " : ". ") + line;
    }
    if (saves) save(path_, [&] { return detail::tuningWith(path_, rowsOf(comparisons, options.onGpu(), most), note); });
    everyone.largest(0);
    if (everyone.rank() == 0) printWhereSaved(options, placement, most);
  }

 private:
  void checkTable() const {
    makeFoldersFor(path_);
    checkCanSave(path_);
    try {
      detail::tuningWith(path_, {}, "");
    } catch (const Error& error) {
      cannotTune(
          fmt::format("{}\nIt is left as it is. Mend or remove it, or name another with --output.", error.what()));
    }
  }

  static void checkIsland(int rank, int members, int most) {
    if (members > 1 && members == most) return;
    cannotTune(fmt::format(
        "tuning needs the same number of ranks on each host, from 2 to {}, that map each other's memory; rank {} is "
        "one of {}{}",
        kLargestIsland, rank, members, members == most ? "" : fmt::format(", and another one of {}", most)));
  }

  static void printPreamble(const BenchOptions& options, const Placement& placement, int members) {
    for (const std::string& line : describeSetting(options, placement)) fmt::print("{}\n", line);
    fmt::print("Microseconds per all-reduce among {} ranks of a host{}; every result is checked.\n", members,
               options.onGpu() ? ", in a graph" : "");
    flushOutput();
  }

  void printWhereSaved(const BenchOptions& options, const Placement& placement, int members) const {
    fmt::print("\nSaved the rows for {} {} ranks in {}{}.\n", members, options.device, path_,
               placement.hosts > 1 ? ", on each host" : "");
    std::error_code unknown;
    if (!std::filesystem::equivalent(path_, loadedPath_, unknown)) {
      fmt::print("Jobs load it with WEFT_TUNING={}\n", std::filesystem::absolute(path_).string());
    }
    fmt::print("All hosts of a job need the same table; copy it to those that do not have it.\n");
  }

  int passes_;
  std::string loadedPath_;  ///< Where jobs with this environment look.
  std::string path_;
};

}  // namespace

TuneOptions::TuneOptions() {
  bench.collectives = {Collective::AllReduce};
  bench.sizes = sizeText(kSmallestTuned) + ":" + sizeText(kLargestTuned);
}

int tune(const TuneOptions& options, const std::vector<std::string>& arguments) {
  const Tuner tuner(options);
  return runOnRanks(options.bench, arguments,
                    {std::bind_front(&Tuner::prepare, &tuner), std::bind_front(&Tuner::runRank, &tuner)});
}

}  // namespace weft::cli
