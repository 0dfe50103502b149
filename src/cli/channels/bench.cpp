// Starts the two ranks of the benchmark, and is also what each of them runs.

#include <fmt/format.h>

#include "cli/channels/measure.hpp"
#include "cli/channels/nics.hpp"
#include "cli/channels/report.hpp"
#include "cli/mps.hpp"

namespace weft::cli {

namespace {

void measureIbModes(const ChannelOptions& options, Ranks& ranks, const Nics& nics, ChannelReport& report) {
  std::string refusals;
  bool anyRan = false;
  for (const IbMode& mode : kIbModes) {
    const EndpointConfig config = nics.select(mode);
    if (const std::optional<std::string> refusal = nics.refusalOf(config)) {
      report.skip(mode, *refusal);
      refusals += fmt::format("\n  {}: {}", mode.name, *refusal);
      continue;
    }
    measureChannels(options, ranks, config, [&](const Figure& figure) { report.add("ib", &mode, figure); });
    anyRan = true;
  }
  if (!anyRan) throw Error("no mode of InfiniBand can be used:" + refusals, ErrorCode::InvalidUsage);
}

void runRank(const ChannelOptions& options, bool sharesGpu) {
  Ranks ranks;
  if (ranks.size() != 2) throw Error("this benchmark needs exactly two ranks", ErrorCode::InvalidUsage);
  const Device device = options.onGpu() ? Device(DeviceType::GPU, ranks.rank() % countGpus()) : Device(DeviceType::CPU);
  std::optional<Nics> nics;
  if (options.overIb()) nics.emplace(ranks, device);
  ChannelReport report(options, ranks, sharesGpu, nics);
  const auto measure = [&](const std::string& name, Transport transport) {
    if (!options.transport.empty() && options.transport != name) return;
    measureChannels(options, ranks, {transport, device},
                    [&](const Figure& figure) { report.add(name, nullptr, figure); });
  };
  measure("ipc", options.onGpu() ? Transport::CudaIpc : Transport::SharedMemory);
  measure("tcp", Transport::Ethernet);
  if (nics) measureIbModes(options, ranks, *nics, report);
  report.close();
}

int refuse(const char* reason) {
  fmt::print(stderr, "weft: {}\n", reason);
  return kUsageStatus;
}

}  // namespace

int benchChannels(ChannelOptions options, const std::vector<std::string>& arguments) {
  if (!options.isRank) holdSignals();  // Before the GPU driver starts threads, to which they could be delivered.
  if (options.overIb()) Nics::prepare();
  const int gpus = options.device == "cpu" ? 0 : countGpus();
  if (options.device.empty()) options.device = gpus > 0 ? "gpu" : "cpu";
  if (options.onGpu() && gpus == 0) return refuse(kNoGpu);
  if (options.isRank) {
    if (gpus == 1) PrivateMps::leaveInterruptsToLauncher();
    runRank(options, gpus == 1);
    return 0;
  }

  Command command{ownPath()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), {"--as-rank", "--device", options.device});
  if (gpus != 1) return run(ranksOf(command, 2));
  if (!PrivateMps::available()) return refuse("two processes need two GPUs, or MPS (nvidia-cuda-mps-control)");
  return PrivateMps::run(ranksOf(command, 2));
}

}  // namespace weft::cli
