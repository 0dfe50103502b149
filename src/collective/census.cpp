#include "collective/census.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "bootstrap/checks.hpp"
#include "bootstrap/meeting.hpp"
#include "bootstrap/rendezvous.hpp"
#include "collective/gather_bytes.hpp"
#include "collective/protocol/scratch.hpp"
#include "platform/device.hpp"
#include "platform/identity.hpp"
#include "transport/stream/stream_carrier.hpp"

namespace weft::detail {

namespace {

/// On a GPU of its own, a rank leaves the rest to the user's compute.
constexpr int kBlocksOnOwnGpu = 32;
/// Ranks on one GPU divide this many. Two of our blocks fit on a multiprocessor, so two teams can be resident at once.
constexpr int kBlocksOnSharedGpu = 128;

struct Entry {
  std::array<char, 512> problem;
  Key seed;
  uint64_t host;
  uint64_t process;
  DeviceType deviceType;
  std::array<uint8_t, 16> gpu;
  int multiprocessors;
  int maxBlocks;
  uint32_t tcpStreams;
  Algorithm algorithm;
  bool mapsPeers;
  bool hasMps;
};

void describeSelf(Entry& entry, Census& census, const TeamOptions& options) {
  configureLog();
  if (options.timeout.count() < 0) throwInvalid("TeamOptions::timeout is negative");
  if (options.maxBlocks < 0) throwInvalid("TeamOptions::maxBlocks is negative");
  census.device = resolve(options.device);
  census.timeout = options.timeout.count() > 0 ? bounded(options.timeout) : settings::kTimeout.seconds();
  census.vectors = std::min(widestVectorSet(), static_cast<VectorSet>(settings::kCpuVectors.choice()));
  entry.seed = makeRandom<Key>();
  entry.host = hostHash();
  entry.process = processHash();
  entry.deviceType = census.device.type;
  entry.maxBlocks = options.maxBlocks;
  entry.tcpStreams = StreamCarrier::tcpStreams();
  entry.mapsPeers = settings::kPeerMapping.flag();
  entry.algorithm = static_cast<Algorithm>(settings::kAlgorithm.choice());
  if (!isGpu(census.device)) return;
  const GpuProperties gpu = requireGpu().properties(census.device.id);
  entry.gpu = gpu.uuid;
  entry.multiprocessors = gpu.multiprocessors;
  entry.hasMps = gpu.sharedThroughMps;
}

void checkAlike(const std::vector<Entry>& entries) {
  for (size_t rank = 0; rank < entries.size(); ++rank) {
    const std::string_view problem(entries[rank].problem.data());
    if (!problem.empty()) throwInvalid("rank {} cannot join the team: {}", rank, printable(problem));
  }
  const Entry& first = entries.front();
  for (size_t rank = 1; rank < entries.size(); ++rank) {
    const Entry& entry = entries[rank];
    if (entry.deviceType != first.deviceType) {
      throwInvalid("rank 0 is on a {} and rank {} on a {}; a team needs one kind of device", printed(first.deviceType),
                   rank, printed(entry.deviceType));
    }
    if (entry.algorithm != first.algorithm) throwInvalid("rank 0 and rank {} differ in WEFT_ALGORITHM", rank);
  }
}

/// Kernels that wait for each other must all be resident, so no rank gets more than its share of its GPU.
int blockBudget(const std::vector<Entry>& entries) {
  std::map<decltype(Entry::gpu), int> sharersByGpu;
  for (const Entry& entry : entries) ++sharersByGpu[entry.gpu];
  int budget = kMaxBlocks;
  for (const Entry& entry : entries) {
    const int sharers = sharersByGpu[entry.gpu];
    const int usual = sharers == 1 ? kBlocksOnOwnGpu : kBlocksOnSharedGpu / sharers;
    budget = std::min({budget, entry.maxBlocks > 0 ? entry.maxBlocks : usual, entry.multiprocessors / sharers});
  }
  return std::max(budget, 1);
}

void warnOfTimeSlicing(int rank) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  log(LogLevel::Warning, text("rank {} shares its GPU with another process, without MPS. They take turns, so each call "
                              "takes milliseconds; start nvidia-cuda-mps-control -d first",
                              rank));
}

}  // namespace

std::vector<UniqueId> shareMeetings(Bootstrap& bootstrap, bool opens, bool spansHosts) {
  const std::vector<Bytes> shared = gatherBytes(bootstrap, "open a meeting place", [&] {
    if (!opens) return Bytes();
    return Writer().put(spansHosts ? openMeeting() : hostMeetingId(asText(makeRandom<Key>()))).take();
  });
  std::vector<UniqueId> ids(shared.size());
  for (size_t rank = 0; rank < ids.size(); ++rank) {
    if (!shared[rank].empty()) ids[rank] = Reader(shared[rank], "unique id").get<UniqueId>();
  }
  return ids;
}

Census Census::take(Bootstrap& bootstrap, const TeamOptions& options) {
  const int size = bootstrap.getNranks();
  if (size < 1 || size > kMaxBootstrapRanks)
    throwInvalid("a team has from 1 to {} ranks, not {}", kMaxBootstrapRanks, size);
  Census census{};
  census.rank = bootstrap.getRank();
  checkRank(census.rank, size);

  std::vector<Entry> entries(size);
  Entry& own = entries[census.rank];
  try {
    describeSelf(own, census, options);
  } catch (const BaseError& error) {
    std::string_view(error.what()).copy(own.problem.data(), own.problem.size() - 1);
  }
  bootstrap.allGather(entries.data(), sizeof(Entry));
  checkAlike(entries);

  const bool onGpu = isGpu(census.device);
  census.shape = {size, onGpu, static_cast<uint32_t>(blockBudget(entries)), own.algorithm};
  census.tcpStreams = std::ranges::min(entries, {}, &Entry::tcpStreams).tcpStreams;
  census.mapsPeers = std::ranges::all_of(entries, &Entry::mapsPeers);
  std::ranges::transform(entries, std::back_inserter(census.hosts), &Entry::host);
  census.meeting = census.spansHosts() ? shareMeetings(bootstrap, census.rank == 0, true).front()
                                       : hostMeetingId(asText(entries.front().seed));
  for (const Entry& other : entries) {
    if (!onGpu || &other == &own || other.gpu != own.gpu) continue;
    census.sharesProcess |= other.process == own.process;
    // Only the first rank on the GPU speaks up.
    const bool first = &*std::ranges::find(entries, own.gpu, &Entry::gpu) == &own;
    if (first && other.process != own.process && !own.hasMps) warnOfTimeSlicing(census.rank);
  }
  return census;
}

}  // namespace weft::detail
