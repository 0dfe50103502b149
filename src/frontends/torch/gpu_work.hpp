#pragma once

#include <c10/core/Event.h>

#include "work.hpp"

namespace weft::pytorch {

/// What a group's calls on the GPU share, and what outlives the group with them.
class GpuResources {
 public:
  /// Making an event takes longer than recording it, so they are reused.
  c10::Event takeEvent();
  void returnEvent(c10::Event event);
  /// Calls `done` on a thread of its own, with the request's error if it has one.
  void watch(TeamRequest request, std::function<void(const std::exception_ptr&)> done);
  /// Waits for all that it watches.
  void close() { watcher_.close(); }

 private:
  void pollWatched();

  std::mutex mutex_;
  std::vector<c10::Event> events_;
  std::vector<std::pair<TeamRequest, std::function<void(const std::exception_ptr&)>>> watched_;
  bool isPolling_ = false;
  TaskQueue watcher_;
};

/// A call on the GPU, of which the host's part is the launch. It keeps its tensors until the caller's stream has waited
/// for it, since PyTorch's allocator knows only of that stream.
class GpuWork final : public Work {
 public:
  /// It runs in `stream`, after what the caller's stream has now.
  GpuWork(std::shared_ptr<Teams> teams, std::shared_ptr<GpuResources> resources, Operation operation,
          c10::Stream callers, c10::Stream stream);
  ~GpuWork() override;

  c10::Stream stream() const { return stream_; }
  /// Before and after its launch, on the team with that index.
  void beginLaunch(size_t team);
  void endLaunch();

  bool wait(Milliseconds timeout) override;
  bool isCompleted() override;
  std::exception_ptr exception() const override;

 private:
  bool isOver();
  void orderCurrentStream();
  void settleFuture(const c10::intrusive_ptr<Future>& future) override;
  void settleResult(const c10::intrusive_ptr<Future>& future) override;

  const std::shared_ptr<GpuResources> resources_;
  const c10::Stream callers_;
  const c10::Stream stream_;
  size_t team_ = 0;
  /// First behind the inputs, and from the launch on behind the call. One in the caller's stream has none until it is
  /// asked about. After the launch it is under `mutex_`.
  std::optional<c10::Event> event_;
  std::atomic<bool> isInCallersOrder_;
};

}  // namespace weft::pytorch
