#include "frontends/shmem/world.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <weft/core.hpp>

namespace weft::shmem {

namespace {

/// The calls of `shmem_init` that no `shmem_finalize` has matched. It is 0 once this process begins to end its job.
std::atomic<int> openInits = 0;

/// A team's handle is a number that is never used again, so that a destroyed team is not taken for a later one.
std::atomic<uintptr_t> lastTeamHandle = reinterpret_cast<uintptr_t>(SHMEM_TEAM_SHARED);

size_t heapBytes() {
  return sizeIn("SHMEM_SYMMETRIC_SIZE").value_or(sizeIn("SMA_SYMMETRIC_SIZE").value_or(Job::kDefaultHeapBytes));
}

void printIfAsked() {
  const auto isSet = [](const std::string& name) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): only at the start
    return std::getenv(("SHMEM_" + name).c_str()) != nullptr || std::getenv(("SMA_" + name).c_str()) != nullptr;
  };
  if (isSet("VERSION") || isSet("INFO")) {
    std::printf("Weft %s, OpenSHMEM %d.%d\n", version().c_str(), SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION);
  }
  if (!isSet("INFO")) return;
  std::printf(
      "SHMEM_SYMMETRIC_SIZE  the heap's bytes, with a suffix k, m, g or t: %zu\n"
      "SHMEM_VERSION         if set, the version is printed at the start\n"
      "SHMEM_INFO            if set, this text too\n"
      "WEFT_LOG_LEVEL        takes the place of SHMEM_DEBUG\n",
      heapBytes());
}

/// The bytes from the start of the first block to the end of the last. There are some, and none is empty.
size_t extentOf(const Blocks& blocks, ptrdiff_t stride) {
  if (blocks.count > 1 && std::cmp_less(stride, blocks.size)) {
    refuse("the stride " + std::to_string(stride) + " is less than a block's " + std::to_string(blocks.size) +
           " elements");
  }
  const size_t most = PTRDIFF_MAX / blocks.elementBytes;
  if (blocks.size > most || (blocks.count > 1 && blocks.count - 1 > (most - blocks.size) / stride)) {
    refuse("there cannot be " + std::to_string(blocks.count) + " blocks of " + std::to_string(blocks.size) +
           " elements with the stride " + std::to_string(stride));
  }
  return ((blocks.count - 1) * stride + blocks.size) * blocks.elementBytes;
}

}  // namespace

World::World(std::span<char> globals)
    : job_(DeviceType::CPU, heapBytes(), {}, globals),
      all_(job_.team(), pesOfActiveSet(0, 0, job_.team().size(), job_.team().size()), job_.handle()) {
  const SymmetricHeapDeviceHandle& heap = job_.handle();
  int lowestMapped = 0;
  while (heap.pointerTo(heap.base_, lowestMapped) == nullptr) ++lowestMapped;
  shared_ = all_.split(lowestMapped, 0);
  if (heap.rank() == 0) printIfAsked();
}

bool World::isRunning() { return openInits > 0; }

void World::start(const char* function) {
  if (current != nullptr) {
    if (isRunning()) ++openInits;
    return;
  }
  current = orDie(function, [] { return new World(detail::exposeGlobals()); });
  openInits = 1;
  // A program that ends well need not call shmem_finalize. One that fails ends the other PEs.
  const auto atExit = [](int status, void* /*unused*/) {
    if (!isRunning()) return;
    if (status == 0) return end("exit");
    current->job_.noteFailingExit(status);
  };
  [[maybe_unused]] static const int kRegistered = on_exit(atExit, nullptr);
  [[maybe_unused]] static const int kForgetsInChild = pthread_atfork(nullptr, nullptr, [] {
    current = nullptr;
    openInits = 0;
  });
}

void World::finish(const char* function) {
  if (current == nullptr) return;
  if (openInits <= 1) return end(function);
  CheckedHeap(function).barrier();
  --openInits;
}

void World::end(const char* function) {
  openInits = 0;
  current->job_.finish(function);
  delete std::exchange(current, nullptr);
}

void World::exitAll(int status) {
  openInits = 0;
  job_.exitAll(status);
}

void World::dieOfAbsence(const char* function) {
  die(function, "it is called before shmem_init, after shmem_finalize, or in a forked child");
}

Group* World::find(shmem_team_t team) {
  if (team == SHMEM_TEAM_WORLD) return &all_;
  if (team == SHMEM_TEAM_SHARED) return shared_.get();
  const std::scoped_lock lock(mutex_);
  const auto found = teams_.find(team);
  return found != teams_.end() ? found->second.get() : nullptr;
}

Group& World::groupOf(shmem_team_t team) {
  if (Group* group = find(team)) return *group;
  refuse("the team that PE " + std::to_string(all_.rank()) + " gave " +
         (team == SHMEM_TEAM_INVALID ? "is SHMEM_TEAM_INVALID" : "has been destroyed"));
}

Group& World::activeSet(int start, int logStride, int size) {
  if (start == 0 && (logStride == 0 || size == 1) && size == all_.size()) return all_;
  const std::scoped_lock lock(activeSetsMutex_);
  if (const auto known = activeSets_.find({start, logStride, size}); known != activeSets_.end()) return known->second;

  const std::vector<int> members = pesOfActiveSet(start, logStride, size, all_.size());
  if (!std::ranges::binary_search(members, all_.rank()))
    refuse("PE " + std::to_string(all_.rank()) + " is not in " + nameOfActiveSet(start, logStride, size));
  const Team team = all_.team().splitAmong(members, 0, 0, {DeviceType::CPU});
  return activeSets_.try_emplace({start, logStride, size}, team, members, job_.handle()).first->second;
}

shmem_team_t World::add(std::unique_ptr<Group> group) {
  if (!group) return SHMEM_TEAM_INVALID;
  const auto team = reinterpret_cast<shmem_team_t>(++lastTeamHandle);  // NOLINT(performance-no-int-to-ptr)
  const std::scoped_lock lock(mutex_);
  teams_[team] = std::move(group);
  return team;
}

shmem_ctx_t World::addContext(shmem_team_t team) {
  const Group* group = find(team);
  if (group == nullptr) return SHMEM_CTX_INVALID;
  const std::scoped_lock lock(mutex_);
  auto made = std::make_unique<Context>(Context{{++contextsMade_}, team, group != &all_ ? group : nullptr});
  const auto ctx = reinterpret_cast<shmem_ctx_t>(made.get());
  contexts_[ctx] = std::move(made);
  return ctx;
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

void CheckedHeap::putBlocks(void* dest, const void* source, const Blocks& blocks, int pe, HeapContext context) const {
  copyBlocks(false, static_cast<char*>(dest), static_cast<const char*>(source), blocks, pe, context);
}

void CheckedHeap::getBlocks(void* dest, const void* source, const Blocks& blocks, int pe, HeapContext context) const {
  copyBlocks(true, static_cast<char*>(dest), static_cast<const char*>(source), blocks, pe, context);
}

void CheckedHeap::copyBlocks(bool gets, char* dest, const char* source, const Blocks& blocks, int pe,
                             HeapContext context) const {
  const Job& job = World::get(function_).job();
  const SymmetricHeapDeviceHandle& heap = job.handle();
  if (blocks.size == 0 || blocks.count == 0) {
    checked(job, heap.core_->isSymmetric(heap.base_, 0, 1, pe));  // That leaves only the PE to check.
    return;
  }
  const size_t destBytes = orDie(function_, [&] { return extentOf(blocks, blocks.destStride); });
  const size_t sourceBytes = orDie(function_, [&] { return extentOf(blocks, blocks.sourceStride); });
  checked(job, heap.core_->isSymmetric(gets ? source : dest, gets ? sourceBytes : destBytes, 1, pe));
  if ((gets ? dest : source) == nullptr) die(function_, "dest or source is a null pointer");

  // All blocks are under way at once, so that a far PE costs one round trip.
  const size_t bytes = blocks.size * blocks.elementBytes;
  for (size_t index = 0; index < blocks.count; ++index) {
    char* to = dest + index * blocks.destStride * blocks.elementBytes;
    const char* from = source + index * blocks.sourceStride * blocks.elementBytes;
    checked(job, gets ? heap.startGet(to, from, bytes, pe, context) : heap.startPut(to, from, bytes, pe, context));
  }
  checked(job, heap.core_->finish({pe, context.index}));
}

void CheckedHeap::quietTo(int pe, HeapContext context) const {
  const Job& job = World::get(function_).job();
  const SymmetricHeapDeviceHandle& heap = job.handle();
  detail::fence();
  checked(job, heap.core_->isSymmetric(heap.base_, 0, 1, pe) && heap.core_->finish({pe, context.index}));
}

}  // namespace weft::shmem
