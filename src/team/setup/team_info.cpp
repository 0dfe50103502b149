#include "team/setup/team_info.hpp"

#include <algorithm>
#include <set>

#include "algorithms/send_recv/send_recv.hpp"
#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/serialization.hpp"
#include "base/settings.hpp"
#include "bootstrap/mesh.hpp"
#include "platform/cpu_limits.hpp"
#include "platform/device.hpp"
#include "platform/identity.hpp"
#include "transport/tcp/stream_carrier.hpp"

namespace weft::detail {

namespace {

/// On a GPU of its own, a rank leaves the rest to the user's compute.
constexpr int kBlocksOnOwnGpu = 32;
/// Ranks on one GPU divide this many. Two of our blocks fit on a multiprocessor, so two teams can be resident at once.
constexpr int kBlocksOnSharedGpu = 128;

struct Entry {
  std::array<char, 512> problem;
  uint64_t host;
  uint64_t machine;
  uint64_t process;
  uint64_t tuning;
  CpuLimits cpu;
  DeviceType deviceType;
  GpuUuid gpu;
  int multiprocessors;
  int maxBlocks;
  uint32_t tcpStreams;
  uint64_t algorithms;
  uint64_t preferredAlgorithm;
  bool hasIndependentMessages;
  bool isOnlyForMessages;
  bool mapsPeers;
  bool mayUseHostMemory;
  bool lacksMps;
};

void describeSelf(Entry& entry, TeamInfo& teamInfo, const TeamOptions& options, const TeamInfo* parent) {
  if (options.maxBlocks < 0) throwInvalid("TeamOptions::maxBlocks is negative");
  teamInfo.device = resolve(options.device);
  teamInfo.timeout = timeoutOf(options);
  teamInfo.holdsStreamOnFault = options.holdsStreamOnFault;
  teamInfo.vectors = std::min(widestVectorSet(), static_cast<VectorSet>(settings::kCpuVectors.choice()));
  entry.host = hostHash();
  entry.machine = machineHash();
  entry.process = processHash();
  entry.cpu = CpuLimits::read();
  entry.deviceType = teamInfo.device.type;
  entry.maxBlocks = options.maxBlocks;
  entry.tcpStreams = StreamCarrier::tcpStreams();
  entry.mapsPeers = settings::kPeerMapping.flag();
  entry.hasIndependentMessages = teamInfo.hasIndependentMessages = options.hasIndependentMessages;
  teamInfo.factories = parent != nullptr ? parent->factories : registeredAlgorithms();
  teamInfo.algorithms = std::make_shared<AlgorithmSet>(teamInfo.factories, isGpu(teamInfo.device));
  teamInfo.preferredAlgorithm = teamInfo.algorithms->readSetting();
  entry.isOnlyForMessages = options.isOnlyForMessages;
  if (options.isOnlyForMessages) {
    teamInfo.algorithms =
        std::make_shared<AlgorithmSet>(std::vector<AlgorithmFactory>{makeSendRecvAlone}, isGpu(teamInfo.device), false);
  }
  entry.algorithms = teamInfo.algorithms->fingerprint();
  entry.preferredAlgorithm = hashOf(teamInfo.preferredAlgorithm);
  // The file may have changed on some hosts since, and that must not end a running job.
  teamInfo.tuning = parent != nullptr ? parent->tuning : Tuning::load();
  entry.tuning = teamInfo.tuning.fingerprint();
  if (!isGpu(teamInfo.device)) return;
  const GpuProperties gpu = requireGpu().properties(teamInfo.device.id);
  settings::kPeerLevel.choice();  // A wrong value is an error here, and later only a reason not to map.
  entry.mayUseHostMemory = settings::kSharedMemory.flag();
  entry.gpu = gpu.uuid;
  entry.multiprocessors = gpu.multiprocessors;
  entry.lacksMps = gpu.sharedThroughMps == false;
}

void checkAlike(const std::vector<Entry>& entries, const RankNames& names) {
  for (int rank = 0; rank < std::ssize(entries); ++rank) {
    const std::string_view problem(entries[rank].problem.data());
    if (!problem.empty()) throwInvalid("{} cannot join the team: {}", names.of(rank), printable(problem));
  }
  const Entry& first = entries.front();
  for (int rank = 1; rank < std::ssize(entries); ++rank) {
    const Entry& entry = entries[rank];
    if (entry.deviceType != first.deviceType) {
      throwInvalid("{} is on a {} and {} on a {}; a team needs one kind of device", names.of(0),
                   printed(first.deviceType), names.of(rank), printed(entry.deviceType));
    }
    const auto requireSame = [&](auto field, std::string_view difference) {
      if (entry.*field != first.*field) throwInvalid("{} and {} {}", names.of(0), names.of(rank), difference);
    };
    requireSame(&Entry::isOnlyForMessages, "differ in TeamOptions::isOnlyForMessages");
    requireSame(&Entry::algorithms, "have registered different algorithms or collectives");
    requireSame(&Entry::preferredAlgorithm, "differ in WEFT_ALGORITHM");
    requireSame(&Entry::hasIndependentMessages, "differ in TeamOptions::hasIndependentMessages");
  }
}

/// Ranks that took different algorithms for one call would wait for each other until time ran out.
void checkSameTuning(const std::vector<Entry>& entries, const TeamInfo& teamInfo, const RankNames& names) {
  const std::string path = printable(teamInfo.tuning.path);
  for (int rank = 1; rank < std::ssize(entries); ++rank) {
    if (entries[rank].tuning == entries.front().tuning) continue;
    throwInvalid(
        "{} and {} have different tuning tables ({} has {}); give every host the same file, or set WEFT_TUNING=none",
        names.of(0), names.of(rank), names.of(teamInfo.rank), path.empty() ? "none" : path);
  }
  if (teamInfo.rank == 0 && !path.empty()) log(LogLevel::Info, text("the team takes the tuning table {}", path));
}

/// Kernels that wait for each other must all be resident, so no rank gets more than its share of its GPU.
int blockBudget(const std::vector<Entry>& entries) {
  std::map<decltype(Entry::gpu), int> sharersByGpu;
  for (const Entry& entry : entries) ++sharersByGpu[entry.gpu];
  int budget = kMaxBlocks;
  for (const Entry& entry : entries) {
    const int sharers = sharersByGpu[entry.gpu];
    const int usual = sharers == 1 ? kBlocksOnOwnGpu : kBlocksOnSharedGpu / 2 / sharers * 2;  // For pairs.
    budget = std::min({budget, entry.maxBlocks > 0 ? entry.maxBlocks : usual, entry.multiprocessors / sharers});
  }
  return std::max(budget, 1);
}

/// A waiting block keeps a kernel that needs a whole multiprocessor off its own. If such blocks took too much of the
/// GPU, a peer might never get to the call that they wait for. So a team waits with no more than it has reserved, or
/// with few blocks.
void reserveForWaiting(TeamInfo& teamInfo, const std::vector<Entry>& entries, Bootstrap& bootstrap) {
  TeamShape& shape = teamInfo.shape;
  const Entry& own = entries[teamInfo.rank];
  const auto sharers = static_cast<int>(std::ranges::count(entries, own.gpu, &Entry::gpu));
  const uint32_t waiters = std::min(sharers, teamInfo.ranks() - 1);

  std::vector<uint32_t> limits(entries.size(), shape.maxBlocks);
  if (waiters > 0 && !own.isOnlyForMessages && &*std::ranges::find(entries, own.gpu, &Entry::gpu) == &own) {
    teamInfo.reservation = std::make_shared<MultiprocessorReservation>(requireGpu().properties(teamInfo.device.id),
                                                                       waiters * shape.maxBlocks);
    limits[teamInfo.rank] = teamInfo.reservation->size() / waiters;
  }
  bootstrap.allGather(limits.data(), sizeof(uint32_t));
  const uint32_t reserved = std::min(std::ranges::min(limits), shape.maxBlocks);
  if (teamInfo.reservation) teamInfo.reservation->shrinkTo(waiters * reserved);

  const bool anyShare = std::set(teamInfo.gpus.begin(), teamInfo.gpus.end()).size() < entries.size();
  limitWaitingBlocks(shape, reserved, anyShare, teamInfo.hasIndependentMessages || own.isOnlyForMessages);
  if (teamInfo.rank == 0 && shape.maxUngatedBlocks < shape.maxBlocks) {
    log(LogLevel::Info,
        text("calls of more than {} blocks first wait for their peers with one warp, to leave room for other kernels",
             shape.maxUngatedBlocks));
  }
}

void warnOfTimeSlicing(int rank) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  log(LogLevel::Warning, text("rank {} shares its GPU with another process, without MPS. They take turns, so each call "
                              "takes milliseconds; start nvidia-cuda-mps-control -d first",
                              rank));
}

/// From the first rank of each machine.
void warnOfContainers(const std::vector<Entry>& entries, int rank, const RankNames& names) {
  const Entry& own = entries[rank];
  const auto apart = std::ranges::find_if(
      entries, [&](const Entry& other) { return other.machine == own.machine && other.host != own.host; });
  static std::atomic_flag warned;
  if (apart == entries.end() || &*std::ranges::find(entries, own.machine, &Entry::machine) != &own) return;
  if (warned.test_and_set()) return;
  log(LogLevel::Warning,
      text("{} and {} are in different containers of one machine, so their GPUs talk over the network "
           "and NVLink goes unused; {}",
           names.of(rank), names.of(static_cast<int>(apart - entries.begin())), kRemedyForContainers));
}

}  // namespace

Duration limitOf(const TeamOptions& options) {
  if (options.timeout.count() < 0) throwInvalid("TeamOptions::timeout is negative");
  return options.timeout.count() > 0 ? bounded(options.timeout) : settings::kTimeout.seconds();
}

Duration timeoutOf(const TeamOptions& options) {
  const Duration limit = limitOf(options);
  return options.waitsForLateRanks ? kForever : limit;
}

TeamInfo TeamInfo::take(Bootstrap& bootstrap, const TeamOptions& options, const TeamInfo* parent) {
  const int size = bootstrap.getNranks();
  TeamInfo teamInfo{};
  teamInfo.rank = bootstrap.getRank();

  std::vector<Entry> entries(size);
  Entry& own = entries[teamInfo.rank];
  try {
    describeSelf(own, teamInfo, options, parent);
  } catch (const BaseError& error) {
    std::string_view(messageOf(error)).copy(own.problem.data(), own.problem.size() - 1);
  }
  bootstrap.allGather(entries.data(), sizeof(Entry));
  const RankNames names = namesOf(bootstrap);
  checkAlike(entries, names);
  checkSameTuning(entries, teamInfo, names);

  const bool onGpu = isGpu(teamInfo.device);
  teamInfo.shape = {size, onGpu, static_cast<uint32_t>(blockBudget(entries))};
  teamInfo.shape.isOnlyForMessages = options.isOnlyForMessages;
  std::ranges::transform(entries, std::back_inserter(teamInfo.gpus), &Entry::gpu);
  if (onGpu) reserveForWaiting(teamInfo, entries, bootstrap);
  teamInfo.tcpStreams = std::ranges::min(entries, {}, &Entry::tcpStreams).tcpStreams;
  std::vector<CpuLimits> cpus;
  std::ranges::transform(entries, std::back_inserter(cpus), &Entry::cpu);
  teamInfo.cores = shareOfCores(own.cpu, cpus);
  teamInfo.mapsPeers = std::ranges::all_of(entries, &Entry::mapsPeers);
  teamInfo.mayUseHostMemory = std::ranges::all_of(entries, &Entry::mayUseHostMemory);
  teamInfo.ranksInProcess = static_cast<int>(std::ranges::count(entries, own.process, &Entry::process));
  std::ranges::transform(entries, std::back_inserter(teamInfo.hosts), &Entry::host);
  std::ranges::transform(entries, std::back_inserter(teamInfo.machines), &Entry::machine);
  if (onGpu && teamInfo.mapsPeers) warnOfContainers(entries, teamInfo.rank, names);
  for (const Entry& other : entries) {
    if (!onGpu || &other == &own || other.gpu != own.gpu) continue;
    teamInfo.sharesProcess |= other.process == own.process;
    // Only the first rank on the GPU warns.
    const bool first = &*std::ranges::find(entries, own.gpu, &Entry::gpu) == &own;
    if (first && other.process != own.process && own.lacksMps) warnOfTimeSlicing(names.numberOf(teamInfo.rank));
  }
  return teamInfo;
}

}  // namespace weft::detail
