#include "frontends/shmem/rocshmem_teams.hpp"

#include "frontends/shmem/job.hpp"

namespace weft::detail::rocshmem {

Teams::Teams(const SymmetricHeap& heap, int sharedColor) : world_(heap.team()), shared_(world_.split(sharedColor, 0)) {}

rocshmem_team_t Teams::handleOf(const HeapTeam& team) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): never followed
  return team ? reinterpret_cast<rocshmem_team_t>(team.deviceHandle().id()) : nullptr;
}

HeapTeam Teams::find(rocshmem_team_t handle) const {
  if (addressOf(handle) == kWorldTeam) return world_;
  if (addressOf(handle) == kSharedTeam) return shared_;
  const std::scoped_lock lock(mutex_);
  const auto found = split_.find(handle);
  return found != split_.end() ? found->second : HeapTeam();
}

HeapTeam Teams::get(rocshmem_team_t handle) const {
  if (HeapTeam team = find(handle)) return team;
  weft::shmem::refuse("PE " + std::to_string(world_.rank()) + " gave " +
                      (handle == nullptr ? "ROCSHMEM_TEAM_INVALID" : "a team that has been destroyed"));
}

rocshmem_team_t Teams::add(const HeapTeam& team) {
  const std::scoped_lock lock(mutex_);
  if (team) split_[handleOf(team)] = team;
  return handleOf(team);
}

// Members with bad arguments split too, so that they get an error at once if the others have good ones.

rocshmem_team_t Teams::splitStrided(rocshmem_team_t parent, int start, int stride, int size) {
  const HeapTeam whole = get(parent);
  const std::string call = "rocshmem_team_split_strided(" + std::to_string(start) + ", " + std::to_string(stride) +
                           ", " + std::to_string(size) + ")";
  const int64_t last = start + (int64_t{size} - 1) * stride;
  const bool isInRange = size >= 1 && (stride != 0 || size == 1) && std::min<int64_t>(start, last) >= 0 &&
                         std::max<int64_t>(start, last) < whole.size();
  int index = -1;
  for (int each = 0; isInRange && each < size; ++each) {
    if (start + int64_t{each} * stride == whole.rank()) index = each;
  }
  const HeapTeam team = whole.split(index >= 0 ? 0 : -1, index, call);
  if (!isInRange) weft::shmem::refuse(call + " is out of range for " + std::to_string(whole.size()) + " PEs");
  return add(team);
}

std::pair<rocshmem_team_t, rocshmem_team_t> Teams::splitInGrid(rocshmem_team_t parent, int width) {
  const HeapTeam whole = get(parent);
  const std::string call = "rocshmem_team_split_2d(" + std::to_string(width) + ")";
  const HeapTeam row = whole.split(width > 0 ? whole.rank() / width : -1, 0, call);
  if (width < 1) weft::shmem::refuse("a row has at least 1 PE, not " + std::to_string(width));
  const HeapTeam column = whole.split(whole.rank() % width, 0, call);
  return {add(row), add(column)};
}

void Teams::destroy(rocshmem_team_t handle) {
  if (handle == nullptr || addressOf(handle) == kWorldTeam || addressOf(handle) == kSharedTeam) return;
  const HeapTeam last = get(handle);  // It goes after the lock.
  const std::scoped_lock lock(mutex_);
  split_.erase(handle);
}

}  // namespace weft::detail::rocshmem
