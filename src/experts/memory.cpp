#include "experts/memory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace weft::detail::experts {

namespace {

using Islands = std::vector<std::vector<uint32_t>>;

constexpr std::array kOptionNames{"tokens",    "rowBytes",      "choices",        "experts",
                                  "openCalls", "servesInPlace", "masksLostRanks", "transport"};
using OptionValues = std::array<uint64_t, kOptionNames.size()>;

[[noreturn]] void refuseOptions(const std::string& reason) { throw Error(reason, ErrorCode::InvalidUsage); }

void agreeOn(const Team& team, const ExpertOptions& options) {
  std::vector<OptionValues> all(team.size(), {options.tokens, options.rowBytes, options.choices, options.experts,
                                              static_cast<uint64_t>(options.openCalls), options.servesInPlace,
                                              options.masksLostRanks, static_cast<uint64_t>(options.transport)});
  team.bootstrap()->allGather(all.data(), sizeof(OptionValues));
  for (int rank = 1; rank < team.size(); ++rank) {
    const auto [first, other] = std::ranges::mismatch(all.front(), all[rank]);
    if (first == all.front().end()) continue;
    refuseOptions(fmt::format("the ranks of an ExpertBuffer disagree on {}: {} has {}, and {} has {}",
                              kOptionNames.at(first - all.front().begin()), team.describeRank(0), *first,
                              team.describeRank(rank), *other));
  }
}

/// The limits keep the kernels' counts within 32 bits.
void checkOptions(const ExpertOptions& options, uint64_t ranks) {
  const auto require = [](const char* name, int64_t value, uint64_t most) {
    if (value >= 1 && static_cast<uint64_t>(value) <= most) return;
    refuseOptions(fmt::format("an ExpertBuffer's {} must be from 1 to {}, not {}", name, most, value));
  };
  require("rowBytes", static_cast<int64_t>(options.rowBytes), 1 << 28);
  require("choices", static_cast<int64_t>(options.choices), ExpertOptions::kMostChoices);
  require("experts", static_cast<int64_t>(options.experts), 1 << 20);
  require("tokens", static_cast<int64_t>(options.tokens), (1 << 30) / ranks / options.choices);
  require("openCalls", options.openCalls, 2);
  if (options.servesInPlace && (options.openCalls > 1 || options.masksLostRanks)) {
    refuseOptions("an ExpertBuffer that serves in place has one open call, and masks no ranks");
  }
}

HeapOptions heapOptionsOf(const ExpertOptions& options) {
  return {.transport = options.transport,
          .ib = options.ib,
          .contexts = 1,
          .teams = 1,
          .isolatesRanks = options.masksLostRanks,
          .copiesWithKernels = true};
}

/// The size of the heap depends on them, and only a heap shows who maps whom. So a small one comes first.
Islands findIslands(const Team& team, const ExpertOptions& options) {
  const auto ranks = static_cast<uint32_t>(team.size());
  HeapOptions heapOptions = heapOptionsOf(options);
  heapOptions.isolatesRanks = false;
  SymmetricHeap heap(team, 1, heapOptions);
  const char* byte = heap.allocate(1);
  std::vector<uint8_t> maps(size_t{ranks} * ranks);
  for (int rank = 0; rank < team.size(); ++rank)
    maps[team.rank() * ranks + rank] = heap.pointerTo(byte, rank) != nullptr ? 1 : 0;
  team.bootstrap()->allGather(maps.data(), team.size());

  Islands islands;
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    const auto isMutual = [&](uint32_t other) {
      return maps[rank * ranks + other] != 0 && maps[other * ranks + rank] != 0;
    };
    const auto found =
        std::ranges::find_if(islands, [&](const auto& each) { return std::ranges::all_of(each, isMutual); });
    (found != islands.end() ? *found : islands.emplace_back()).push_back(rank);
  }
  return islands;
}

/// Which rank has a sender's inbox for a receiver, and which of its inboxes that is.
class Inboxes {
 public:
  struct Place {
    uint32_t rank;
    uint32_t inbox;
  };

  Inboxes(Islands islands, uint32_t ranks, const ExpertOptions& options)
      : islands_(std::move(islands)), islandOfRanks_(ranks), ranks_(ranks), options_(options) {
    for (const auto& island : islands_) {
      for (const uint32_t rank : island) islandOfRanks_[rank] = &island;
    }
  }

  const std::vector<uint32_t>& islandOf(uint32_t rank) const { return *islandOfRanks_[rank]; }

  Place of(uint32_t sender, uint32_t receiver) const {
    if (options_.masksLostRanks) return {receiver, sender};  // A gateway could be lost.
    const std::vector<uint32_t>& island = islandOf(receiver);
    const auto before = static_cast<uint32_t>(std::ranges::lower_bound(island, sender) - island.begin());
    if (&islandOf(sender) == &island) return {receiver, options_.servesInPlace ? sender : before};
    // Where the hosts are alike, a rank's gateways have its own number on their hosts, and so a NIC on its rail.
    const auto size = static_cast<uint32_t>(island.size());
    return {island[(sender - before) % size], ownInboxes(size) + (sender - before) / size};
  }

  /// On any rank, with one for staging where there are several islands.
  uint32_t most() const {
    uint32_t most = 0;
    for (const auto& island : islands_) {
      const auto size = static_cast<uint32_t>(island.size());
      most = std::max(most, options_.masksLostRanks ? ranks_ : ownInboxes(size) + divideUp(ranks_ - size, size));
    }
    return most + (islands_.size() > 1 ? 1 : 0);
  }

 private:
  /// In place, the rows of other islands are copied there too, since experts overwrite them.
  uint32_t ownInboxes(uint32_t islandSize) const { return options_.servesInPlace ? ranks_ : islandSize; }

  const Islands islands_;
  std::vector<const std::vector<uint32_t>*> islandOfRanks_;
  const uint32_t ranks_;
  const ExpertOptions& options_;
};

}  // namespace

BufferMemory::BufferMemory(const Team& team, const ExpertOptions& options) {
  constexpr uint64_t kLine = 128;
  constexpr uint64_t kMostStagedBytes = 32 << 20;
  const auto ranks = static_cast<uint32_t>(team.size());
  const auto rank = static_cast<uint32_t>(team.rank());
  const Inboxes inboxes(findIslands(team, options), ranks, options);
  agreeOn(team, options);
  checkOptions(options, ranks);
  const std::vector<uint32_t>& island = inboxes.islandOf(rank);

  space.rank = rank;
  space.ranks = ranks;
  space.islandSize = static_cast<uint32_t>(island.size());
  space.halves = options.openCalls;
  space.inboxes = inboxes.most();
  space.tokens = static_cast<uint32_t>(options.tokens);
  space.choices = static_cast<uint32_t>(options.choices);
  space.experts = static_cast<uint32_t>(options.experts);
  space.pitch = roundUp<uint64_t>(options.rowBytes, kLine);
  space.returnPitch = roundUp(roundUp<uint64_t>(options.rowBytes, 4) + options.choices * sizeof(float), kLine);
  const uint64_t choices = options.tokens * options.choices;
  space.routingBytes =
      roundUp(sizeof(Header) + (options.experts + ranks) * sizeof(uint32_t) + choices * sizeof(Choice), kLine);
  space.stageRows = space.spansIslands() ? std::clamp<uint64_t>(kMostStagedBytes / space.returnPitch, 1, choices) : 0;

  const auto take = [&](uint64_t size) { return std::exchange(bytes, bytes + roundUp(size, kLine)); };
  const uint64_t halves = space.halves;
  space.rows = take(halves * space.inboxes * options.tokens * space.pitch);
  space.returns = take(halves * (options.masksLostRanks ? ranks : 1) * choices * space.returnPitch);
  space.stages = take(halves * space.stageRows * space.returnPitch);
  space.routings = take(halves * space.inboxes * space.routingBytes);
  space.returnHeaders = take(halves * (ranks + 1) * sizeof(Header));
  space.credits = take(space.inboxes * sizeof(uint64_t));
  const uint64_t peersAt = take(ranks * sizeof(Peer));
  const uint64_t islandAt = take(ranks * sizeof(uint32_t));
  const uint64_t countersAt = take(sizeof(Counters));
  const uint64_t masksAt = take(ranks * sizeof(uint64_t));
  const uint64_t planAt = take(Plan::wordsFor(ranks, divideUp(space.experts, ranks)) * sizeof(uint32_t));

  heap = SymmetricHeap(team, bytes, heapOptionsOf(options));
  char* own = space.own = heap.allocate(bytes);
  space.peers = reinterpret_cast<const Peer*>(own + peersAt);
  space.island = reinterpret_cast<const uint32_t*>(own + islandAt);
  space.counters = reinterpret_cast<Counters*>(own + countersAt);
  space.masks = options.masksLostRanks ? reinterpret_cast<uint64_t*>(own + masksAt) : nullptr;
  space.plan = reinterpret_cast<uint32_t*>(own + planAt);

  std::vector<Peer> peers(ranks);
  for (const uint32_t member : island) {
    peers[member].heap = static_cast<char*>(heap.pointerTo(own, static_cast<int>(member)));
    if (peers[member].heap != nullptr) continue;
    Team(team).fail(fmt::format("{} could not map the ExpertBuffer of {}", team.describeRank(team.rank()),
                                team.describeRank(static_cast<int>(member))),
                    ErrorCode::SystemError);
    team.check();
  }
  for (uint32_t peer = 0; peer < ranks; ++peer) {
    if (peer < std::size(space.heaps)) space.heaps[peer] = peers[peer].heap;
    const Inboxes::Place inbound = inboxes.of(peer, rank);
    const Inboxes::Place outbound = inboxes.of(rank, peer);
    peers[peer] = {.heap = peers[peer].heap,
                   .inboundHeap = peers[inbound.rank].heap,
                   .inbound = inbound.inbox,
                   .gateway = static_cast<int>(outbound.rank),
                   .outbound = outbound.inbox};
  }
  space.isDirect = !space.spansIslands() && !options.masksLostRanks && ranks <= std::size(space.heaps) &&
                   heap.deviceHandle().hasDirectAtomics_;
  heap.write(own + peersAt, peers.data(), ranks * sizeof(Peer));
  heap.write(own + islandAt, island.data(), island.size() * sizeof(uint32_t));
}

}  // namespace weft::detail::experts
