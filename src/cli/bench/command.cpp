#include <fmt/format.h>
#include <strings.h>

#include <filesystem>
#include <weft/internal/diagnosis.hpp>

#include "cli/bench/ranks.hpp"
#include "cli/bench/report.hpp"
#include "cli/common/saving.hpp"

namespace weft::cli {

namespace {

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
  if (ranks.rank() == 0 && detail::isTraced()) {
    fmt::print(stderr, "weft: WEFT_TRACE is set, which slows each of Weft's calls by microseconds\n");
  }
  const Placement placement(ranks, options.onGpu(), options.share == "threads");
  Contest contest(options, ranks, placement);
  std::optional<Report> report;
  if (ranks.rank() == 0) report.emplace(options, placement, contest);
  for (const Collective collective : options.collectives) {
    if (report) report->open(collective);
    for (const uint64_t bytes : options.byteCountsOf(collective)) {
      const Row row = contest.measure(collective, bytes);
      if (report) report->add(row);
    }
    const std::optional<HostCost> hostCost = contest.measureHostCost(collective);
    if (report) report->close(hostCost);
  }
  if (report && options.plot) save(*options.plot, [&] { return drawSvg(report->plot()); });
}

}  // namespace

int benchCollectives(const BenchOptions& options, const std::vector<std::string>& arguments) {
  return runOnRanks(options, arguments, {prepareBench, benchAsRank});
}

}  // namespace weft::cli
