#include <fmt/format.h>

#include <algorithm>
#include <weft/version.hpp>

#include "cli/bench/expert_benchmark.hpp"
#include "cli/bench/json_report.hpp"

namespace weft::cli {

namespace {

/// Prints each row as it comes: as a table for each routing, or as one JSON object.
class ExpertReport {
 public:
  ExpertReport(const ExpertBenchOptions& options, const Placement& placement, const ExpertBenchmark& benchmark)
      : options_(options), peerName_(benchmark.peer().name()), hasPeerVariants_(benchmark.peer().hasVariants()) {
    if (!options.bench.json) {
      printPreamble(placement);
      return;
    }
    const Json what{{"type", nameOf(ExpertBenchOptions::kType)},
                    {"hidden", options.hidden},
                    {"choices", options.choices},
                    {"experts", options.experts},
                    {"open_calls", options.openCalls}};
    json_.open(JsonReport::headOf(what, options.bench, placement, peerName_));
  }

  void beginRouting(Popularity routing) const {
    if (options_.bench.json) return;
    std::string ways = fmt::format(" {:>10} {:>10} {:>10}", "in place", "packed", "gather");
    if (!peerName_.empty()) ways += fmt::format(" {:>10}", "NCCL");
    std::string heading = fmt::format("{:>7}{}   MiB: {:>8} {:>8}", "tokens", ways, "in place", "packed");
    if (options_.bench.onGpu()) heading += "   no graph:" + ways;
    if (hasPeerVariants_) heading += "  protocol";
    writeOutput(fmt::format("\n{} routing\n{}\n", nameOf(routing), heading));
  }

  void add(const ExpertRow& row) {
    if (options_.bench.json) {
      json_.add(entryOf(row));
    } else {
      writeOutput(lineOf(row));
    }
  }

  void close() {
    if (!options_.bench.json) return;
    json_.close();
    writeOutput("\n");
  }

 private:
  /// In the order of the table, by their names in JSON.
  static std::vector<std::pair<std::string, Timing>> timingsOf(const ExpertRow& row) {
    std::vector<std::pair<std::string, Timing>> timings{
        {"in_place", row.inPlace.timing}, {"packed", row.packed.timing}, {"gather", row.gather}};
    if (row.peerGather) timings.emplace_back("peer", row.peerGather->best);
    return timings;
  }

  Json entryOf(const ExpertRow& row) const {
    Json entry{{"routing", nameOf(row.routing)}, {"tokens", row.tokens}};
    for (const auto& [name, timing] : timingsOf(row)) addTiming(entry, name, timing);
    entry["in_place_buffer_bytes"] = row.inPlace.bufferBytes;
    entry["packed_buffer_bytes"] = row.packed.bufferBytes;
    if (hasPeerVariants_) entry["peer_protocol"] = row.peerGather->protocolName();
    return entry;
  }

  std::string lineOf(const ExpertRow& row) const {
    const auto mebibytes = [](const LayoutCost& cost) { return static_cast<double>(cost.bufferBytes) / (1 << 20); };
    std::string times;
    std::string withoutGraph;
    for (const auto& [name, timing] : timingsOf(row)) {
      times += fmt::format(" {:10.2f}", timing.call);
      if (timing.withoutGraph) withoutGraph += fmt::format(" {:10.2f}", *timing.withoutGraph);
    }
    std::string line =
        fmt::format("{:7}{} {:15.2f} {:8.2f}", row.tokens, times, mebibytes(row.inPlace), mebibytes(row.packed));
    if (!withoutGraph.empty()) line += fmt::format("{:12}{}", "", withoutGraph);
    if (hasPeerVariants_) line += "  " + row.peerGather->protocolName();
    return line + '\n';
  }

  void printPreamble(const Placement& placement) const {
    for (const std::string& line : describeSetting(options_.bench, placement)) fmt::print("{}\n", line);
    fmt::print("Each rank's tokens have a hidden size of {}, and choose {} of {} experts.\n", options_.hidden,
               options_.choices, options_.experts);
    fmt::print(
        "Weft {}{}. Microseconds for a dispatch and a combine{}, for the slowest rank; every result is checked.\n",
        version(), peerName_.empty() ? "" : " against " + peerName_, options_.bench.onGpu() ? " in a graph" : "");
    fmt::print("\"gather\" is Weft's all-gather and reduce-scatter instead{}. MiB are those of a rank's buffer.\n",
               peerName_.empty() ? "" : ", and \"NCCL\" is NCCL's");
    if (hasPeerVariants_) fmt::print("{}\n", kNcclAtItsBest);
  }

  const ExpertBenchOptions& options_;
  const std::string peerName_;
  const bool hasPeerVariants_;
  JsonReport json_;
};

void checkExpertOptions(const ExpertBenchOptions& options) {
  const auto require = [](bool holds, const std::string& message) {
    if (!holds) throw Error(message, ErrorCode::InvalidUsage);
  };
  const int ranks = options.bench.ranks;
  const size_t tokens = std::ranges::max(options.tokenCounts());
  require(options.choices <= options.experts,
          fmt::format("--choices {} is more than --experts {}", options.choices, options.experts));
  require(ranks <= TokenValues::kMostRanks,
          fmt::format("sums of BFloat16 can be checked for at most {} ranks, not {}", TokenValues::kMostRanks, ranks));
  require(ranks * tokens * options.rowBytes() <= kLargestSize,
          fmt::format("the tokens of all ranks take more than {}; lower --tokens or --hidden", sizeText(kLargestSize)));
}

void benchExpertsAsRank(const ExpertBenchOptions& options, Ranks& ranks) {
  warnIfTraced(ranks);
  const Placement placement(ranks, options.bench.onGpu(), options.bench.share == "threads");
  ExpertBenchmark benchmark(options, ranks, placement);
  std::optional<ExpertReport> report;
  if (ranks.rank() == 0) report.emplace(options, placement, benchmark);
  for (const Popularity routing : options.routings) {
    if (report) report->beginRouting(routing);
    for (const size_t tokens : options.tokenCounts()) {
      const ExpertRow row = benchmark.measure(routing, tokens);
      if (report) report->add(row);
    }
  }
  if (report) report->close();
}

}  // namespace

int benchExperts(ExpertBenchOptions options, const std::vector<std::string>& arguments) {
  options.bench.collectives = {Collective::AllGather, Collective::ReduceScatter};
  options.bench.types = {ExpertBenchOptions::kType};
  const auto with = [&](const BenchOptions& settled) {
    ExpertBenchOptions result = options;
    result.bench = settled;
    return result;
  };
  return runOnRanks(
      options.bench, arguments,
      {.prepare = [&](const BenchOptions& settled, bool /*isRank*/) { checkExpertOptions(with(settled)); },
       .runRank = [&](const BenchOptions& settled, Ranks& ranks) { benchExpertsAsRank(with(settled), ranks); }});
}

}  // namespace weft::cli
