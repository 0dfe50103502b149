#include "cli/bench/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <weft/version.hpp>

#include "cli/common/output.hpp"

namespace weft::cli {

namespace {

constexpr int kJsonVersion = 1;

/// The members of an object, without its braces.
std::string membersOf(const Json& object) {
  const std::string text = toText(object);
  return text.substr(1, text.size() - 2);
}

std::string textOf(const StartCost& cost) {
  return fmt::format("{:.1f} ms", cost.milliseconds) +
         (cost.gpuMiB ? fmt::format(" and {:.0f} MiB of GPU memory a rank", *cost.gpuMiB) : "");
}

const char* typeOf(const BenchOptions& options) { return options.onGpu() ? "Float16" : "Float32"; }
const char* buffersOf(const BenchOptions& options) { return options.registered ? "registered" : "plain"; }
const char* peerOf(const BenchOptions& options) { return options.onGpu() ? "NCCL" : "MPI"; }

}  // namespace

std::vector<std::string> describeSetting(const BenchOptions& options, const Placement& placement) {
  std::vector<std::string> lines{fmt::format("{} on {} buffers, {} ranks on {}", typeOf(options), buffersOf(options),
                                             options.ranks, placement.hardware)};
  if (options.overTcp) {
    lines.emplace_back("Each rank pretends to have a host of its own, so data goes over TCP.");
  } else if (placement.hosts > 1) {
    lines.push_back(fmt::format("The ranks are on {} hosts.", placement.hosts));
  }
  if (const std::string& sharing = placement.sharing; !sharing.empty()) {
    lines.push_back(
        fmt::format("The ranks share a GPU, {}. These figures show software cost, and say nothing about links.",
                    sharing == "mps" ? "through MPS" : (sharing == "threads" ? "as " : "in ") + sharing));
  }
  return lines;
}

Report::Report(const BenchOptions& options, const Placement& placement, const Contest& contest)
    : options_(options), placement_(placement), contest_(contest), peerName_(contest.peerName()) {
  if (!options.json) printPreamble();
}

std::vector<std::string> Report::caption(std::string_view unit) const {
  std::vector<std::string> lines = describeSetting(options_, placement_);
  lines.push_back(fmt::format("Weft {}{}{}. {} per call{}, for the slowest rank; every result is checked.", version(),
                              options_.throughNccl() ? " through NCCL's interface" : "",
                              peerName_.empty() ? "" : " against " + peerName_, unit,
                              options_.onGpu() ? " in a graph" : ""));
  return lines;
}

Plot Report::plot() const { return {caption("Time"), peerName_.empty() ? "" : peerOf(options_), panels_}; }

void Report::printPreamble() const {
  for (const std::string& line : caption("Microseconds")) fmt::print("{}\n", line);
  const std::optional<StartCost>& peer = contest_.peerStart();
  fmt::print("To start, through the first all-reduce: Weft {}{}.\n", textOf(contest_.weftStart()),
             peer ? fmt::format("; {} {}", peerOf(options_), textOf(*peer)) : "");
}

void Report::open(Collective collective) {
  panels_.push_back({nameOf(collective), {}, std::nullopt});
  if (options_.json) {
    Json head{{"format", kJsonVersion},
              {"weft", version()},
              {"collective", nameOf(collective)},
              {"interface", options_.interface},
              {"type", typeOf(options_)},
              {"buffers", buffersOf(options_)},
              {"ranks", options_.ranks},
              {"hosts", placement_.hosts},
              {"device", options_.device},
              {"hardware", placement_.hardware},
              {"gpu_shared_through", placement_.sharing.empty() ? Json() : Json(placement_.sharing)},
              {"peer", peerName_.empty() ? Json() : Json(peerName_)}};
    const auto addStart = [&](const std::string& prefix, const StartCost& cost) {
      head[prefix + "start_ms"] = cost.milliseconds;
      if (cost.gpuMiB) head[prefix + "start_gpu_mib"] = *cost.gpuMiB;
    };
    addStart("", contest_.weftStart());
    if (const std::optional<StartCost>& peer = contest_.peerStart()) addStart("peer_", *peer);
    if (options_.collectives.size() > 1) writeOutput(panels_.size() == 1 ? "[" : ",");
    writeOutput('{' + membersOf(head) + ",\"rows\":[");
    return;
  }
  const std::string peer = peerName_.empty() ? "" : peerOf(options_);
  std::string heading = fmt::format("{:>8} {:>11} {:>9}", "size", "Weft", "GB/s");
  if (!peer.empty()) heading += fmt::format(" {:>11} {:>8}", peer, "ratio");
  if (options_.onGpu()) heading += fmt::format("   no graph: {:>9} {:>11}", "Weft", peer);
  writeOutput(fmt::format("\n{}\n{}\n", nameOf(collective), heading));
}

void Report::add(const Row& row) {
  const double gigabytesPerSecond = static_cast<double>(row.exactBytes) / row.weft.call / 1e3;
  if (options_.json) {
    Json entry{{"bytes", row.bytes}, {"us", row.weft.call}, {"gb_per_s", gigabytesPerSecond}};
    if (!row.algorithm.empty()) entry["algorithm"] = row.algorithm;
    if (row.weft.withoutGraph) entry["us_without_graph"] = *row.weft.withoutGraph;
    if (row.peer) entry.update({{"peer_us", row.peer->call}, {"ratio", row.ratio()}});
    if (row.peer && row.peer->withoutGraph) entry["peer_us_without_graph"] = *row.peer->withoutGraph;
    writeOutput((rows().empty() ? "\n" : ",\n") + entry.dump());
  } else {
    std::string line = fmt::format("{:>8} {:11.2f} {:9.2f}", sizeText(row.bytes), row.weft.call, gigabytesPerSecond);
    if (row.peer) line += fmt::format(" {:11.2f} {:7.2f}x", row.peer->call, row.ratio());
    if (row.weft.withoutGraph) line += fmt::format("{:22.2f}", *row.weft.withoutGraph);
    if (row.peer && row.peer->withoutGraph) line += fmt::format(" {:11.2f}", *row.peer->withoutGraph);
    writeOutput(line + '\n');
  }
  panels_.back().rows.push_back(row);
}

std::optional<double> Report::meanRatio() const {
  double product = 1;
  int sizes = 0;
  for (uint64_t bytes = 1 << 10; bytes <= 64 << 20; bytes *= 16, ++sizes) {
    const auto row = std::ranges::find(rows(), bytes, &Row::bytes);
    if (row == rows().end() || !row->peer) return std::nullopt;
    product *= row->ratio();
  }
  return std::pow(product, 1.0 / sizes);
}

void Report::close(const std::optional<HostCost>& hostCost) {
  const std::optional<double> mean = panels_.back().meanRatio = meanRatio();
  if (options_.json) {
    Json summary{{"mean_ratio", orNull(mean)}};
    if (hostCost) summary.update({{"host_us", hostCost->call}, {"empty_launch_host_us", hostCost->emptyLaunch}});
    writeOutput("\n]," + membersOf(summary) +
                (panels_.size() > 1 && panels_.size() == options_.collectives.size() ? "}]\n" : "}\n"));
    return;
  }
  if (!peerName_.empty()) {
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

}  // namespace weft::cli
