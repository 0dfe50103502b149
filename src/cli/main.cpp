#include <CLI/CLI.hpp>
#include <weft/team.hpp>
#include <weft/version.hpp>

#include "cli/bench/options.hpp"
#include "cli/channels/bench.hpp"
#include "cli/processes.hpp"

namespace {

using weft::cli::BenchOptions;
using weft::cli::kUsageStatus;

constexpr int kMaxProcesses = 4096;

void describeBench(CLI::App& command, BenchOptions& options) {
  command.option_defaults()->take_last();
  command.add_option("-n,--ranks", options.ranks, "The number of ranks")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  command.add_option("--device", options.device, "Where the buffers live; the GPU if there is one")
      ->transform(CLI::IsMember({"cpu", "gpu"}, CLI::ignore_case));
  command.add_option("--sizes", options.sizes, "The first and last size in bytes; K, M and G are powers of 1024")
      ->capture_default_str();
  command.add_option("--factor", options.factor, "From one size to the next")
      ->check(CLI::Range(2, 1 << 20))
      ->capture_default_str();
  command.add_option("--against", options.against, "Also measure this library, on the same buffers")
      ->transform(CLI::IsMember({"nccl", "mpi"}, CLI::ignore_case));
  command.add_option("--nccl", options.ncclLibrary, "The file of NCCL to load")->capture_default_str();
  command.add_flag("--registered", options.registered, "Use registered buffers; for NCCL, symmetric windows");
  command.add_option("--share", options.share, "How ranks share a GPU if there are too few; MPS where it is installed")
      ->transform(CLI::IsMember({"mps", "threads"}, CLI::ignore_case));
  command.add_flag("--json", options.json, "Print one JSON document instead of a table");
  command.add_flag("--as-rank", options.isRank)->group("");
}

void describeBench(CLI::App& command, weft::cli::ChannelOptions& options) {
  command.option_defaults()->take_last();
  command.add_option("--device", options.device, "Where the buffers live; the GPU if there is one")
      ->transform(CLI::IsMember({"cpu", "gpu"}, CLI::ignore_case));
  command
      .add_option("--transport", options.transport,
                  "ipc: CudaIpc or SharedMemory; tcp: Ethernet; ib: InfiniBand in every mode. Left out, ipc and tcp")
      ->transform(CLI::IsMember({"ipc", "tcp", "ib"}, CLI::ignore_case));
  command.add_flag("--quick", options.quick, "Check that everything works, with rough figures");
  command.add_flag("--json", options.json, "Print one JSON document instead of a table");
  command.add_flag("--as-rank", options.isRank)->group("");
}

int dispatch(int argc, char** argv) {
  CLI::App app("Weft moves data between GPUs, and between CPUs.", "weft");
  app.set_version_flag("--version", weft::version());
  app.require_subcommand(0, 1);

  int ranks = 0;
  CLI::App* run = app.add_subcommand("run", "Start ranks on this host: weft run -n N -- COMMAND [ARGUMENT...]");
  run->add_option("-n,--ranks", ranks, "The number of ranks")->required()->check(CLI::Range(1, kMaxProcesses));
  run->footer("When a rank fails, the others get 5 s to finish and are then ended. The status is that of the first.");

  BenchOptions options;
  CLI::App* bench =
      app.add_subcommand("bench", "Time a collective or the channels, and check the results")->require_subcommand(0, 1);
  CLI::App* allReduce = bench->add_subcommand("all-reduce", "Sum Float16 on the GPU, or Float32 on the CPU");
  describeBench(*allReduce, options);
  weft::cli::ChannelOptions channelOptions;
  CLI::App* channels = bench->add_subcommand("channels", "Memory channels, port channels and connections of two ranks");
  describeBench(*channels, channelOptions);

  // The parser never sees the user's command, so it cannot reinterpret a word of it.
  char** separator = std::find(argv + 1, argv + argc, std::string_view("--"));
  const weft::cli::Command command(std::min(separator + 1, argv + argc), argv + argc);
  try {
    app.parse(static_cast<int>(separator - argv), argv);
    if (*run && command.empty()) throw CLI::RequiredError("A command after --");
    if (!*run && !command.empty()) throw CLI::ExtrasError(command);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }

  if (*run) return weft::cli::run(weft::cli::ranksOf(command, ranks));
  if (*allReduce) return benchAllReduce(options, {argv + 1, separator});
  if (*channels) return benchChannels(channelOptions, {argv + 1, separator});
  std::cerr << app.help();
  return kUsageStatus;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "weft: " + std::string(error.what()) + "\n";
    return 1;
  }
}
