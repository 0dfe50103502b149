#include "cli/doctor/trial.hpp"

#include <fmt/format.h>

#include <bit>
#include <numeric>
#include <thread>
#include <weft/errors.hpp>

namespace weft::cli::checkup {

namespace {

/// In the order of `PairTransport::Kind`.
constexpr std::array kTransportNames{"shared memory", "CUDA IPC", "Unix socket", "TCP", "InfiniBand"};

/// In a team of up to this many, all pairs are tried.
constexpr int kMostRanksForAllPairs = 16;
/// Long enough for many packets, and for cross-memory attach.
constexpr size_t kMessageWords = 16 << 10;
constexpr size_t kMessageBytes = kMessageWords * sizeof(uint64_t);

/// No two words of any two messages are the same.
void fillMessage(uint64_t* words, uint64_t sender, uint64_t receiver) {
  std::iota(words, words + kMessageWords, (sender + 1) << 44U | receiver << 24U);
}

}  // namespace

Trial::Trial(const Company& company, const TeamOptions& options, Record& record)
    : company_(company),
      options_(options),
      device_(options.device.type == DeviceType::GPU ? "gpu" : "cpu"),
      record_(record) {}

void Trial::run() {
  if (!formTeam()) return;
  const auto sharesMemory = [](const auto& each) { return each.second.kind == Kind::SharedMemory; };
  lackedCrossMemoryAttach_ = std::ranges::any_of(transports_, sharesMemory) && !detail::usesCrossMemoryAttach(team_);

  // One kind at a time, so that a failure names the right one.
  bool isTeamWhole = true;
  for (size_t index = 0; index < kTransportNames.size(); ++index) {
    const auto kind = static_cast<Kind>(index);
    const std::vector<int> partners = choosePartners(kind);
    const bool isInUse = company_.count(!partners.empty()) > 0;
    if (isInUse && !isTeamWhole && !formTeam()) return;
    std::string error;
    try {
      if (!partners.empty()) exchangeWith(partners);
    } catch (const BaseError& failure) {
      error = failure.what();
    }
    if (isInUse) isTeamWhole = company_.count(!error.empty()) == 0;
    recordPairs(kind, partners, error);
  }
}

bool Trial::formTeam() {
  team_ = {};
  bool hasFailed = false;
  try {
    team_ = Team(company_.bootstrap(), options_);
    for (int peer = 0; peer < company_.size(); ++peer) {
      if (peer != company_.rank()) transports_[peer] = detail::transportTo(team_, peer);
    }
  } catch (const BaseError& error) {
    hasFailed = true;
    record_.addProblem("team",
                       fmt::format("no team forms on the {}: {}", device_ == "gpu" ? "GPU" : "CPU", error.what()),
                       "raise the limit, if the error names one. Else give all ranks the same Weft and settings; "
                       "WEFT_LOG_LEVEL=info shows how far each gets");
  }
  return company_.count(hasFailed) == 0;
}

std::vector<int> Trial::choosePartners(Kind kind) const {
  const int size = company_.size();
  std::vector<int> partners;
  for (const auto& [peer, transport] : transports_) {
    // Each rank tries a few distances in both directions, so that every rank and NIC takes part.
    const auto distance = static_cast<unsigned>(std::abs(peer - company_.rank()));
    const bool isSample = std::has_single_bit(distance) || std::has_single_bit(size - distance);
    const bool isMapped = kind == Kind::SharedMemory || kind == Kind::CudaIpc;
    if (transport.kind == kind && (size <= kMostRanksForAllPairs || isMapped || isSample)) partners.push_back(peer);
  }
  return partners;
}

void Trial::exchangeWith(const std::vector<int>& partners) {
  const size_t bytes = partners.size() * kMessageBytes;
  std::vector<uint64_t> words(partners.size() * kMessageWords);
  for (size_t index = 0; index < partners.size(); ++index) {
    fillMessage(&words[index * kMessageWords], company_.rank(), partners[index]);
  }
  const Buffer& sent = buffers_.emplace_back(team_.device(), bytes);
  const Buffer& received = buffers_.emplace_back(team_.device(), bytes);
  detail::copyForTeam(team_, sent.data(), words.data(), bytes);
  team_.batch([&] {
    for (size_t index = 0; index < partners.size(); ++index) {
      team_.send(static_cast<char*>(sent.data()) + index * kMessageBytes, kMessageWords, DataType::UInt64,
                 partners[index]);
      team_.recv(static_cast<char*>(received.data()) + index * kMessageBytes, kMessageWords, DataType::UInt64,
                 partners[index]);
    }
  });
  // A kernel's own waits end at the time limit, unless it never gets to run.
  const auto limit = std::chrono::steady_clock::now() + 2 * options_.timeout;
  while (!team_.idle() && std::chrono::steady_clock::now() < limit)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  team_.check();
  if (!team_.idle()) {
    team_.abort();
    throw Error(fmt::format("the GPU of rank {} did not finish in time", company_.rank()), ErrorCode::Timeout);
  }

  detail::copyForTeam(team_, words.data(), received.data(), bytes);
  std::vector<uint64_t> expected(kMessageWords);
  for (size_t index = 0; index < partners.size(); ++index) {
    fillMessage(expected.data(), partners[index], company_.rank());
    if (std::equal(expected.begin(), expected.end(), &words[index * kMessageWords])) continue;
    throw Error(fmt::format("rank {} got wrong bytes from rank {}", company_.rank(), partners[index]),
                ErrorCode::InternalError);
  }
}

void Trial::recordPairs(Kind kind, const std::vector<int>& tried, const std::string& error) {
  struct Group {
    std::set<int> higherPeers;
    int tried = 0;
    bool takesPart = false;
  };
  std::map<std::pair<std::string, std::string>, Group> groups;
  for (const auto& [peer, transport] : transports_) {
    if (transport.kind != kind) continue;
    Group& group = groups[{transport.reason, transport.remedy}];
    const bool isTried = std::ranges::binary_search(tried, peer);
    group.takesPart |= isTried;
    if (peer < company_.rank()) continue;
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

}  // namespace weft::cli::checkup
