// Starts the ranks of the benchmark, and is also what each of them runs.

#include <fmt/format.h>

#include <future>

#include "cli/bench/mpi_module.hpp"
#include "cli/bench/nccl.hpp"
#include "cli/bench/report.hpp"
#include "cli/mps.hpp"
#include "cli/processes.hpp"

namespace weft::cli {

namespace {

/// The blocks that Weft's ranks divide on a shared GPU. NCCL gets the same.
constexpr int kSharedGpuBlocks = 128;

[[noreturn]] void reject(const std::string& message) { throw Error(message, ErrorCode::InvalidUsage); }

void runRank(const BenchOptions& options, Ranks& ranks, const TeamMaker& makeTeam) {
  const std::unique_ptr<Rig> rig = (options.onGpu() ? makeGpuRig : makeCpuRig)(options, ranks, makeTeam);
  std::optional<Report> report;
  if (ranks.rank() == 0) report.emplace(options, *rig);
  for (const uint64_t bytes : options.byteCounts()) {
    Row row{bytes, rig->measure(Contender::Weft, bytes), std::nullopt};
    if (!options.against.empty()) row.peer = rig->measure(Contender::Peer, bytes);
    ranks.largest(0);  // A row is printed only once every rank has found its results right.
    if (report) report->add(row);
  }
  const std::optional<HostCost> hostCost = rig->measureHostCost();
  ranks.largest(0);
  if (report) report->close(hostCost);
}

void runThreads(const BenchOptions& options) {
  const UniqueId id = randomId();
  std::vector<std::future<void>> threads;
  threads.reserve(options.ranks);
  for (int rank = 0; rank < options.ranks; ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      const auto bootstrap = std::make_shared<TcpBootstrap>(rank, options.ranks);
      bootstrap->initialize(id);
      Ranks ranks(bootstrap);
      runRank(options, ranks, [&](Device device) { return Team(bootstrap, {device}); });
    }));
  }
  // A rank's failure makes the others fail too, so the cause may be in any of the errors.
  std::string errors;
  for (std::future<void>& thread : threads) {
    try {
      thread.get();
    } catch (const std::exception& error) {
      if (errors.find(error.what()) == std::string::npos) errors += fmt::format("\n  {}", error.what());
    }
  }
  if (!errors.empty()) throw Error("ranks failed:" + errors, ErrorCode::RemoteError);
}

/// Fills in what the user left open, and rejects what cannot work.
void settle(BenchOptions& options) {
  const bool wantsCpu = options.device == "cpu" || (options.device.empty() && options.against == "mpi");
  const int gpus = wantsCpu ? 0 : countGpus();
  if (options.device.empty()) options.device = gpus > 0 || options.against == "nccl" ? "gpu" : "cpu";
  if (options.onGpu() && gpus == 0) reject(kNoGpu);
  if (options.against == (options.onGpu() ? "mpi" : "nccl")) {
    reject(fmt::format("--against {} does not go with --device {}", options.against, options.device));
  }
  options.byteCounts();

  if (!options.onGpu() || gpus >= options.ranks) {
    options.share.clear();
  } else if (options.share.empty()) {
    options.share = PrivateMps::available() ? "mps" : "threads";
  }
  if (options.against == "nccl") {
    if (options.share == "threads")
      reject("ranks can share a GPU with NCCL only through MPS (nvidia-cuda-mps-control)");
    Nccl::check(options);
  } else if (options.against == "mpi") {
    if (!isInstalled("mpirun")) reject("--against mpi needs Open MPI's mpirun, which is not on the PATH");
    loadMpiModule();
  }
}

Job underMpirun(const Command& command, int ranks) {
  Command launcher{"mpirun", "-n", std::to_string(ranks), "--oversubscribe", "--allow-run-as-root"};
  // Shared memory for the data, and no network beyond loopback.
  launcher.insert(launcher.end(), {"--mca", "pml", "ob1", "--mca", "btl", "^tcp,openib,ofi,uct"});
  launcher.insert(launcher.end(), {"--mca", "oob_tcp_if_include", "lo"});
  launcher.insert(launcher.end(), command.begin(), command.end());
  return {launcher, {{}}, {}};
}

int launch(const BenchOptions& options, const std::vector<std::string>& arguments) {
  Command command{ownPath()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), {"--as-rank", "--device", options.device});
  if (options.against == "mpi") return run(underMpirun(command, options.ranks));
  if (options.against == "nccl") setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  if (options.share.empty()) return run(ranksOf(command, options.ranks));

  command.insert(command.end(), {"--share", options.share});
  if (options.share == "threads") {
    // Streams that share a hardware queue wait for each other.
    return run({command, {{{"CUDA_DEVICE_MAX_CONNECTIONS", "32"}}}, {}});
  }
  const int sharers = (options.ranks + countGpus() - 1) / countGpus();
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
  setenv("NCCL_MAX_CTAS", std::to_string(kSharedGpuBlocks / sharers).c_str(), 0);
  return PrivateMps::run(ranksOf(command, options.ranks));
}

}  // namespace

int benchAllReduce(BenchOptions options, const std::vector<std::string>& arguments) {
  if (!options.isRank) {
    holdSignals();  // Before the GPU driver starts threads, to which they could be delivered.
    try {
      settle(options);
    } catch (const Error& error) {
      fmt::print(stderr, "weft: {}\n", error.what());
      return kUsageStatus;
    }
    return launch(options, arguments);
  }
  if (!options.onGpu() || countGpus() >= options.ranks) options.share.clear();
  if (options.share == "mps") PrivateMps::leaveInterruptsToLauncher();
  if (options.share == "threads") {
    runThreads(options);
  } else {
    Ranks ranks;
    runRank(options, ranks, [](Device device) { return Team::fromEnvironment({device}); });
  }
  return 0;
}

}  // namespace weft::cli
