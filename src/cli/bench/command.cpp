#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <weft/version.hpp>

#include "cli/bench/json_report.hpp"
#include "cli/bench/plot.hpp"
#include "cli/common/saving.hpp"

namespace weft::cli {

namespace {

std::string textOf(const StartCost& cost) {
  return fmt::format("{:.1f} ms", cost.milliseconds) +
         (cost.gpuMiB ? fmt::format(" and {:.0f} MiB of GPU memory a rank", *cost.gpuMiB) : "");
}

const char* peerOf(const BenchOptions& options) { return options.onGpu() ? "NCCL" : "MPI"; }

/// Prints each row as it comes: as tables, or as JSON with a row on each line. That is one object for a workload,
/// and an array of them for several.
class Report {
 public:
  Report(const BenchOptions& options, const Placement& placement, const Benchmark& benchmark)
      : options_(options), placement_(placement), benchmark_(benchmark), peerName_(benchmark.peer().name()) {
    if (!options.json) printPreamble();
  }

  void open(const Workload& workload) {
    panels_.push_back({options_.titleOf(workload), {}, std::nullopt});
    if (options_.json) {
      const Json what{{"collective", nameOf(workload.collective)},
                      {"interface", options_.interface},
                      {"type", nameOf(workload.type)},
                      {"operation", reduces(workload.collective) ? Json(nameOf(workload.operation)) : Json()},
                      {"buffers", options_.bufferKind()}};
      Json head = JsonReport::headOf(what, options_, placement_, peerName_);
      const auto addStart = [&](const std::string& prefix, const StartCost& cost) {
        head[prefix + "start_ms"] = cost.milliseconds;
        if (cost.gpuMiB) head[prefix + "start_gpu_mib"] = *cost.gpuMiB;
      };
      addStart("", benchmark_.weftStart());
      if (const std::optional<StartCost>& peer = benchmark_.peerStart()) addStart("peer_", *peer);
      if (workloads_ > 1) writeOutput(panels_.size() == 1 ? "[" : ",");
      json_.open(head);
      return;
    }
    const std::string peer = peerName_.empty() ? "" : peerOf(options_);
    if (options_.besideMatmul) {
      writeOutput(
          fmt::format("\n{}\n{:>8} {:>11} {:>9} {:>9}\n", panels_.back().title, "size", "us alone", "Weft", peer));
      return;
    }
    std::string heading = fmt::format("{:>8} {:>11} {:>9}", "size", "Weft", "GB/s");
    if (!peer.empty()) heading += fmt::format(" {:>11} {:>8}", peer, "ratio");
    if (options_.onGpu()) heading += fmt::format("   no graph: {:>9} {:>11}", "Weft", peer);
    if (benchmark_.peer().hasVariants()) heading += "  protocol";
    writeOutput(fmt::format("\n{}\n{}\n", panels_.back().title, heading));
  }

  void add(const Row& row) {
    const double gigabytesPerSecond = static_cast<double>(row.exactBytes) / row.weft.call / 1e3;
    const std::string protocol = row.peerProtocol.empty() ? "default" : row.peerProtocol;
    if (options_.json) {
      Json entry{{"bytes", row.bytes}, {"us", row.weft.call}, {"gb_per_s", gigabytesPerSecond}};
      if (!row.algorithm.empty()) entry["algorithm"] = row.algorithm;
      if (row.weft.withoutGraph) entry["us_without_graph"] = *row.weft.withoutGraph;
      if (row.peer) entry.update({{"peer_us", row.peer->call}, {"ratio", row.ratio()}});
      if (row.peer && row.peer->withoutGraph) entry["peer_us_without_graph"] = *row.peer->withoutGraph;
      if (benchmark_.peer().hasVariants()) entry["peer_protocol"] = protocol;
      json_.add(entry);
    } else {
      std::string line = fmt::format("{:>8} {:11.2f} {:9.2f}", sizeText(row.bytes), row.weft.call, gigabytesPerSecond);
      if (row.peer) line += fmt::format(" {:11.2f} {:7.2f}x", row.peer->call, row.ratio());
      if (row.weft.withoutGraph) line += fmt::format("{:22.2f}", *row.weft.withoutGraph);
      if (row.peer && row.peer->withoutGraph) line += fmt::format(" {:11.2f}", *row.peer->withoutGraph);
      if (benchmark_.peer().hasVariants()) line += "  " + protocol;
      writeOutput(line + '\n');
    }
    panels_.back().rows.push_back(row);
  }

  void add(const SlowdownRow& row) {
    if (options_.json) {
      Json entry{{"bytes", row.bytes}, {"matmul_us", row.weft.alone}, {"slowdown", row.weft.factor}};
      if (row.peer) entry.update({{"peer_matmul_us", row.peer->alone}, {"peer_slowdown", row.peer->factor}});
      json_.add(entry);
      return;
    }
    writeOutput(fmt::format("{:>8} {:11.1f} {:8.2f}x{}\n", sizeText(row.bytes), row.weft.alone, row.weft.factor,
                            row.peer ? fmt::format(" {:8.2f}x", row.peer->factor) : ""));
  }

  void close(const std::optional<HostCost>& hostCost) {
    const std::optional<double> mean = panels_.back().meanRatio = meanRatio();
    if (options_.json) {
      Json summary{{"mean_ratio", orNull(mean)}};
      if (hostCost) summary.update({{"host_us", hostCost->call}, {"empty_launch_host_us", hostCost->emptyLaunch}});
      json_.close(summary);
      writeOutput(panels_.size() > 1 && panels_.size() == workloads_ ? "]\n" : "\n");
      return;
    }
    if (!peerName_.empty() && !rows().empty()) {
      const Row& worst = *std::ranges::min_element(rows(), {}, &Row::ratio);
      fmt::print("The ratio is the peer's time over Weft's. Lowest: {:.2f}x at {}.\n", worst.ratio(),
                 sizeText(worst.bytes));
    }
    if (mean) fmt::print("Geometric mean at 1K, 16K, 256K, 4M and 64M: {:.2f}x.\n", *mean);
    if (hostCost) {
      fmt::print("Host time to start a call of 1K: {:.2f} us; to launch an empty kernel: {:.2f} us.\n", hostCost->call,
                 hostCost->emptyLaunch);
    }
    flushOutput();
  }

  /// Of all that has been added.
  Plot plot() const { return {caption("Time"), peerName_.empty() ? "" : peerOf(options_), panels_}; }

 private:
  std::vector<std::string> caption(std::string_view unit) const {
    std::vector<std::string> lines = describeSetting(options_, placement_);
    const std::string libraries =
        fmt::format("Weft {}{}{}", version(), options_.throughNccl() ? " through NCCL's interface" : "",
                    peerName_.empty() ? "" : " against " + peerName_);
    if (options_.besideMatmul) {
      lines.push_back(libraries + ". Rank 1 is late, and rank 0 multiplies matrices while its call waits.");
      lines.push_back(fmt::format("A product of {0} x {0} in BFloat16: its time beside the call, over its time alone.",
                                  Matmul::kSide));
      return lines;
    }
    lines.push_back(fmt::format("{}. {} per call{}, for the slowest rank; every result is checked.", libraries, unit,
                                options_.onGpu() ? " in a graph" : ""));
    if (benchmark_.peer().hasVariants()) lines.emplace_back(kNcclAtItsBest);
    return lines;
  }

  /// Of the workload that is open.
  const std::vector<Row>& rows() const { return panels_.back().rows; }

  void printPreamble() const {
    for (const std::string& line : caption("Microseconds")) fmt::print("{}\n", line);
    const std::optional<StartCost>& peer = benchmark_.peerStart();
    fmt::print("To start, through the first all-reduce: Weft {}{}.\n", textOf(benchmark_.weftStart()),
               peer ? fmt::format("; {} {}", peerOf(options_), textOf(*peer)) : "");
  }

  /// Geometric, over 1K, 16K, 256K, 4M and 64M, if all of those were measured.
  std::optional<double> meanRatio() const {
    double product = 1;
    int sizes = 0;
    for (uint64_t bytes = 1 << 10; bytes <= 64 << 20; bytes *= 16, ++sizes) {
      const auto row = std::ranges::find(rows(), bytes, &Row::bytes);
      if (row == rows().end() || !row->peer) return std::nullopt;
      product *= row->ratio();
    }
    return std::pow(product, 1.0 / sizes);
  }

  const BenchOptions& options_;
  const Placement& placement_;
  const Benchmark& benchmark_;
  const std::string peerName_;
  const size_t workloads_ = options_.workloads().size();
  std::vector<Plot::Panel> panels_;
  JsonReport json_;
};

void checkPlotFile(const BenchOptions& options) {
  if (!options.plot) return;
  if (strcasecmp(std::filesystem::path(*options.plot).extension().c_str(), ".svg") != 0) {
    throw Error(fmt::format("--plot draws SVG, and \"{}\" does not end in .svg", *options.plot),
                ErrorCode::InvalidUsage);
  }
  checkCanSave(*options.plot);
}

void prepareBench(const BenchOptions& options, bool isRank) {
  if (!isRank) checkPlotFile(options);
}

void benchAsRank(const BenchOptions& options, Ranks& ranks) {
  requireOfAll(ranks, [&] {
    if (ranks.rank() == 0) checkPlotFile(options);
  });
  warnIfTraced(ranks);
  const Placement placement(ranks, options.onGpu(), options.share == "threads");
  Benchmark benchmark(options, ranks, placement);
  std::optional<Report> report;
  if (ranks.rank() == 0) report.emplace(options, placement, benchmark);
  for (const Workload& workload : options.workloads()) {
    const auto add = [&](const auto& row) {
      if (report) report->add(row);
    };
    if (report) report->open(workload);
    for (const uint64_t bytes : options.byteCountsOf(workload)) {
      options.besideMatmul ? add(benchmark.measureSlowdown(workload, bytes)) : add(benchmark.measure(workload, bytes));
    }
    std::optional<HostCost> hostCost;
    if (options.hasOneTypeAndOperation() && !options.besideMatmul) hostCost = benchmark.measureHostCost(workload);
    if (report) report->close(hostCost);
  }
  if (report && options.plot) save(*options.plot, [&] { return drawSvg(report->plot()); });
}

}  // namespace

int benchCollectives(const BenchOptions& options, const std::vector<std::string>& arguments) {
  return runOnRanks(options, arguments, {prepareBench, benchAsRank});
}

}  // namespace weft::cli
