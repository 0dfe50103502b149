#include "heap/teams.hpp"

#include <numeric>

#include "algorithms/hierarchical/topology.hpp"
#include "base/log.hpp"
#include "bootstrap/collectives.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"

namespace weft::detail {

namespace {

constexpr uint32_t kNoSlot = UINT32_MAX;
constexpr size_t kTableBytesPerRank = sizeof(HeapMember) + sizeof(ReductionTerm);

}  // namespace

struct HeapTeams::Request {
  int color;
  int key;
  uint32_t slot;
  uint64_t parent;  ///< The hash of its ranks.
  std::string agreed;
};

HeapTeams::HeapTeams(TeamState& team, const HeapRoutes& routes, int slots)
    : team_(team), routes_(routes), handle_(routes.handle()), mapsOwnHost_(size(), 1), slots_(slots) {
  const TeamInfo& info = team.teamInfo();
  std::vector<HeapMember> all;
  for (int rank = 0; rank < size(); ++rank) {
    if (info.hosts[rank] == info.hosts[info.rank] && routes.baseOf(rank) == nullptr) mapsOwnHost_[info.rank] = 0;
    all.push_back({rank, 0});
  }
  team.links().bootstrap->allGather(mapsOwnHost_.data(), 1);
  onAllRanks(*team.links().bootstrap, "make its heap's teams", [&] {
    states_ = allocatePrivateBlock(info.device, slots * sizeof(HeapTeamState));
    tables_ = allocatePrivateBlock(info.device, kTableBytesPerRank * slots * size());
    handle_.teams_ = static_cast<HeapTeamState*>(states_.get());
    handle_.teamCount_ = slots;
    slots_.front().isTaken = true;
    upload(0, all);
  });
}

HeapTeams::Formed HeapTeams::split(const std::vector<int>& parent, int color, int key, std::string_view agreed) {
  team_.check();
  const uint32_t slot = color >= 0 ? takeSlot() : kNoSlot;
  try {
    const uint64_t hash = hashOf(ByteView(reinterpret_cast<const char*>(parent.data()), parent.size() * sizeof(int)));
    const std::vector<Request> requests = exchange(parent, {color, key, slot, hash, std::string(agreed)});
    checkRequests(parent, requests);
    if (color < 0) return {};

    std::vector<size_t> order;
    for (size_t index = 0; index < parent.size(); ++index) {
      if (requests[index].color == color) order.push_back(index);
    }
    std::ranges::stable_sort(order, {}, [&](size_t index) { return requests[index].key; });
    Formed formed{};
    std::vector<HeapMember> members;
    for (const size_t index : order) {
      formed.ranks.push_back(parent[index]);
      members.push_back({parent[index], requests[index].slot});
    }
    formed.id = upload(slot, members);
    return formed;
  } catch (...) {
    if (slot != kNoSlot) freeSlot(slot);
    throw;
  }
}

/// Through the first rank of `parent`.
std::vector<HeapTeams::Request> HeapTeams::exchange(const std::vector<int>& parent, const Request& own) const {
  constexpr int kTag = INT_MAX;
  Bootstrap& bootstrap = *team_.links().bootstrap;
  const Bytes request = Writer().put(own.color).put(own.key).put(own.slot).put(own.parent).putBytes(own.agreed).take();
  Bytes all = request;
  if (handle_.rank() != parent.front()) {
    bootstrap.send(request, parent.front(), kTag);
    bootstrap.recv(all, parent.front(), kTag);
  } else {
    Bytes other;
    for (const int rank : std::span(parent).subspan(1)) {
      bootstrap.recv(other, rank, kTag);
      all.insert(all.end(), other.begin(), other.end());
    }
    for (const int rank : std::span(parent).subspan(1)) bootstrap.send(all, rank, kTag);
  }

  std::vector<Request> requests;
  for (Reader reader(all, "request for a team"); !reader.rest().empty();) {
    Request& each = requests.emplace_back(
        Request{reader.get<int>(), reader.get<int>(), reader.get<uint32_t>(), reader.get<uint64_t>(), {}});
    const ByteView agreed = reader.getBytes();
    each.agreed.assign(agreed.begin(), agreed.end());
    if (each.parent != own.parent) throwInvalid("the ranks that make a team of the heap disagree on who takes part");
  }
  return requests;
}

void HeapTeams::checkRequests(const std::vector<int>& parent, const std::vector<Request>& requests) const {
  const RankNames& names = team_.names();
  for (size_t index = 0; index < parent.size(); ++index) {
    if (requests[index].agreed == requests.front().agreed) continue;
    throwInvalid("the ranks made different calls: {} called {}, and {} called {}", names.of(parent.front()),
                 printable(requests.front().agreed), names.of(parent[index]), printable(requests[index].agreed));
  }
  for (size_t index = 0; index < parent.size(); ++index) {
    if (requests[index].color < 0 || requests[index].slot != kNoSlot) continue;
    throwInvalid(
        "there are too many teams: {} has no room for another. Drop one, or raise HeapOptions::teams (in rocSHMEM, "
        "ROCSHMEM_MAX_NUM_TEAMS)",
        names.of(parent[index]));
  }
}

uint32_t HeapTeams::takeSlot() {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(slots_, false, &Slot::isTaken);
  if (found == slots_.end()) return kNoSlot;
  const auto slot = static_cast<uint32_t>(found - slots_.begin());
  // This rank has waited for all that the former team's members wrote there.
  if (found->isUsed) {
    fillWithZeros(team_.teamInfo().device, spaceOf({handle_.rank(), slot}), offsetof(HeapTeamSpace, inbox));
  }
  *found = {.isTaken = true, .isUsed = true};
  return slot;
}

void HeapTeams::freeSlot(uint32_t slot) {
  const std::scoped_lock lock(mutex_);
  slots_[slot].isTaken = false;
}

void HeapTeams::drop(uint64_t id) noexcept {
  if (id == HeapTeamDeviceHandle::kAllRanks) return;
  const uint32_t slot = HeapTeamState::slotOf(id);
  try {
    copyToDevice(team_.teamInfo().device, &handle_.teams_[slot].id, uint64_t{0});
    freeSlot(slot);
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());  // The GPU is lost or shutting down.
  }
}

HeapTeamSpace* HeapTeams::spaceOf(HeapMember member) const {
  return reinterpret_cast<HeapTeamSpace*>(routes_.baseOf(member.rank) + handle_.bytes_ + sizeof(HeapTail)) +
         member.space;
}

uint64_t HeapTeams::upload(uint32_t slot, const std::vector<HeapMember>& members) {
  const TeamInfo& info = team_.teamInfo();
  auto* table = reinterpret_cast<HeapMember*>(static_cast<char*>(tables_.get()) + kTableBytesPerRank * slot * size());
  auto* termTable = reinterpret_cast<ReductionTerm*>(table + members.size());
  const std::vector<ReductionTerm> terms = termsOf(members);
  copyWith(info.device, table, members.data(), members.size() * sizeof(HeapMember));
  if (!terms.empty()) copyWith(info.device, termTable, terms.data(), terms.size() * sizeof(ReductionTerm));

  const auto isNear = [&](HeapMember each) {
    return info.hosts[each.rank] == info.hosts[info.rank] && mapsOwnHost_[each.rank] != 0;
  };
  HeapTeamState state{};
  state.id = HeapTeamState::idOf(slot, teamsMade_++);
  state.rank = static_cast<int>(std::ranges::find(members, info.rank, &HeapMember::rank) - members.begin());
  state.size = static_cast<int>(members.size());
  state.takesPackets = members.size() <= std::size(state.spaces) && std::ranges::all_of(members, isNear);
  state.members = table;
  state.terms = terms.empty() ? nullptr : termTable;
  state.own = spaceOf(members[state.rank]);
  for (int index = 0; state.takesPackets && index < state.size; ++index) state.spaces[index] = spaceOf(members[index]);
  copyToDevice(info.device, handle_.teams_ + slot, state);
  return state.id;
}

std::vector<ReductionTerm> HeapTeams::termsOf(const std::vector<HeapMember>& members) const {
  const TeamInfo& info = team_.teamInfo();
  const Topology& whole = team_.island().topology();
  // A host that has too many ranks for one island is cut anew, as for a `Team` of these members.
  std::map<uint64_t, int> ranksByHost;
  for (const uint64_t host : info.hosts) ++ranksByHost[host];
  std::map<uint64_t, std::vector<int>> membersByHost;
  std::vector<int> labels;
  for (const HeapMember member : members) {
    std::vector<int>& before = membersByHost[info.hosts[member.rank]];
    before.push_back(member.rank);
    const bool isCutAnew = ranksByHost[info.hosts[member.rank]] > kMaxRanks && whole.mostMembers() == kMaxRanks;
    labels.push_back(isCutAnew ? -1 - before[(before.size() - 1) / kMaxRanks * kMaxRanks]
                               : whole.islandOf(member.rank));
  }

  const Topology topology(labels);
  if (topology.islands() == 1) return {};
  std::vector<ReductionTerm> terms;
  for (int island = 0; island < topology.islands(); ++island) {
    for (const int member : topology.members(island)) terms.push_back({static_cast<uint16_t>(member), false, 0});
    terms.back().endsIsland = true;
  }
  topology.tree().forEachOperation([&](int, int, int end) { ++terms[topology.ranksOn(0, end) - 1].joins; });
  return terms;
}

HeapTeam HeapMembership::wrap(const std::shared_ptr<HeapTeams>& teams, HeapTeams::Formed formed) {
  if (formed.ranks.empty()) return {};
  return HeapTeam(Handle(std::make_shared<HeapMembership>(teams, std::move(formed))));
}

HeapTeam HeapMembership::ofAllRanks(const std::shared_ptr<HeapTeams>& teams) {
  std::vector<int> ranks(teams->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return wrap(teams, {HeapTeamDeviceHandle::kAllRanks, std::move(ranks)});
}

HeapTeam HeapMembership::of(const std::shared_ptr<HeapTeams>& teams, const std::vector<int>& ranks) {
  std::set<int> seen;
  for (const int rank : ranks) {
    checkRank(rank, teams->size());
    if (!seen.insert(rank).second) throwInvalid("rank {} is twice among the ranks of a team", rank);
  }
  if (!seen.contains(teams->handle().rank())) {
    throwInvalid("rank {} makes a team of which it is no member", teams->handle().rank());
  }
  return wrap(teams, teams->split(ranks, 0, 0, {}));
}

}  // namespace weft::detail

namespace weft {

int HeapTeam::rank() const {
  const int own = stateOf(*this, "HeapTeam")->teams_->handle().rank();
  return static_cast<int>(std::ranges::find(heapRanks(), own) - heapRanks().begin());
}

int HeapTeam::size() const { return static_cast<int>(heapRanks().size()); }

const std::vector<int>& HeapTeam::heapRanks() const { return stateOf(*this, "HeapTeam")->formed_.ranks; }

HeapTeam HeapTeam::split(int color, int key, std::string_view agreed) const {
  const auto& teams = stateOf(*this, "HeapTeam")->teams_;
  return detail::HeapMembership::wrap(teams, teams->split(heapRanks(), color, key, agreed));
}

HeapTeam::DeviceHandle HeapTeam::deviceHandle() const {
  const auto& membership = stateOf(*this, "HeapTeam");
  return membership->teams_->handle().team(membership->formed_.id);
}

}  // namespace weft
