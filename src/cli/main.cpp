#include <CLI/CLI.hpp>
#include <weft/experts.hpp>
#include <weft/version.hpp>

#include "cli/bench/expert_options.hpp"
#include "cli/bench/norm_options.hpp"
#include "cli/bench/options.hpp"
#include "cli/channels/bench.hpp"
#include "cli/commands.hpp"
#include "cli/common/output.hpp"
#include "cli/common/processes.hpp"
#include "cli/doctor/doctor.hpp"
#include "cli/tune/tune.hpp"

namespace weft::cli {
namespace {

constexpr int kMaxProcesses = 4096;

template <size_t Count>
CLI::IsMember isOneOf(const std::array<const char*, Count>& names) {
  std::vector<std::string> words(names.begin(), names.end());
  words.emplace_back("all");
  return CLI::IsMember(words);
}

/// Those that the words name, each once; "all" names every one.
template <class Enum, size_t Count>
std::vector<Enum> named(const std::array<const char*, Count>& names, const std::vector<std::string>& words) {
  std::vector<Enum> values;
  for (const std::string& word : words) {
    for (size_t index = 0; index < Count; ++index) {
      const auto value = static_cast<Enum>(index);
      if ((word == "all" || word == names[index]) && std::ranges::count(values, value) == 0) values.push_back(value);
    }
  }
  return values;
}

template <class Enum, size_t Count>
void describeList(CLI::App& command, const std::string& option, std::vector<Enum>& values,
                  const std::array<const char*, Count>& names, const std::string& description) {
  const auto take = [&values, &names](const std::vector<std::string>& words) { values = named<Enum>(names, words); };
  command.add_option_function<std::vector<std::string>>(option, take, description)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all()
      ->check(isOneOf(names));
}

void describeDevice(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "Where the buffers live; the GPU if there is one")
      ->transform(CLI::IsMember({"cpu", "gpu"}, CLI::ignore_case));
}

void describeRanks(CLI::App& command, BenchOptions& options) {
  command.option_defaults()->take_last();
  command.add_option("-n,--ranks", options.ranks, "The number of ranks: 2, or those of the launcher")
      ->check(CLI::Range(1, kMaxProcesses));
  describeDevice(command, options.device);
  command.add_option("--share", options.share, "How ranks share a GPU if there are too few; MPS where it is installed")
      ->transform(CLI::IsMember({"mps", "threads"}, CLI::ignore_case));
  command.add_flag("--as-rank", options.isRank)->group("");
}

void describePeer(CLI::App& command, BenchOptions& options, const std::vector<std::string>& libraries) {
  command.add_option("--against", options.against, "Also measure this library, on the same buffers")
      ->transform(CLI::IsMember(libraries, CLI::ignore_case));
  command.add_option("--nccl", options.ncclLibrary, "The file of NCCL to load")->capture_default_str();
  command.add_flag("--nccl-default", options.keepsNcclDefault,
                   "Time only NCCL's own choice of protocol, not the fastest at each size");
}

void describeRoutes(CLI::App& command, BenchOptions& options) {
  CLI::Option* hosts =
      command
          .add_option("--hosts", options.hosts, "Split the ranks evenly over pretended hosts, with TCP between them")
          ->check(CLI::Range(1, kMaxProcesses));
  command
      .add_flag("--tcp", options.overTcp, "Put each rank on a pretended host of its own, so that data goes over TCP")
      ->excludes(hosts);
  command.add_flag("--no-peer-access", options.withoutPeerAccess, "Keep the ranks from mapping each other's memory");
}

void describeBench(CLI::App& command, BenchOptions& options, std::vector<std::string>& collectives) {
  command.add_option("collectives", collectives, "Any of " + isOneOf(kCollectiveNames).get_description())
      ->delimiter(',');
  // Only after parsing, or the value of a misspelt option would get the blame.
  command.callback([&] {
    for (const std::string& word : collectives) {
      if (const std::string problem = isOneOf(kCollectiveNames)(word); !problem.empty())
        throw CLI::ValidationError(problem + "; the other benchmarks are channels, experts and rms-norm");
    }
    options.collectives = named<Collective>(kCollectiveNames, collectives);
  });
  describeRanks(command, options);
  command
      .add_option("--sizes", options.sizes,
                  "The first and last size of the larger buffer; K, M and G are powers of 1024")
      ->capture_default_str();
  command.add_option("--factor", options.factor, "From one size to the next")
      ->check(CLI::Range(2, 1 << 20))
      ->capture_default_str();
  describeList(command, "--types", options.types, kTypeNames, "With commas; Float16 on a GPU, and Float32 on the CPU");
  describeList(command, "--operations", options.operations, kOperationNames, "With commas; sum if left out");
  describePeer(command, options, {"nccl", "mpi"});
  command.add_option("--interface", options.interface, "Call Weft through its Team, or through its libnccl.so.2")
      ->transform(CLI::IsMember({"team", "nccl"}, CLI::ignore_case))
      ->capture_default_str();
  describeRoutes(command, options);
  CLI::Option* beside =
      command.add_flag("--beside-matmul", options.besideMatmul,
                       "Time matrix products on a GPU beside an all-reduce of 2 ranks, one of them late");
  command.add_option("--cublas", options.cublasLibrary, "The file of cuBLAS to load for those")->needs(beside);
  command.add_flag("--registered", options.registered, "Use registered buffers; for NCCL, symmetric windows");
  command.add_flag("--json", options.json, "Print one JSON document instead of a table");
  command.add_option("--plot", options.plot, "Also draw the figures in this file")
      ->type_name("FILE.svg")
      ->excludes(beside);
}

void describeBench(CLI::App& command, ChannelOptions& options) {
  command.option_defaults()->take_last();
  describeDevice(command, options.device);
  command
      .add_option("--transport", options.transport,
                  "ipc: CudaIpc or SharedMemory; tcp: Ethernet; ib: InfiniBand in every mode. Left out, ipc and tcp")
      ->transform(CLI::IsMember({"ipc", "tcp", "ib"}, CLI::ignore_case));
  command.add_flag("--quick", options.quick, "Check that everything works, with rough figures");
  command.add_flag("--json", options.json, "Print one JSON document instead of a table");
  command.add_flag("--as-rank", options.isRank)->group("");
}

void describeTokens(CLI::App& command, std::vector<size_t>& tokens, const std::string& description) {
  command.add_option("--tokens", tokens, description)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all()
      ->check(CLI::Range(1, 1 << 20));
}

void describeBench(CLI::App& command, NormBenchOptions& options) {
  describeRanks(command, options.bench);
  describeTokens(command, options.tokens, "With commas; 1,4,16,64,1024 if left out");
  command.add_option("--hidden", options.hidden, "The elements of a token; a multiple of 8")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  describePeer(command, options.bench, {"nccl"});
  describeRoutes(command, options.bench);
  command.add_flag("--json", options.bench.json, "Print one JSON document instead of a table");
}

void describeBench(CLI::App& command, ExpertBenchOptions& options) {
  const CLI::Range count(1, 1 << 20);
  describeRanks(command, options.bench);
  describeTokens(command, options.tokens, "Of each rank, with commas; 1,16,128, and on a GPU also 4096");
  command.add_option("--hidden", options.hidden, "The elements of a token")->check(count)->capture_default_str();
  command.add_option("--experts", options.experts, "Of all ranks together")->check(count)->capture_default_str();
  command.add_option("--choices", options.choices, "The experts that each token chooses")
      ->check(CLI::Range(1, static_cast<int>(ExpertOptions::kMostChoices)))
      ->capture_default_str();
  describeList(command, "--routing", options.routings, kRoutingNames, "With commas; both if left out");
  command.add_option("--open-calls", options.openCalls, "How many open calls the buffer for packed rows has room for")
      ->check(CLI::Range(1, 2))
      ->capture_default_str();
  describePeer(command, options.bench, {"nccl"});
  describeRoutes(command, options.bench);
  command.add_flag("--json", options.bench.json, "Print one JSON document instead of a table");
}

void describeTune(CLI::App& command, TuneOptions& options) {
  describeRanks(command, options.bench);
  command.add_option("--sizes", options.bench.sizes, "The first and last size; others keep the built-in choice")
      ->capture_default_str();
  command.add_flag("--registered", options.bench.registered, "Measure on registered buffers");
  command.add_option("--passes", options.passes, "How often everything is measured; the median counts")
      ->check(CLI::Range(1, 99))
      ->capture_default_str();
  command.add_option("-o,--output", options.output, "The table to update: WEFT_TUNING, or ~/.config/weft/tuning")
      ->type_name("FILE");
  command.footer("Rows for another device or number of ranks are kept.");
}

int dispatch(int argc, char** argv) {
  CLI::App app("Weft moves data between GPUs, and between CPUs.", "weft");
  app.set_version_flag("--version", weft::version());
  app.require_subcommand(0, 1);

  int ranks = 0;
  CLI::App* run = app.add_subcommand("run", "Start ranks on this host: weft run -n N -- COMMAND [ARGUMENT...]");
  run->add_option("-n,--ranks", ranks, "The number of ranks")->required()->check(CLI::Range(1, kMaxProcesses));
  bool keepsGoing = false;
  run->add_flag("--keep-going", keepsGoing,
                "Let the others run on when a rank fails, for programs that shrink their team");
  run->footer("When a rank fails, the others get 5 s to finish and are then ended. The status is that of the first.");

  CLI::App* preload =
      app.add_subcommand("preload", "Run an NCCL program on Weft: weft preload -- COMMAND [ARGUMENT...]");

  int process = 0;
  bool asJson = false;
  CLI::App* status = app.add_subcommand("status", "Say what a running or stuck job is doing, and who holds it up");
  status->add_option("process", process, "A rank, or what started it. Left out, all of your jobs on this host")
      ->check(CLI::PositiveNumber);
  status->add_flag("--json", asJson, "Print one JSON document instead of text");

  DoctorOptions doctorOptions;
  CLI::App* doctor = app.add_subcommand("doctor", "Check this host or a launcher's hosts, and say how to fix them");
  doctor->add_flag("--json", doctorOptions.json, "Print one JSON document instead of text");
  doctor->add_option("--python", doctorOptions.python, "The Python whose PyTorch backend to try; else python3");
  doctor->add_option("--report-to", doctorOptions.reportTo)->group("");

  BenchOptions options;
  CLI::App* bench =
      app.add_subcommand("bench", "Time collectives, channels, experts or the fused norm, and check the results")
          ->require_subcommand(0, 1);
  std::vector<std::string> collectives;
  describeBench(*bench, options, collectives);
  ChannelOptions channelOptions;
  CLI::App* channels = bench->add_subcommand("channels", "Memory channels, port channels and connections of two ranks");
  describeBench(*channels, channelOptions);
  ExpertBenchOptions expertOptions;
  CLI::App* experts = bench->add_subcommand("experts", "Dispatch and combine, beside all-gather and reduce-scatter");
  describeBench(*experts, expertOptions);
  NormBenchOptions normOptions;
  CLI::App* norm = bench->add_subcommand("rms-norm", "The fused all-reduce and RMSNorm, beside the two in turn");
  describeBench(*norm, normOptions);
  for (CLI::App* other : {channels, experts, norm}) {
    other->callback([=] {
      if (bench->parse_order().empty()) return;
      throw CLI::ValidationError(other->get_name() +
                                 " runs without any collective, and its options come after its name");
    });
  }

  TuneOptions tuneOptions;
  CLI::App* tune =
      app.add_subcommand("tune", "Find the fastest algorithms here, and save a table that later jobs load");
  describeTune(*tune, tuneOptions);

  // The parser never sees the user's command, so it cannot reinterpret a word of it.
  char** separator = std::find(argv + 1, argv + argc, std::string_view("--"));
  const Command command(std::min(separator + 1, argv + argc), argv + argc);
  try {
    app.parse(static_cast<int>(separator - argv), argv);
    const bool takesCommand = *run || *preload;
    if (takesCommand && command.empty()) throw CLI::RequiredError("A command after --");
    if (!takesCommand && !command.empty()) throw CLI::ExtrasError(command);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }

  if (*run) {
    Job job = ranksOf(command, ranks);
    job.keepsGoing = keepsGoing;
    return cli::run(job);
  }
  if (*preload) return cli::preload(command);
  if (*status) return cli::status(process, asJson);
  if (*tune) return cli::tune(tuneOptions, {argv + 1, separator});
  if (*doctor) return cli::doctor(doctorOptions);
  if (!options.collectives.empty()) return benchCollectives(options, {argv + 1, separator});
  if (*channels) return benchChannels(channelOptions, {argv + 1, separator});
  if (*experts) return benchExperts(expertOptions, {argv + 1, separator});
  if (*norm) return benchNorm(normOptions, {argv + 1, separator});
  std::cerr << app.help();
  return kUsageStatus;
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  try {
    weft::cli::prepareOutput();
    const int status = weft::cli::dispatch(argc, argv);
    weft::cli::finishOutput();
    return status;
  } catch (const std::exception& error) {
    std::cerr << "weft: " + std::string(error.what()) + "\n";
    return 1;
  }
}
