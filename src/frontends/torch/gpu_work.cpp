#include "gpu_work.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace weft::pytorch {

c10::Event GpuResources::takeEvent() {
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) return c10::Event(c10::kCUDA);
  c10::Event event = std::move(events_.back());
  events_.pop_back();
  return event;
}

void GpuResources::returnEvent(c10::Event event) {
  const std::scoped_lock lock(mutex_);
  events_.push_back(std::move(event));
}

void GpuResources::watch(TeamRequest request, std::function<void(const std::exception_ptr&)> done) {
  std::unique_lock lock(mutex_);
  watched_.emplace_back(std::move(request), std::move(done));
  if (std::exchange(isPolling_, true)) return;
  lock.unlock();
  watcher_.post([this] { pollWatched(); });
}

/// Weft's requests can be polled while another thread captures a graph, and PyTorch's events cannot.
void GpuResources::pollWatched() {
  decltype(watched_) open;
  while (true) {
    std::this_thread::sleep_for(Milliseconds(1));
    {
      const std::scoped_lock lock(mutex_);
      std::ranges::move(std::exchange(watched_, {}), std::back_inserter(open));
      isPolling_ = !open.empty();
      if (!isPolling_) return;
    }
    std::erase_if(open, [](const auto& each) {
      std::exception_ptr error;
      try {
        if (!each.first.poll()) return false;
      } catch (const std::exception&) {
        error = std::current_exception();
      }
      each.second(error);
      return true;
    });
  }
}

GpuWork::GpuWork(std::shared_ptr<Teams> teams, std::shared_ptr<GpuResources> resources, Operation operation,
                 c10::Stream callers, c10::Stream stream)
    : Work(std::move(teams), std::move(operation)),
      resources_(std::move(resources)),
      callers_(callers),
      stream_(stream),
      isInCallersOrder_(callers == stream) {
  if (!isInCallersOrder_) event_.emplace(resources_->takeEvent()).record(callers_);
}

GpuWork::~GpuWork() {
  if (teams_->isInherited()) return;
  try {
    if (event_) resources_->returnEvent(std::move(*event_));
    if (isInCallersOrder_) return;
    const c10::impl::VirtualGuardImpl gpu(c10::kCUDA);
    for (const Tensors* tensors : {&operation_.inputs, &operation_.outputs}) {
      for (const Tensor& tensor : *tensors) {
        if (tensor.is_cuda() && tensor.has_storage()) gpu.recordDataPtrOnStream(tensor.storage().data_ptr(), stream_);
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU is lost, and runs nothing any more
  }
}

void GpuWork::beginLaunch(size_t team) {
  team_ = team;
  if (event_) event_->block(stream_);
}

void GpuWork::endLaunch() {
  if (event_) event_->record(stream_);
}

bool GpuWork::isOver() {
  const std::scoped_lock lock(mutex_);
  if (!event_) event_.emplace(resources_->takeEvent()).record(stream_);
  return event_->query();
}

void GpuWork::orderCurrentStream() {
  const c10::Stream current = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(stream_.device());
  if (current == stream_) return;
  const std::scoped_lock lock(mutex_);
  if (!event_) event_.emplace(resources_->takeEvent()).record(stream_);
  event_->block(current);
  if (current == callers_) isInCallersOrder_ = true;
}

bool GpuWork::wait(Milliseconds timeout) {
  Work::wait(timeout);
  orderCurrentStream();
  // Only a wait with a time limit keeps the host until the GPU is done, as with NCCL.
  if (timeout.count() > 0) {
    Interruptible::run(teams_.get(), timeout, [this] {
      Interruptible::pollUntil([this] {
        if (isCompleted()) return true;
        Teams::checkHeldStreams();
        return false;
      });
    });
  }
  teams_->checkGpu();
  return true;
}

bool GpuWork::isCompleted() {
  if (!Work::isCompleted()) return false;
  if (c10d::Work::exception() || isOver()) return true;
  if (!teams_->gpuFault()) return false;
  orderCurrentStream();  // The failed call holds its own stream. That of a caller who polls must not go on either.
  return true;
}

std::exception_ptr GpuWork::exception() const {
  if (std::exception_ptr error = c10d::Work::exception()) return error;
  return teams_->gpuFault();
}

void GpuWork::settleFuture(const c10::intrusive_ptr<Future>& future) {
  const c10::StreamGuard inStream(stream_);  // The future records an event there.
  Work::settleFuture(future);
}

void GpuWork::settleResult(const c10::intrusive_ptr<Future>& future) {
  // The mark below covers the stream's later calls too, which may never end.
  if (stream_ != callers_ && teams_->calls() != operation_.number && isOver())
    return markResult(*future, teams_->gpuFault());
  try {
    resources_->watch(teams_->at(team_).mark(static_cast<Stream>(stream_.native_handle())),
                      [future](const std::exception_ptr& error) { markResult(*future, error); });
  } catch (const Error&) {
    markResult(*future, std::current_exception());
  }
}

}  // namespace weft::pytorch
