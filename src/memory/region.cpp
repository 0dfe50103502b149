#include "memory/region.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/errors.hpp"
#include "base/pages.hpp"
#include "base/per_process.hpp"

namespace weft::detail {

namespace {

constexpr size_t kRememberedSemaphores = 16384;

struct Regions {
  std::mutex mutex;
  std::map<Token, std::shared_ptr<Region>> open;
  std::deque<Token> formerSemaphores;
};

}  // namespace

std::shared_ptr<Region> Region::open(std::span<char> memory, std::shared_ptr<GpuQueue> gpu, bool mayBeReadOnly) {
  auto region = std::make_shared<Region>(memory, std::move(gpu), mayBeReadOnly);
  auto& regions = perProcess<Regions>();
  const std::scoped_lock lock(regions.mutex);
  regions.open[region->name()] = region;
  return region;
}

std::shared_ptr<Region> Region::find(const Token& name) {
  auto& regions = perProcess<Regions>();
  const std::scoped_lock lock(regions.mutex);
  const auto found = regions.open.find(name);
  return found != regions.open.end() ? found->second : nullptr;
}

bool Region::wasSemaphore(const Token& name) {
  auto& regions = perProcess<Regions>();
  const std::scoped_lock lock(regions.mutex);
  return std::ranges::find(regions.formerSemaphores, name) != regions.formerSemaphores.end();
}

std::shared_lock<std::shared_mutex> Region::tryHold() {
  if (closed_) return {};
  std::shared_lock lock(inUse_);
  if (closed_) return {};
  everUsed_.store(true, std::memory_order_relaxed);  // The lock publishes it to `close`.
  return lock;
}

std::shared_lock<std::shared_mutex> Region::hold() {
  std::shared_lock lock = tryHold();
  if (!lock) throwClosed();
  return lock;
}

void Region::throwClosed() {
  throwInvalid("its memory is no longer registered; the owner must keep its RegisteredMemory until the end");
}

bool Region::tryStoreFromCpu(uint64_t* word, uint64_t value) const {
  const std::scoped_lock lock(attachmentsMutex_);
  return std::ranges::any_of(attachments_, [&](const auto& each) { return each.second->tryStoreFromCpu(word, value); });
}

void Region::requireWritable(char* start, size_t bytes) const {
  if (!mayBeReadOnly_) return;
  const std::span<char> pages = pagesAround(start, bytes);
  // Kernels before 5.14 cannot tell, and refuse the second call too.
  if (madvise(pages.data(), pages.size(), MADV_POPULATE_WRITE) != 0 && madvise(nullptr, 0, MADV_POPULATE_WRITE) == 0) {
    throwInvalid("its memory is read-only, or has been freed");
  }
}

void Region::close() {
  {
    auto& regions = perProcess<Regions>();
    const std::scoped_lock lock(regions.mutex);
    if (regions.open.erase(name_) == 0) return;  // In a forked child.
    if (isSemaphore_) regions.formerSemaphores.push_back(name_);
    if (regions.formerSemaphores.size() > kRememberedSemaphores) regions.formerSemaphores.pop_front();
  }
  closed_ = true;
  const std::scoped_lock lock(inUse_);
  if (gpu_ && everUsed_) gpu_->finish();
  attachments_.clear();
}

}  // namespace weft::detail
