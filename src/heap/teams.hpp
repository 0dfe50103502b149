#pragma once

#include <mutex>
#include <weft/heap_team.hpp>

#include "heap/routes.hpp"

namespace weft::detail {

/// Gives each of a heap's teams a slot on this rank: a `HeapTeamSpace` in the heap's tail, and a state on the device.
class HeapTeams {
 public:
  static constexpr int kMostTeams = 4096;

  /// Collective. It also makes the team of all ranks, in slot 0. `team` and `routes` outlive it.
  HeapTeams(TeamState& team, const HeapRoutes& routes, int slots);

  /// The routes' handle, with the teams.
  const SymmetricHeapDeviceHandle& handle() const { return handle_; }
  int size() const { return team_.teamInfo().ranks(); }

  struct Formed {
    uint64_t id;
    std::vector<int> ranks;  ///< Empty if this rank is in none.
  };
  /// Collective among the ranks of `parent`, as in `HeapTeam::split`.
  Formed split(const std::vector<int>& parent, int color, int key, std::string_view agreed);
  void drop(uint64_t id) noexcept;

 private:
  struct Slot {
    bool isTaken = false;
    bool isUsed = false;  ///< Its space must be zeroed for the next team.
  };
  struct Request;

  /// With a zeroed space; `kNoSlot` if all are taken.
  uint32_t takeSlot();
  void freeSlot(uint32_t slot);
  std::vector<Request> exchange(const std::vector<int>& parent, const Request& own) const;
  void checkRequests(const std::vector<int>& parent, const std::vector<Request>& requests) const;
  /// Returns the team's id.
  uint64_t upload(uint32_t slot, const std::vector<HeapMember>& members);
  /// Empty for one island.
  std::vector<ReductionTerm> termsOf(const std::vector<HeapMember>& members) const;
  HeapTeamSpace* spaceOf(HeapMember member) const;

  TeamState& team_;
  const HeapRoutes& routes_;
  SymmetricHeapDeviceHandle handle_;
  std::vector<uint8_t> mapsOwnHost_;  ///< By rank.
  std::shared_ptr<void> states_;
  std::shared_ptr<void> tables_;  ///< For each slot, room for the members and terms of the largest team.

  std::mutex mutex_;  ///< Any thread may drop a team.
  std::vector<Slot> slots_;
  uint64_t teamsMade_ = 0;
};

/// What a `HeapTeam` is made of.
class HeapMembership {
 public:
  /// `teams` keeps the heap.
  HeapMembership(std::shared_ptr<HeapTeams> teams, HeapTeams::Formed formed)
      : teams_(std::move(teams)), formed_(std::move(formed)) {}
  ~HeapMembership() { teams_->drop(formed_.id); }
  HeapMembership(const HeapMembership&) = delete;
  HeapMembership& operator=(const HeapMembership&) = delete;

  static HeapTeam ofAllRanks(const std::shared_ptr<HeapTeams>& teams);
  /// Collective among `ranks`.
  static HeapTeam of(const std::shared_ptr<HeapTeams>& teams, const std::vector<int>& ranks);

 private:
  friend HeapTeam;

  static HeapTeam wrap(const std::shared_ptr<HeapTeams>& teams, HeapTeams::Formed formed);

  const std::shared_ptr<HeapTeams> teams_;
  const HeapTeams::Formed formed_;
};

}  // namespace weft::detail
