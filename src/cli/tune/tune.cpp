#include "cli/tune/tune.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <weft/algorithm.hpp>
#include <weft/version.hpp>

#include "cli/bench/launch.hpp"
#include "cli/bench/report.hpp"
#include "cli/common/output.hpp"
#include "cli/common/saving.hpp"
#include "cli/tune/comparison.hpp"

namespace weft::cli {

namespace {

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
    // The built-in choice is the yardstick, and the hosts' old tables may differ.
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
    Contest contest(options, island, placement);
    requireOfAll(everyone, [&] {
      checkIsland(everyone.rank(), static_cast<int>(detail::islandMembers(*contest.team()).size()), most);
    });

    if (everyone.rank() == 0) printPreamble(options, placement, most);
    const std::vector<Comparison> comparisons = compareAlgorithms(everyone, contest, options.byteCounts(), passes_);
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
