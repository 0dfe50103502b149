#include "platform/graph_memory.hpp"

#include <list>

#include "base/per_process.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

namespace {

struct GraphMemory {
  using List = std::list<std::shared_ptr<const void>>;

  std::mutex mutex;
  List unused;

  static void takeBack(void* lent) noexcept {
    const std::unique_ptr<List> memory(static_cast<List*>(lent));
    auto& all = perProcess<GraphMemory>();
    const std::scoped_lock lock(all.mutex);
    all.unused.splice(all.unused.end(), *memory);
  }
};

}  // namespace

void keepForGraph(GpuStream stream, int device, std::shared_ptr<const void> memory) {
  Gpu& gpu = requireGpu();
  gpu.callAfterGraph(stream, device, GraphMemory::takeBack, new GraphMemory::List{std::move(memory)});
}

void releaseGraphMemory() {
  GraphMemory::List unused;  // Outlives the lock.
  auto& all = perProcess<GraphMemory>();
  const std::scoped_lock lock(all.mutex);
  unused.swap(all.unused);
}

}  // namespace weft::detail
