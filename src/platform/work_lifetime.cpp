#include "platform/work_lifetime.hpp"

#include <list>
#include <map>

#include "base/deadline.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

namespace {

struct GraphMemory {
  using List = std::list<std::shared_ptr<const void>>;

  std::mutex mutex;
  List unused;
  std::multimap<Clock::time_point, std::shared_ptr<const void>> byEnd;

  static void markUnused(void* held) noexcept {
    const std::unique_ptr<List> memory(static_cast<List*>(held));
    auto& all = perProcess<GraphMemory>();
    const std::scoped_lock lock(all.mutex);
    all.unused.splice(all.unused.end(), *memory);
  }
};

}  // namespace

std::function<bool()> markStream(GpuStream stream, int device) {
  if (requireGpu().inspect(stream, device).capturing) return {};
  const std::shared_ptr<GpuEvent> event = requireGpu().createEvent(device);
  event->record(stream);
  return [event] { return event->isDone(); };
}

void keepForGraph(GpuStream stream, int device, std::shared_ptr<const void> memory) {
  Gpu& gpu = requireGpu();
  gpu.callAfterGraph(stream, device, GraphMemory::markUnused, new GraphMemory::List{std::move(memory)});
}

void keepForReplays(std::shared_ptr<const void> memory, std::chrono::nanoseconds time) {
  auto& all = perProcess<GraphMemory>();
  const std::scoped_lock lock(all.mutex);
  all.byEnd.emplace(Clock::now() + time, std::move(memory));
}

void abandon(std::shared_ptr<const void> memory) {
  struct Abandoned {
    std::mutex mutex;
    std::vector<std::shared_ptr<const void>> memories;
  };
  log(LogLevel::Warning, "a GPU's work has not finished in time, so its memory is not freed");
  auto& abandoned = perProcess<Abandoned>();
  const std::scoped_lock lock(abandoned.mutex);
  abandoned.memories.push_back(std::move(memory));
}

void releaseGraphMemory() {
  GraphMemory::List unused;  // Outlives the lock.
  auto& all = perProcess<GraphMemory>();
  const std::scoped_lock lock(all.mutex);
  unused.swap(all.unused);
  while (!all.byEnd.empty() && all.byEnd.begin()->first <= Clock::now()) {
    unused.push_back(std::move(all.byEnd.extract(all.byEnd.begin()).mapped()));
  }
}

}  // namespace weft::detail
