// Starts the two ranks of the benchmark, and is also what each of them runs.

#include <fmt/format.h>

#include <weft/version.hpp>

#include "cli/bench/harness.hpp"
#include "cli/bench/options.hpp"
#include "cli/channels/measure.hpp"
#include "cli/channels/nics.hpp"
#include "cli/common/mps.hpp"
#include "cli/common/output.hpp"

namespace weft::cli {
namespace {

/// Rank 0's output: a table that grows row by row, or one JSON document at the end.
class ChannelReport {
 public:
  ChannelReport(const ChannelOptions& options, const Ranks& ranks, const Placement& placement,
                const std::optional<Nics>& nics)
      : printsTable_(ranks.rank() == 0 && !options.json), printsJson_(ranks.rank() == 0 && options.json) {
    const bool sharesGpu = !placement.sharing.empty();
    document_ = {{"format", kJsonVersion},   {"weft", version()},
                 {"device", options.device}, {"hardware", placement.hardware},
                 {"hosts", placement.hosts}, {"gpu_shared_through", sharesGpu ? Json("mps") : Json()},
                 {"quick", options.quick}};
    printLine("Channels: 2 processes on " + placement.hardware);
    if (placement.hosts > 1) printLine("They are on two hosts.");
    if (sharesGpu)
      printLine("They share a GPU, through MPS. These figures show software cost, and say nothing about links.");
    if (nics) describe(*nics, placement.hosts == 1);
    printLine(fmt::format("Weft {}. {}; every transfer is checked.\n", version(),
                          options.quick ? "One short run of each" : "Medians of five runs"));
  }

  /// `mode` is null except on InfiniBand.
  void add(const std::string& transport, const IbMode* mode, const Figure& figure) {
    Json row{{"transport", transport}, {"name", figure.name}, {"value", figure.value}, {"unit", figure.unit}};
    if (mode != nullptr) row["mode"] = mode->name;
    std::string line = fmt::format("{:<4} {:<48} {:10.2f} {:<5}", mode != nullptr ? labelOf(*mode) : transport,
                                   figure.title, figure.value, figure.unit);
    if (figure.baseline) {
      row.update({{"yardstick", figure.baselineName}, {"yardstick_value", *figure.baseline}});
      line +=
          fmt::format(" {:5.2f}x {} ({:.2f})", figure.value / *figure.baseline, figure.baselineName, *figure.baseline);
    }
    document_["rows"].push_back(row);
    printLine(line.substr(0, line.find_last_not_of(' ') + 1));
  }

  void skip(const IbMode& mode, const std::string& reason) {
    document_["skipped"].push_back({{"mode", mode.name}, {"reason", reason}});
    printLine(labelOf(mode) + " skipped: " + reason);
  }

  void close() const {
    if (printsJson_) writeOutput(toText(document_) + '\n');
  }

 private:
  static constexpr int kJsonVersion = 1;

  static std::string labelOf(const IbMode& mode) { return fmt::format("ib {:<15}", mode.name); }

  void describe(const Nics& nics, bool onOneHost) {
    const std::string& first = nics.names()[0];
    const std::string& second = nics.names()[1];
    std::string note;
    if (const std::optional<std::string> library = Nics::replacement()) {
      note = fmt::format("WEFT_IBV_SO replaces libibverbs with {}, so these are not network figures.", *library);
    } else if (onOneHost && first == second) {
      note = "The ranks share a NIC, so these figures say nothing about its link.";
    }
    document_.update({{"nics", nics.names()}, {"note", orNull(note)}, {"skipped", Json::array()}});
    printLine(fmt::format("Rank 0 uses the NIC {}, and rank 1 uses {}.", first, second));
    if (!note.empty()) printLine(note);
  }

  void printLine(const std::string& line) const {
    if (printsTable_) writeOutput(line + '\n');
  }

  const bool printsTable_;
  const bool printsJson_;
  Json document_;
};

constexpr const char* kNeedsMps = "two processes need two GPUs, or MPS (nvidia-cuda-mps-control)";

void measureIbModes(const ChannelOptions& options, Ranks& ranks, const Placement& placement, const Nics& nics,
                    ChannelReport& report) {
  std::string refusals;
  bool anyRan = false;
  for (const IbMode& mode : kIbModes) {
    const EndpointConfig config = nics.select(mode);
    if (const std::optional<std::string> refusal = nics.refusalOf(config)) {
      report.skip(mode, *refusal);
      refusals += fmt::format("\n  {}: {}", mode.name, *refusal);
      continue;
    }
    measureChannels(options, ranks, placement, config, [&](const Figure& figure) { report.add("ib", &mode, figure); });
    anyRan = true;
  }
  if (!anyRan) throw Error("no mode of InfiniBand can be used:" + refusals, ErrorCode::InvalidUsage);
}

void runRank(const ChannelOptions& options) {
  Ranks ranks;
  if (ranks.size() != 2) throw Error("this benchmark needs exactly two ranks", ErrorCode::InvalidUsage);
  const Placement placement(ranks, options.onGpu());
  if (placement.sharing == "time slices") throw Error(kNeedsMps, ErrorCode::InvalidUsage);
  if (placement.hosts > 1 && options.transport == "ipc") {
    throw Error("--transport ipc needs both ranks on one host", ErrorCode::InvalidUsage);
  }
  const Device device = placement.device;
  std::optional<Nics> nics;
  if (options.overIb()) nics.emplace(ranks, device);
  ChannelReport report(options, ranks, placement, nics);
  const auto measure = [&](const std::string& name, Transport transport) {
    if (!options.transport.empty() && options.transport != name) return;
    measureChannels(options, ranks, placement, {transport, device},
                    [&](const Figure& figure) { report.add(name, nullptr, figure); });
  };
  if (placement.hosts == 1) measure("ipc", options.onGpu() ? Transport::CudaIpc : Transport::SharedMemory);
  measure("tcp", Transport::Ethernet);
  if (nics) measureIbModes(options, ranks, placement, *nics, report);
  report.close();
}

int refuse(const char* reason) {
  fmt::print(stderr, "weft: {}\n", reason);
  return kUsageStatus;
}

}  // namespace

int benchChannels(ChannelOptions options, const std::vector<std::string>& arguments) {
  const bool isRank = options.isRank || countLaunchedRanks() > 1;
  if (!isRank) holdSignals();  // Before the GPU driver starts threads, to which they could be delivered.
  if (options.overIb()) Nics::prepare();
  const int gpus = options.device == "cpu" ? 0 : countGpus();
  if (options.device.empty()) options.device = gpus > 0 ? "gpu" : "cpu";
  if (options.onGpu() && gpus == 0) return refuse(kNoGpu);
  if (isRank) {
    if (options.isRank && gpus == 1) PrivateMps::leaveInterruptsToLauncher();
    runRank(options);
    return 0;
  }

  Command command{ownPath()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), {"--as-rank", "--device", options.device});
  keepToLoopback();
  if (gpus != 1) return run(ranksOf(command, 2));
  if (!PrivateMps::available()) return refuse(kNeedsMps);
  return PrivateMps::run(ranksOf(command, 2));
}

}  // namespace weft::cli
