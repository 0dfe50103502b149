#include "team/memory/pinned_views.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail {

namespace {

struct PinnedViews {
  struct View {
    std::shared_ptr<char> mapping;
    int device;
  };

  std::mutex mutex;
  std::vector<View> dropped;
  std::set<const UnpinGuard*> guards;
};

}  // namespace

std::shared_ptr<char> pinView(std::span<const Piece> pieces, int device) {
  const std::shared_ptr<char> mapping = mapPieces(pieces, DeviceType::CPU);
  requireGpu().pin(mapping.get(), totalBytes(pieces), device);
  return {mapping.get(), [mapping, device](char* /*base*/) {
            auto& views = perProcess<PinnedViews>();
            const std::scoped_lock lock(views.mutex);
            views.dropped.push_back({mapping, device});
          }};
}

void unpinDroppedViews(std::optional<TeamId> waiting) noexcept {
  try {
    auto& views = perProcess<PinnedViews>();
    std::unique_lock lock(views.mutex);
    const auto allows = [&](const UnpinGuard* guard) { return guard->allowsUnpinning(waiting); };
    if (views.dropped.empty() || !std::ranges::all_of(views.guards, allows)) return;
    const std::vector<PinnedViews::View> dropped = std::exchange(views.dropped, {});
    lock.unlock();
    for (const auto& [mapping, device] : dropped) requireGpu().unpin(mapping.get(), device);
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());  // A GPU is lost or shutting down.
  }
}

UnpinGuard::UnpinGuard(Executor& executor, TeamId team, int ranksInProcess)
    : executor_(executor), team_(team), ranksInProcess_(ranksInProcess) {
  auto& views = perProcess<PinnedViews>();
  const std::scoped_lock lock(views.mutex);
  views.guards.insert(this);
}

UnpinGuard::~UnpinGuard() {
  auto& views = perProcess<PinnedViews>();
  const std::scoped_lock lock(views.mutex);
  views.guards.erase(this);
}

}  // namespace weft::detail
