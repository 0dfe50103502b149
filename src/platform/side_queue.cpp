#include "platform/side_queue.hpp"

#include <mutex>

#include "base/errors.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"

namespace weft::detail {

struct SideQueue::Dropped {
  std::mutex mutex;
  std::vector<std::shared_ptr<Work>> works;
};

bool SideQueue::Work::isOver() const noexcept {
  try {
    return queue->idle();
  } catch (const std::exception&) {
    return true;  // A GPU that has failed runs nothing any more.
  }
}

SideQueue::SideQueue(std::unique_ptr<CopyQueue> queue, std::shared_ptr<void> kept)
    : work_(std::make_shared<Work>(Work{std::move(kept), std::move(queue), settings::kTimeout.seconds(), {}})) {}

SideQueue::~SideQueue() {
  if (work_->isOver()) return;
  if (!work_->deadline) work_->deadline.emplace(work_->limit);
  auto& dropped = perProcess<Dropped>();
  const std::scoped_lock lock(dropped.mutex);
  dropped.works.push_back(work_);
}

bool SideQueue::finishDropped() noexcept {
  auto& dropped = perProcess<Dropped>();
  std::unique_lock lock(dropped.mutex);
  const std::vector<std::shared_ptr<Work>> works = dropped.works;
  lock.unlock();
  for (const std::shared_ptr<Work>& work : works) {
    if (!work->deadline->poll([&] { return work->isOver(); })) return false;
    const std::scoped_lock erasing(dropped.mutex);
    std::erase(dropped.works, work);
  }
  return true;
}

void SideQueue::drain() {
  if (!work_->deadline.emplace(work_->limit).poll([this] { return work_->queue->idle(); })) {
    throwError(ErrorCode::Timeout, "a GPU did not finish a small copy within {} s (WEFT_TIMEOUT)",
               toSeconds(work_->limit));
  }
  work_->deadline.reset();
}

}  // namespace weft::detail
