#include "cli/bench/ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cmath>
#include <fstream>
#include <set>

#include "cli/bench/harness.hpp"
#include "cli/bench/options.hpp"

namespace weft::cli {

namespace {

std::string describeCpu() {
  std::string model = "an unknown processor";
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (line.starts_with("model name")) model = line.substr(line.find(':') + 2);
  }
  return model + ", " + std::to_string(sysconf(_SC_NPROCESSORS_ONLN)) + " logical cores";
}

/// The names of its variables.
struct Launcher {
  const char* size;
  const char* rank;
};

Launcher findLauncher() {
  constexpr Launcher kWeft{"WEFT_NRANKS", "WEFT_RANK"};
  constexpr Launcher kTorch{"WORLD_SIZE", "RANK"};
  constexpr Launcher kOpenMpi{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"};
  // Launchers nest. As in `Team::fromEnvironment`, the usual inner ones come first.
  if (countIn(kWeft.size) > 0) return kWeft;
  if (std::getenv("TORCHELASTIC_RUN_ID") != nullptr) return kTorch;
  if (countIn(kOpenMpi.size) > 0) return kOpenMpi;
  constexpr std::array kOthers{kTorch, Launcher{"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"},
                               Launcher{"PMI_SIZE", "PMI_RANK"},
                               Launcher{"MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"}};
  return std::ranges::max(kOthers, {}, [](const Launcher& launcher) { return countIn(launcher.size); });
}

int countHosts(Ranks& ranks) {
  double hosts = 0;
  for (const std::string& neighbours : ranks.gather(std::to_string(ranks.makeBootstrap()->getNranksPerNode()))) {
    hosts += 1 / std::stod(neighbours);
  }
  return static_cast<int>(std::lround(hosts));
}

}  // namespace

std::string machineId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

int countIn(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? 0 : static_cast<int>(std::clamp<long>(std::strtol(value, nullptr, 10), 0, INT_MAX));
}

int countLaunchedRanks() { return std::max(1, countIn(findLauncher().size)); }

int launchedRank() { return countIn(findLauncher().rank); }

void keepToLoopback() {
  for (const char* variable : {"WEFT_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) setenv(variable, "=lo", 0);
}

std::shared_ptr<TcpBootstrap> Ranks::makeBootstrap() {
  UniqueId id = rank() == 0 ? TcpBootstrap::createUniqueId() : UniqueId{};
  share(id.data(), id.size());
  auto bootstrap = std::make_shared<TcpBootstrap>(rank(), size());
  bootstrap->initialize(id);
  return bootstrap;
}

std::vector<std::string> Ranks::gather(std::string own) {
  own.resize(static_cast<size_t>(largest(static_cast<double>(own.size()))) + 1);
  std::string all(own.size() * size(), '\0');
  team_.allGather(own.data(), all.data(), own.size(), DataType::UInt8);
  std::vector<std::string> texts;
  for (size_t at = 0; at < all.size(); at += own.size()) texts.emplace_back(&all[at]);
  return texts;
}

double Ranks::time(const std::function<void()>& work) {
  // Twice, because a rank that waited long at the first was asleep, and leaves it late.
  largest(largest(0));
  const auto start = std::chrono::steady_clock::now();
  work();
  return largest(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
}

Ranks Ranks::island() { return Ranks(team_.split(detail::islandMembers(team_).front(), rank())); }

Placement::Placement(Ranks& ranks, bool onGpu, bool asThreads) : hardware(describeCpu()), hosts(countHosts(ranks)) {
  if (!onGpu) return;
  if (countGpus() == 0) throw Error("a rank sees no GPU", ErrorCode::SystemError);
  const std::vector<std::string> machines = ranks.gather(machineId());
  const auto earlier = std::count(machines.begin(), machines.begin() + ranks.rank(), machines[ranks.rank()]);
  device = {DeviceType::GPU, static_cast<int>(earlier % countGpus())};

  const GpuFacts gpu = describeGpu(device.id);
  const std::vector<std::string> ids = ranks.gather(gpu.uniqueId);
  const size_t gpus = std::set(ids.begin(), ids.end()).size();
  hardware = std::to_string(gpus) + " x " + gpu.name;
  sharers = static_cast<int>(std::ranges::count(ids, gpu.uniqueId));
  const bool takeTurns = ranks.largest(sharers > 1 && !gpu.underMps ? 1 : 0) > 0;
  if (gpus < ids.size()) sharing = takeTurns ? "time slices" : "mps";
  if (asThreads) sharing = "threads";
}

void throwWrongResult(const std::string& library, int rank, uint64_t bytes, uint64_t wrongElements) {
  throw Error(library + " gave rank " + std::to_string(rank) + " a wrong result: " + std::to_string(wrongElements) +
                  " elements of " + sizeText(bytes),
              ErrorCode::InternalError);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace weft::cli
