#pragma once

#include "cpu_messages.hpp"
#include "gpu_calls.hpp"

namespace weft::pytorch {

/// One rank of a process group. It gives each call to its device, and ends them all in order.
class Group {
 public:
  /// It stays among the open groups until it is closed.
  static std::shared_ptr<Group> open(Team cpu, const TeamOptions& options);
  /// For the program's end. All groups wind down together, since a peer may wait in one before it takes this rank's
  /// message in another. What is still under way then is aborted.
  static void leaveAll(bool letsCallsFinish);

  Group(Team cpu, const TeamOptions& options) : teams_(std::make_shared<Teams>(std::move(cpu), options)) {}

  const std::shared_ptr<Teams>& teams() const { return teams_; }
  GpuCalls& gpu() { return gpu_; }

  WorkPointer runCollective(Operation operation, Job job);
  WorkPointer runOnCpu(Operation operation, Job job);
  /// Of the operation's one input or output. `peer` may be `CpuMessages::kAnySource`.
  WorkPointer runMessage(Operation operation, int peer, int64_t tag);
  WorkPointer barrier(bool isAsync, Milliseconds timeout);
  /// These two do not wait for the GPU.
  WorkPointer barrierOfHosts(bool isAsync, Milliseconds timeout);
  /// A barrier whose error names every rank that has not come.
  void barrierNamingAll(Milliseconds timeout);
  /// Runs `derive` on the CPU's team, after the calls that have been made.
  Team deriveTeam(const std::function<Team(Team&)>& derive);

  void beginBatch();
  WorkPointer endBatch();

  /// Lengthens the time limit until the next call has finished.
  void extendTimeout(Milliseconds extra);
  void setTimeout(Milliseconds limit);

  /// Waits for the calls. Returns a time-out or mismatch that would else go unnoticed.
  std::exception_ptr close(bool awaitsReceives = false);

 private:
  void begin(Operation& operation);
  WorkPointer track(WorkPointer work);
  bool hasHostBacklog();
  bool needsTime(std::chrono::steady_clock::duration sinceEnd);
  void leave();

  const std::shared_ptr<Teams> teams_;
  const std::shared_ptr<TaskQueue> cpuQueue_ = std::make_shared<TaskQueue>();
  const std::shared_ptr<CpuMessages> cpuMessages_ = std::make_shared<CpuMessages>(teams_);
  GpuCalls gpu_{teams_};

  // As with NCCL, only one thread may call the group while it coalesces.
  c10::intrusive_ptr<BatchWork> batch_;
  std::vector<GpuCalls::Message> batchedMessages_;

  struct Extension {
    std::mutex mutex;
    Milliseconds active{};     ///< How much of the present limit is an extension.
    Milliseconds unclaimed{};  ///< How much of that still waits for its call.
  };
  const std::shared_ptr<Extension> extension_ = std::make_shared<Extension>();
  std::atomic<bool> isExtended_ = false;
};

}  // namespace weft::pytorch
