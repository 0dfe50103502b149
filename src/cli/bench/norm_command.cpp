#include <fmt/format.h>

#include <algorithm>
#include <weft/version.hpp>

#include "cli/bench/json_report.hpp"
#include "cli/bench/norm_benchmark.hpp"

namespace weft::cli {

namespace {

/// Prints each row as it comes: in a table, or in one JSON object.
class NormReport {
 public:
  NormReport(const NormBenchOptions& options, const Placement& placement, const NormBenchmark& benchmark)
      : options_(options.bench), hasPeerVariants_(benchmark.peer().hasVariants()) {
    const std::string peer = benchmark.peer().name();
    if (options_.json) {
      const Json what{{"type", nameOf(NormBenchOptions::kType)}, {"hidden", options.hidden}};
      json_.open(JsonReport::headOf(what, options_, placement, peer));
      return;
    }
    for (const std::string& line : describeSetting(options_, placement)) fmt::print("{}\n", line);
    fmt::print(
        "Weft {}{}. Microseconds for an all-reduce, a residual and an RMSNorm{}, for the slowest rank; every "
        "result is checked.\n",
        version(), peer.empty() ? "" : " against " + peer, options_.onGpu() ? " in a graph" : "");
    fmt::print("The hidden size is {}. \"separate\" is Weft's all-reduce and then a norm{}.\n", options.hidden,
               peer.empty() ? "" : ", and \"NCCL\" is NCCL's and then the same norm");
    if (hasPeerVariants_) fmt::print("{}\n", kNcclAtItsBest);
    writeOutput(fmt::format("\n{:>7} {:>10} {:>10} {:>8}{}  algorithm\n", "tokens", "fused", "separate", "ratio",
                            peer.empty() ? "" : fmt::format(" {:>10} {:>8}", "NCCL", "ratio")));
  }

  void add(const NormRow& row) {
    if (options_.json) return json_.add(entryOf(row));
    const auto beside = [&](const Timing& other) {
      return fmt::format(" {:10.2f} {:7.2f}x", other.call, other.call / row.fused.call);
    };
    writeOutput(fmt::format("{:7} {:10.2f}{}{}  {}\n", row.tokens, row.fused.call, beside(row.separate),
                            row.peer ? beside(row.peer->best) : "", row.algorithm));
  }

  void close() {
    if (!options_.json) return;
    json_.close();
    writeOutput("\n");
  }

 private:
  Json entryOf(const NormRow& row) const {
    Json entry{{"tokens", row.tokens}, {"algorithm", row.algorithm}};
    addTiming(entry, "fused", row.fused);
    addTiming(entry, "separate", row.separate);
    if (row.peer) addTiming(entry, "peer", row.peer->best);
    if (row.peer && hasPeerVariants_) entry["peer_protocol"] = row.peer->protocolName();
    return entry;
  }

  const BenchOptions& options_;
  const bool hasPeerVariants_;
  JsonReport json_;
};

void checkNormOptions(const NormBenchOptions& options) {
  if (options.rowBytes() % 16 != 0) {
    throw Error(fmt::format("--hidden must be a multiple of 8, and {} is not", options.hidden),
                ErrorCode::InvalidUsage);
  }
  if (std::ranges::max(options.tokens) * options.rowBytes() > kLargestSize) {
    throw Error(fmt::format("the tokens take more than {}; lower --tokens or --hidden", sizeText(kLargestSize)),
                ErrorCode::InvalidUsage);
  }
}

void benchNormAsRank(const NormBenchOptions& options, Ranks& ranks) {
  warnIfTraced(ranks);
  const Placement placement(ranks, options.bench.onGpu(), options.bench.share == "threads");
  NormBenchmark benchmark(options, ranks, placement);
  std::optional<NormReport> report;
  if (ranks.rank() == 0) report.emplace(options, placement, benchmark);
  for (const size_t tokens : options.tokens) {
    const NormRow row = benchmark.measure(tokens);
    if (report) report->add(row);
  }
  if (report) report->close();
}

}  // namespace

int benchNorm(NormBenchOptions options, const std::vector<std::string>& arguments) {
  options.bench.collectives = {Collective::AllReduce};
  options.bench.types = {NormBenchOptions::kType};
  const auto runRank = [&](const BenchOptions& settled, Ranks& ranks) {
    NormBenchOptions own = options;
    own.bench = settled;
    benchNormAsRank(own, ranks);
  };
  return runOnRanks(options.bench, arguments,
                    {.prepare = [&](const BenchOptions&, bool) { checkNormOptions(options); }, .runRank = runRank});
}

}  // namespace weft::cli
