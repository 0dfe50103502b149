#include "cli/doctor/job_checks.hpp"

#include <fmt/format.h>

#include <bit>
#include <deque>
#include <numeric>
#include <thread>
#include <weft/buffer.hpp>
#include <weft/errors.hpp>

namespace weft::cli::checkup {

namespace {

/// In the order of `PairTransport::Kind`.
constexpr std::array kTransportNames{"shared memory", "CUDA IPC", "host memory", "Unix socket", "TCP", "InfiniBand"};

/// In a team of up to this many, all pairs are tried.
constexpr int kMostRanksForAllPairs = 16;
/// Long enough for many packets, and for cross-memory attach.
constexpr size_t kMessageWords = 16 << 10;
constexpr size_t kMessageBytes = kMessageWords * sizeof(uint64_t);

/// No two words of any two messages are the same.
void fillMessage(uint64_t* words, uint64_t sender, uint64_t receiver) {
  std::iota(words, words + kMessageWords, (sender + 1) << 44U | receiver << 24U);
}

/// Forms a team as a job would, notes the transport to each peer, and tries each kind with checked transfers.
class TransportTest {
 public:
  TransportTest(const RankGroup& group, const TeamOptions& options, Record& record)
      : ranks_(group),
        options_(options),
        device_(options.device.type == DeviceType::GPU ? "gpu" : "cpu"),
        record_(record) {}

  /// Collective. What goes wrong goes into the record.
  void run() {
    if (!formTeam()) return;
    const auto sharesMemory = [](const auto& each) { return each.second.kind == Kind::SharedMemory; };
    lackedCrossMemoryAttach_ = std::ranges::any_of(transports_, sharesMemory) && !detail::usesCrossMemoryAttach(team_);

    // One kind at a time, so that a failure names the right one.
    bool isTeamWhole = true;
    for (size_t index = 0; index < kTransportNames.size(); ++index) {
      const auto kind = static_cast<Kind>(index);
      const std::vector<int> peers = choosePeers(kind);
      const bool isInUse = ranks_.count(!peers.empty()) > 0;
      if (isInUse && !isTeamWhole && !formTeam()) return;
      std::string error;
      try {
        if (!peers.empty()) exchangeWith(peers);
      } catch (const BaseError& failure) {
        error = failure.what();
      }
      if (isInUse) isTeamWhole = ranks_.count(!error.empty()) == 0;
      recordPairs(kind, peers, error);
    }
  }

  /// Whether large messages within a host took two copies, for want of cross-memory attach.
  bool lackedCrossMemoryAttach() const { return lackedCrossMemoryAttach_; }

 private:
  using Kind = detail::PairTransport::Kind;

  /// Collective. False if it failed on any rank.
  bool formTeam() {
    team_ = {};
    bool hasFailed = false;
    try {
      team_ = Team(ranks_.bootstrap(), options_);
      for (int peer = 0; peer < ranks_.size(); ++peer) {
        if (peer != ranks_.rank()) transports_[peer] = detail::transportTo(team_, peer);
      }
    } catch (const BaseError& error) {
      hasFailed = true;
      record_.addProblem("team",
                         fmt::format("no team forms on the {}: {}", device_ == "gpu" ? "GPU" : "CPU", error.what()),
                         "raise the limit, if the error names one. Else give all ranks the same Weft and settings; "
                         "WEFT_LOG_LEVEL=info shows how far each gets");
    }
    return ranks_.count(hasFailed) == 0;
  }

  std::vector<int> choosePeers(Kind kind) const {
    const int size = ranks_.size();
    std::vector<int> peers;
    for (const auto& [peer, transport] : transports_) {
      // Each rank tries a few distances in both directions, so that every rank and NIC takes part.
      const auto distance = static_cast<unsigned>(std::abs(peer - ranks_.rank()));
      const bool isSample = std::has_single_bit(distance) || std::has_single_bit(size - distance);
      const bool isMapped = kind == Kind::SharedMemory || kind == Kind::CudaIpc || kind == Kind::HostMemory;
      if (transport.kind == kind && (size <= kMostRanksForAllPairs || isMapped || isSample)) peers.push_back(peer);
    }
    return peers;
  }

  /// Throws if it fails, or if a byte is wrong.
  void exchangeWith(const std::vector<int>& peers) {
    const size_t bytes = peers.size() * kMessageBytes;
    std::vector<uint64_t> words(peers.size() * kMessageWords);
    for (size_t index = 0; index < peers.size(); ++index) {
      fillMessage(&words[index * kMessageWords], ranks_.rank(), peers[index]);
    }
    const Buffer& sent = buffers_.emplace_back(team_.device(), bytes);
    const Buffer& received = buffers_.emplace_back(team_.device(), bytes);
    detail::copyForTeam(team_, sent.data(), words.data(), bytes);
    team_.batch([&] {
      for (size_t index = 0; index < peers.size(); ++index) {
        team_.send(static_cast<char*>(sent.data()) + index * kMessageBytes, kMessageWords, DataType::UInt64,
                   peers[index]);
        team_.recv(static_cast<char*>(received.data()) + index * kMessageBytes, kMessageWords, DataType::UInt64,
                   peers[index]);
      }
    });
    // A kernel's own waits end at the time limit, unless it never gets to run.
    const auto limit = std::chrono::steady_clock::now() + 2 * options_.timeout;
    while (!team_.idle() && std::chrono::steady_clock::now() < limit)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    team_.check();
    if (!team_.idle()) {
      team_.abort();
      throw Error(fmt::format("the GPU of rank {} did not finish in time", ranks_.rank()), ErrorCode::Timeout);
    }

    detail::copyForTeam(team_, words.data(), received.data(), bytes);
    std::vector<uint64_t> expected(kMessageWords);
    for (size_t index = 0; index < peers.size(); ++index) {
      fillMessage(expected.data(), peers[index], ranks_.rank());
      if (std::equal(expected.begin(), expected.end(), &words[index * kMessageWords])) continue;
      throw Error(fmt::format("rank {} got wrong bytes from rank {}", ranks_.rank(), peers[index]),
                  ErrorCode::InternalError);
    }
  }

  void recordPairs(Kind kind, const std::vector<int>& tried, const std::string& error) {
    struct Group {
      std::set<int> higherPeers;
      int tried = 0;
      bool takesPart = false;
    };
    std::map<std::pair<std::string, std::string>, Group> groups;
    for (const auto& [peer, transport] : transports_) {
      if (transport.kind != kind) continue;
      const bool isNew = !groups.contains({transport.reason, transport.remedy});
      if (isNew && !transport.advice.empty())
        record_.addNote("transport", "some ranks miss a faster route: " + transport.reason, transport.advice);
      Group& group = groups[{transport.reason, transport.remedy}];
      const bool isTried = std::ranges::binary_search(tried, peer);
      group.takesPart |= isTried;
      if (peer < ranks_.rank()) continue;
      group.higherPeers.insert(peer);
      group.tried += isTried ? 1 : 0;
    }
    for (const auto& [why, group] : groups) {
      record_.pairs.push_back({{"device", device_},
                               {"transport", kTransportNames[static_cast<size_t>(kind)]},
                               {"reason", why.first},
                               {"remedy", why.second},
                               {"peers", rangesOf(group.higherPeers)},
                               {"count", group.higherPeers.size()},
                               {"tried", group.tried},
                               {"error", group.takesPart ? error : ""}});
    }
  }

  const RankGroup& ranks_;
  const TeamOptions options_;
  const std::string device_;  ///< "cpu" or "gpu".
  Record& record_;
  std::deque<Buffer> buffers_;  ///< They outlive the team, whose kernels may go on after an error.
  Team team_;
  std::map<int, detail::PairTransport> transports_;  ///< By peer.
  bool lackedCrossMemoryAttach_ = false;
};

void checkCores(const RankGroup& group, const Limits& limits, Record& record) {
  const std::vector<Limits::Cores> allowed = group.gather(limits.allowedCores);
  Limits::Cores ofHost;
  for (const int rank : group.neighbours()) ofHost |= allowed[rank];
  const double cores = std::min<double>(ofHost.count(), limits.coreQuota.value_or(ofHost.count()));
  const size_t ranks = group.neighbours().size();
  if (ranks == 1 || static_cast<double>(ranks) <= cores) return;
  record.addNote(
      "limits",
      fmt::format("{} ranks on a host share {:g} core{}, so they take turns", ranks, cores, cores == 1 ? "" : "s"),
      "start fewer ranks on a host, or give them more cores");
}

void adviseOnCrossMemoryAttach(const Host& host, Record& record) {
  const std::string what = "large messages between CPU ranks of a host take two copies, without cross-memory attach";
  if (host.settings.given.contains("WEFT_CROSS_MEMORY_ATTACH")) {
    record.addNote("limits", what, "see WEFT_CROSS_MEMORY_ATTACH");
  } else if (host.limits.ptraceScope.value_or(0) > 0) {
    record.addNote("limits", what,
                   "run `sysctl kernel.yama.ptrace_scope=0`, if the host's users trust each of their own processes "
                   "with the others");
  } else {
    record.addNote("limits", what,
                   "run the ranks as one user in one PID namespace, and give Docker `--cap-add SYS_PTRACE`");
  }
}

/// The GPU that `Team::fromEnvironment` would give this rank; empty unless all ranks have one.
std::optional<Device> chooseGpu(const RankGroup& group, const Host& host, bool isUsersJob, Record& record) {
  const std::vector<detail::Inventory::GpuItem>& gpus = host.inventory.gpus;
  const int withGpu = group.count(!gpus.empty());
  if (gpus.empty() && withGpu > 0) {
    record.addProblem("gpu", "other ranks have a GPU, but " + host.inventory.whyNoGpu, "give each rank a GPU, or none");
  }
  if (withGpu < group.size()) return std::nullopt;

  const size_t index = (std::ranges::find(group.neighbours(), group.rank()) - group.neighbours().begin()) % gpus.size();
  const size_t id = std::hash<std::string>()(gpus[index].uuid);
  if (std::ranges::count(group.gather(id), id) > 1 && gpus[index].hasMps == false && isUsersJob) {
    record.addProblem("gpu", "ranks share a GPU without MPS, so they take turns and each call takes milliseconds",
                      "start one rank for each GPU, or run `nvidia-cuda-mps-control -d` first");
  }
  return Device(DeviceType::GPU, static_cast<int>(index));
}

void recordNicChoice(Device device, Record& record) {
  try {
    for (const detail::NicChoice& nic : detail::explainNics(device)) {
      record.nics.push_back({{"name", nic.name},
                             {"chosen", nic.isChosen},
                             {"gigabits", nic.gigabits},
                             {"gpu_direct", nic.usesGpuDirect},
                             {"reason", nic.reason}});
      // One without a port has a finding already.
      if (!nic.advice.empty() && nic.gigabits > 0) record.addNote("nic", nic.name + ": " + nic.reason, nic.advice);
    }
  } catch (const BaseError& error) {
    record.addProblem("nic", fmt::format("other hosts are reached over TCP, since {}", error.what()), "");
  }
}

}  // namespace

void checkJob(const RankGroup& group, const Host& host, std::chrono::milliseconds limit, bool isUsersJob,
              Record& record) {
  if (isUsersJob) checkCores(group, host.limits, record);
  // A team would only fail with the same error.
  if (group.count(!host.settings.errors.empty()) > 0) return;

  TransportTest onCpu(group, {DeviceType::CPU, limit}, record);
  onCpu.run();
  if (onCpu.lackedCrossMemoryAttach()) adviseOnCrossMemoryAttach(host, record);
  const std::optional<Device> gpu = chooseGpu(group, host, isUsersJob, record);
  if (gpu) TransportTest(group, {*gpu, limit}, record).run();
  if (!host.inventory.nics.empty()) recordNicChoice(gpu.value_or(DeviceType::CPU), record);
}

RankGroup::RankGroup(const detail::LaunchedRank& launched) : bootstrap_(TcpBootstrap::fromEnvironment()) {
  const std::vector<uint64_t> hosts = gather(launched.host);
  for (int other = 0; other < size(); ++other) {
    if (hosts[other] == launched.host) neighbours_.push_back(other);
  }
}

Json RankGroup::collect(const Record& own) const {
  const std::string text = toText(own.toJson());
  std::vector<char> records(text.begin(), text.end());
  // Along a tree, so that rank 0 needs no link to each rank.
  for (int distance = 1; distance < size(); distance *= 2) {
    if ((rank() & distance) != 0) {
      bootstrap_->send(records, rank() - distance, 0);
      break;
    }
    if (rank() + distance >= size()) continue;
    std::vector<char> more;
    bootstrap_->recv(more, rank() + distance, 0);
    records.push_back(',');
    records.insert(records.end(), more.begin(), more.end());
  }
  bootstrap_->barrier();
  return rank() == 0 ? Json::parse("[" + std::string(records.begin(), records.end()) + "]") : Json();
}

}  // namespace weft::cli::checkup
