// Starts the two ranks of the benchmark, and is also what each of them runs.

#include <fmt/format.h>

#include "cli/bench/options.hpp"
#include "cli/bench/rig.hpp"
#include "cli/channels/measure.hpp"
#include "cli/channels/nics.hpp"
#include "cli/channels/report.hpp"
#include "cli/common/mps.hpp"

namespace weft::cli {

namespace {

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
