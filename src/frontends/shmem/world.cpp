#include "frontends/shmem/world.hpp"

#include <pthread.h>

#include <algorithm>
#include <weft/core.hpp>

namespace weft::shmem {

namespace {

/// This process has started a job, and has not begun to end it.
bool isRunning = false;

size_t heapBytes() {
  return sizeIn("SHMEM_SYMMETRIC_SIZE").value_or(sizeIn("SMA_SYMMETRIC_SIZE").value_or(Job::kDefaultHeapBytes));
}

std::vector<int> strided(int start, int64_t stride, int size) {
  std::vector<int> pes(size);
  for (int index = 0; index < size; ++index) pes[index] = static_cast<int>(start + index * stride);
  return pes;
}

void printIfAsked() {
  const auto isSet = [](const std::string& name) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): only at the start
    return std::getenv(("SHMEM_" + name).c_str()) != nullptr || std::getenv(("SMA_" + name).c_str()) != nullptr;
  };
  if (isSet("VERSION") || isSet("INFO")) std::printf("Weft %s, OpenSHMEM 1.5\n", version().c_str());
  if (!isSet("INFO")) return;
  std::printf(
      "SHMEM_SYMMETRIC_SIZE  the heap's bytes, with a suffix k, m, g or t: %zu\n"
      "SHMEM_VERSION         if set, the version is printed at the start\n"
      "SHMEM_INFO            if set, this text too\n"
      "WEFT_LOG_LEVEL        takes the place of SHMEM_DEBUG\n",
      heapBytes());
}

}  // namespace

World::World(std::span<char> globals)
    : job_(DeviceType::CPU, heapBytes(), {}, globals),
      all_(job_.team(), strided(0, 1, job_.team().size()), job_.handle()) {
  const SymmetricHeapDeviceHandle& heap = job_.handle();
  int lowestMapped = 0;
  while (heap.pointerTo(heap.base_, lowestMapped) == nullptr) ++lowestMapped;
  shared_ = all_.split(lowestMapped, 0);
  if (heap.rank() == 0) printIfAsked();
}

void World::start(const char* function) {
  if (current != nullptr) return;
  current = orDie(function, [] { return new World(detail::exposeGlobals()); });
  isRunning = true;
  // A program that ends well need not call shmem_finalize. One that fails ends the other PEs.
  const auto atExit = [](int status, void* /*unused*/) {
    if (!isRunning) return;
    if (status == 0) return finish("exit");
    current->job_.noteFailingExit(status);
  };
  [[maybe_unused]] static const int kRegistered = on_exit(atExit, nullptr);
  [[maybe_unused]] static const int kForgetsInChild = pthread_atfork(nullptr, nullptr, [] {
    current = nullptr;
    isRunning = false;
  });
}

void World::finish(const char* function) {
  if (current == nullptr) return;
  isRunning = false;
  current->job_.finish(function);
  delete std::exchange(current, nullptr);
}

void World::exitAll(int status) {
  isRunning = false;
  job_.exitAll(status);
}

void World::dieOfAbsence(const char* function) {
  die(function, "it is called before shmem_init, after shmem_finalize, or in a forked child");
}

Group* World::find(shmem_team_t team) {
  if (team == SHMEM_TEAM_WORLD) return &all_;
  return team == SHMEM_TEAM_SHARED ? shared_.get() : reinterpret_cast<Group*>(team);
}

Group& World::groupOf(shmem_team_t team) {
  if (team == SHMEM_TEAM_INVALID) refuse("the team is SHMEM_TEAM_INVALID");
  return *find(team);
}

Group& World::activeSet(int start, int logStride, int size) {
  if (start == 0 && (logStride == 0 || size == 1) && size == all_.size()) return all_;
  const std::scoped_lock lock(activeSetsMutex_);
  if (const auto known = activeSets_.find({start, logStride, size}); known != activeSets_.end()) return known->second;

  const std::string name = "the active set of " + std::to_string(size) + " PEs from " + std::to_string(start) +
                           " with the stride 2^" + std::to_string(logStride);
  if (start < 0 || size < 1 || logStride < 0 || logStride > 30 ||
      start + (int64_t{size - 1} << logStride) >= all_.size()) {
    refuse(name + " is out of range for " + std::to_string(all_.size()) + " PEs");
  }
  const std::vector<int> members = strided(start, int64_t{1} << logStride, size);
  if (!std::ranges::binary_search(members, all_.rank()))
    refuse("PE " + std::to_string(all_.rank()) + " is not in " + name);
  const Team team = all_.team().splitAmong(members, 0, 0, {DeviceType::CPU});
  return activeSets_.try_emplace({start, logStride, size}, team, members, job_.handle()).first->second;
}

shmem_team_t World::add(std::unique_ptr<Group> group) {
  Group* added = group.get();
  const std::scoped_lock lock(mutex_);
  if (group) teams_[added] = std::move(group);
  return reinterpret_cast<shmem_team_t>(added);
}

Context& World::addContext(shmem_team_t team) {
  const std::scoped_lock lock(mutex_);
  auto made =
      std::make_unique<Context>(Context{{++contextsMade_}, team, team != SHMEM_TEAM_WORLD ? find(team) : nullptr});
  Context& context = *made;
  contexts_[&context] = std::move(made);
  return context;
}

void World::remove(shmem_team_t team) {
  std::unique_lock lock(mutex_);
  const auto removed = teams_.extract(team);
  if (!removed) refuse("the team is predefined, or has been destroyed");
  std::erase_if(contexts_, [&](const auto& each) {
    return each.second->team == team && (job_.handle().quiet(each.second->context), true);
  });
  lock.unlock();  // A team's end may wait for its peers.
}

void World::remove(shmem_ctx_t ctx) {
  std::unique_lock lock(mutex_);
  const auto removed = contexts_.extract(ctx);
  lock.unlock();
  if (!removed) refuse("the context is the default one, or has been destroyed");
  if (!job_.handle().quiet(removed.mapped()->context)) job_.dieOfFault("shmem_ctx_destroy");
}

}  // namespace weft::shmem
