// Starts the two ranks of the benchmark, and is also what each of them runs.

#include <fmt/format.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <weft/version.hpp>

#include "cli/channels/measure.hpp"
#include "cli/mps.hpp"

namespace weft::cli {

namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

void printFigure(const std::string& transport, const Figure& figure) {
  std::string line = fmt::format("{:<4} {:<48} {:10.2f} {:<5}", transport, figure.title, figure.value, figure.unit);
  if (figure.yardstick) {
    line +=
        fmt::format(" {:5.2f}x {} ({:.2f})", figure.value / *figure.yardstick, figure.yardstickName, *figure.yardstick);
  }
  std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << '\n' << std::flush;
}

Json toJson(const std::string& transport, const Figure& figure) {
  Json row{{"transport", transport}, {"name", figure.name}, {"value", figure.value}, {"unit", figure.unit}};
  if (figure.yardstick) row.update({{"yardstick", figure.yardstickName}, {"yardstick_value", *figure.yardstick}});
  return row;
}

void runRank(const ChannelOptions& options, bool sharesGpu) {
  Ranks ranks;
  const bool reports = ranks.rank() == 0;
  const std::string hardware = options.onGpu() ? describeGpus(ranks.size()) : describeCpu();
  if (reports && !options.json) {
    fmt::print("Channels: 2 processes on {}\n{}Weft {}. {}; every transfer is checked.\n\n", hardware,
               sharesGpu ? "They share a GPU, through MPS. These figures show software cost, and say nothing about "
                           "links.\n"
                         : "",
               version(), options.quick ? "One short run of each" : "Medians of five runs");
  }
  Json rows = Json::array();
  for (const std::string transport : {"ipc", "tcp"}) {
    if (!options.transport.empty() && options.transport != transport) continue;
    measureChannels(options, ranks, transport == "tcp", [&](const Figure& figure) {
      rows.push_back(toJson(transport, figure));
      if (reports && !options.json) printFigure(transport, figure);
    });
  }
  if (!reports || !options.json) return;
  const Json document{{"format", kJsonVersion},
                      {"weft", version()},
                      {"device", options.device},
                      {"hardware", hardware},
                      {"gpu_shared_through", sharesGpu ? Json("mps") : Json()},
                      {"quick", options.quick},
                      {"rows", rows}};
  std::cout << document.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
}

int refuse(const char* reason) {
  fmt::print(stderr, "weft: {}\n", reason);
  return kUsageStatus;
}

}  // namespace

int benchChannels(ChannelOptions options, const std::vector<std::string>& arguments) {
  if (!options.isRank) holdSignals();  // Before the GPU driver starts threads, to which they could be delivered.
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
