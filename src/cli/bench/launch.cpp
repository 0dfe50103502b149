#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <weft/internal/diagnosis.hpp>

#include "cli/bench/backend.hpp"
#include "cli/bench/harness.hpp"
#include "cli/bench/ranks.hpp"
#include "cli/common/mps.hpp"
#include "cli/common/processes.hpp"

namespace weft::cli {

namespace {

/// The blocks that Weft's ranks divide on a shared GPU. NCCL gets the same.
constexpr int kSharedGpuBlocks = 128;

[[noreturn]] void reject(const std::string& message) { throw Error(message, ErrorCode::InvalidUsage); }

struct Refusal : Error {
  using Error::Error;
};

int refuseToMeasure(const BaseError& error) {
  fmt::print(stderr, "weft: {}\n", error.what());
  return kUsageStatus;
}

void runThreads(const BenchOptions& options, const RankProgram& program) {
  const UniqueId id = TcpBootstrap::createUniqueId();
  std::vector<std::future<void>> threads;
  threads.reserve(options.ranks);
  for (int rank = 0; rank < options.ranks; ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      const auto bootstrap = std::make_shared<TcpBootstrap>(rank, options.ranks);
      bootstrap->initialize(id);
      Ranks ranks(bootstrap);
      program.runRank(options, ranks);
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

void checkWorkloads(const BenchOptions& options) {
  if (options.operations != std::vector{Operation::Sum} && std::ranges::none_of(options.collectives, reduces)) {
    reject("--operations needs a collective that reduces");
  }
  for (const Workload& workload : options.workloads()) {
    options.byteCountsOf(workload);
    if (options.against == "mpi" && (workload.type != DataType::Float32 || workload.operation != Operation::Sum)) {
      reject("--against mpi takes only sums of Float32");
    }
  }
}

void settleHosts(BenchOptions& options) {
  if (options.overTcp) options.hosts = options.ranks;
  if (options.hosts <= 1) return;
  if (options.ranks % options.hosts != 0) {
    reject(fmt::format("{} ranks cannot be split evenly over --hosts {}", options.ranks, options.hosts));
  }
  if (options.against == "mpi" && options.hosts != options.ranks) {
    reject("MPI cannot pretend hosts of several ranks; with --against mpi, use --tcp");
  }
}

/// Fills in what the user left open, and rejects what cannot work.
void settle(BenchOptions& options, int launched) {
  if (launched > 1 && options.ranks != 0 && options.ranks != launched) {
    reject(fmt::format("-n {} does not go with the {} ranks that the launcher has started", options.ranks, launched));
  }
  if (options.ranks == 0) options.ranks = launched > 1 ? launched : std::max(options.hosts, 2);
  settleHosts(options);
  if (options.besideMatmul) {
    if (options.ranks != 2 || options.collectives != std::vector{Collective::AllReduce}) {
      reject("--beside-matmul is for an all-reduce of 2 ranks");
    }
    if (options.device == "cpu" || options.against == "mpi") reject("--beside-matmul is for the GPU");
    if (countGpus() == 0)
      reject("--beside-matmul is for the GPU, but there is no GPU, or this Weft was built without one");
    options.device = "gpu";
  }
  const bool wantsCpu = options.device == "cpu" || (options.device.empty() && options.against == "mpi");
  const int gpus = wantsCpu ? 0 : countGpus();
  if (options.device.empty()) options.device = gpus > 0 || options.against == "nccl" ? "gpu" : "cpu";
  if (options.onGpu() && gpus == 0) reject(kNoGpu);
  if (options.against == (options.onGpu() ? "mpi" : "nccl")) {
    reject(fmt::format("--against {} does not go with --device {}", options.against, options.device));
  }
  checkWorkloads(options);

  if (launched > 1 && !options.isRank && !options.share.empty()) {
    reject("--share is for ranks that the command starts itself");
  }
  if (!options.onGpu() || gpus >= options.ranks) {
    options.share.clear();
  } else if (options.share.empty() && launched == 1) {
    options.share = PrivateMps::available() ? "mps" : "threads";
  }
  const auto refuseThreads = [&](bool applies, const char* what) {
    if (!applies || options.share != "threads") return;
    reject(fmt::format("with {}, ranks can share a GPU only through MPS (nvidia-cuda-mps-control)", what));
  };
  refuseThreads(options.hosts > 1, options.overTcp ? "--tcp" : "--hosts");
  refuseThreads(options.against == "nccl", "NCCL");
  refuseThreads(options.besideMatmul, "--beside-matmul");
  if (options.against == "mpi" && launched == 1 && !isInstalled("mpirun")) {
    reject("--against mpi needs Open MPI's mpirun, which is not on the PATH");
  }
}

/// Before any of the libraries has read its settings.
void prepareRank(const BenchOptions& options) {
  // NCCL's interface has no other way to ask for the CPU.
  if (options.throughNccl() && !options.onGpu()) setenv("CUDA_VISIBLE_DEVICES", "", 1);
  if (options.besideMatmul) setenv("NCCL_MAX_CTAS", std::to_string(kOwnGpuBlocks).c_str(), 1);
  if (options.hosts <= 1) return;
  // With the machine, or NCCL would take a launcher's ranks on different ones for neighbours.
  const std::string host = fmt::format("bench-{}-{}", launchedRank() / (options.ranks / options.hosts), machineId());
  const Variables settings{{"WEFT_HOSTID", host},  {"WEFT_IB_DISABLE", "1"}, {"NCCL_HOSTID", host},
                           {"NCCL_NET", "Socket"}, {"OMPI_MCA_pml", "ob1"},  {"OMPI_MCA_btl", "self,tcp"}};
  for (const auto& [name, value] : settings) setenv(name.c_str(), value.c_str(), 1);
}

/// For the teams and communicators that form from now on.
void denyPeerAccess(const BenchOptions& options) {
  if (!options.withoutPeerAccess) return;
  setenv("WEFT_PEER_MAPPING", "off", 1);
  if (options.share.empty()) setenv("NCCL_P2P_DISABLE", "1", 1);
}

Job underMpirun(const Command& command, int ranks) {
  Command launcher{"mpirun", "-n", std::to_string(ranks), "--oversubscribe", "--allow-run-as-root"};
  // Shared memory for the data, unless a rank asks for TCP, and no network beyond loopback.
  launcher.insert(launcher.end(), {"--mca", "pml", "ob1", "--mca", "btl", "^tcp,openib,ofi,uct"});
  launcher.insert(launcher.end(), {"--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"});
  launcher.insert(launcher.end(), command.begin(), command.end());
  return {.command = launcher, .processes = {{}}, .beforeEnding = {}, .relaysOutput = true};
}

int launch(const BenchOptions& options, const std::vector<std::string>& arguments) {
  Command command{ownPath()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), {"--as-rank", "--device", options.device});
  keepToLoopback();
  if (options.against == "mpi") return run(underMpirun(command, options.ranks));
  if (options.share.empty()) return run(ranksOf(command, options.ranks));

  command.insert(command.end(), {"--share", options.share});
  if (options.share == "threads") {
    // Streams that share a hardware queue wait for each other.
    return run({command, {{{"CUDA_DEVICE_MAX_CONNECTIONS", "32"}}}, {}});
  }
  const int sharers = (options.ranks + countGpus() - 1) / countGpus();
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
  setenv("NCCL_MAX_CTAS", std::to_string(kSharedGpuBlocks / sharers).c_str(), 0);
  // A client of MPS has few hardware queues, and the products must not wait in that of the all-reduce.
  if (options.besideMatmul) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "8", 0);
  return PrivateMps::run(ranksOf(command, options.ranks));
}

}  // namespace

void requireOfAll(Ranks& ranks, const std::function<void()>& check) {
  std::string own;
  try {
    check();
  } catch (const BaseError& error) {
    own = error.what();
  }
  for (const std::string& problem : ranks.gather(own)) {
    if (!problem.empty()) throw Refusal(problem, ErrorCode::InvalidUsage);
  }
}

int runOnRanks(BenchOptions options, const std::vector<std::string>& arguments, const RankProgram& program) {
  const int launched = countLaunchedRanks();
  const bool isRank = options.isRank || launched > 1;
  if (!isRank) holdSignals();  // Before the GPU driver starts threads, to which they could be delivered.
  try {
    settle(options, launched);
    if (isRank) prepareRank(options);
    loadBackends(options);
    program.prepare(options, isRank);
  } catch (const BaseError& error) {
    return refuseToMeasure(error);
  }
  if (!isRank) return launch(options, arguments);

  if (options.share == "mps") PrivateMps::leaveInterruptsToLauncher();
  if (options.share == "threads") {
    denyPeerAccess(options);
    runThreads(options, program);
    return 0;
  }
  Ranks ranks;
  options.ranks = ranks.size();
  denyPeerAccess(options);  // Only now, so that the ranks still begin each timed run together.
  try {
    program.runRank(options, ranks);
  } catch (const Refusal& refusal) {
    return refuseToMeasure(refusal);
  }
  return 0;
}

void warnIfTraced(const Ranks& ranks) {
  if (ranks.rank() == 0 && detail::isTraced()) {
    fmt::print(stderr, "weft: WEFT_TRACE is set, which slows each of Weft's calls by microseconds\n");
  }
}

std::vector<std::string> describeSetting(const BenchOptions& options, const Placement& placement) {
  const std::vector<DataType> types = options.elementTypes();
  std::vector<std::string> lines{fmt::format("{} on {} buffers, {} ranks on {}",
                                             types.size() == 1 ? nameOf(types.front()) : "Several types",
                                             options.bufferKind(), options.ranks, placement.hardware)};
  if (options.hosts > 1 && options.hosts == options.ranks) {
    lines.emplace_back("Each rank pretends to have a host of its own, so data goes over TCP.");
  } else if (options.hosts > 1) {
    lines.push_back(
        fmt::format("The ranks pretend to be on {} hosts, so data between those goes over TCP.", placement.hosts));
  } else if (placement.hosts > 1) {
    lines.push_back(fmt::format("The ranks are on {} hosts.", placement.hosts));
  }
  if (options.withoutPeerAccess) {
    lines.emplace_back("Weft's ranks do not map each other's memory.");
    if (options.against == "mpi") lines.back() += " MPI keeps its usual route.";
    if (options.against == "nccl") {
      lines.back() += placement.sharing.empty()
                          ? " Nor do NCCL's."
                          : " On a shared GPU NCCL's still do, so its times are those with peer access.";
    }
  }
  if (const std::string& sharing = placement.sharing; !sharing.empty()) {
    lines.push_back(
        fmt::format("The ranks share a GPU, {}. These figures show software cost, and say nothing about links.",
                    sharing == "mps" ? "through MPS" : (sharing == "threads" ? "as " : "in ") + sharing));
  }
  return lines;
}

}  // namespace weft::cli
