#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "calls.hpp"
#include "task_queue.hpp"
#include "teams.hpp"

namespace weft::pytorch {

/// What PyTorch has asked for.
struct Operation {
  c10d::OpType type;
  const char* title;  ///< For the profiler.
  Tensors inputs;
  Tensors outputs;
  bool isAsync = true;
  Milliseconds timeout = c10d::kUnsetTimeout;  ///< In place of the group's, on the CPU.
  uint64_t number = 0;
};

/// A call as the host sees it, which on the CPU is all.
class Work : public c10d::Work {
 public:
  /// `queue` is that of the group's collectives, for one of those on the CPU.
  Work(std::shared_ptr<Teams> teams, Operation operation, std::shared_ptr<TaskQueue> queue = nullptr);

  const Operation& operation() const { return operation_; }
  /// The host's part is over. It runs the callbacks, so no lock may be held.
  void complete(const std::exception_ptr& error = nullptr);
  /// The same, once `part` has returned or thrown.
  template <class Part>
  void completeAfter(const Part& part) {
    std::exception_ptr error;
    try {
      part();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    complete(error);
  }

  bool wait(Milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  void abort() override { teams_->abort(); }
  bool isSuccess() const override { return !exception(); }
  /// A call that has no output gives its input, since a future waits only for the tensors that it gives.
  Tensors result() override { return operation_.outputs.empty() ? operation_.inputs : operation_.outputs; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
  uint64_t getSequencenumber() const override { return operation_.number; }
#ifdef C10D_BACKEND_HAS_HOOKS
  bool hasFutureResult() const override { return true; }
#endif

 protected:
  using Future = c10::ivalue::Future;

  bool isHostDone() const { return isHostDone_; }
  /// Within `Interruptible::run`.
  virtual void awaitHost();
  /// These two are called once the host's part has succeeded.
  virtual void settleFuture(const c10::intrusive_ptr<Future>& future) { future->markCompleted(c10::IValue(result())); }
  virtual void settleResult(const c10::intrusive_ptr<Future>& future) { markResult(*future, nullptr); }
  static void markResult(Future& future, const std::exception_ptr& error);

  const std::shared_ptr<Teams> teams_;
  Operation operation_;

 private:
  /// At once, if the host's part is over.
  void afterHost(std::function<void()> callback);

  const std::shared_ptr<TaskQueue> queue_;
  std::atomic<bool> isHostDone_ = false;  ///< Set under `mutex_`. It releases the outputs.
  std::vector<std::function<void()>> callbacks_;
};

using WorkPointer = c10::intrusive_ptr<Work>;

/// The calls between `startCoalescing` and `endCoalescing`.
class BatchWork final : public Work {
 public:
  explicit BatchWork(std::shared_ptr<Teams> teams)
      : Work(std::move(teams), {c10d::OpType::COALESCED, "weft:coalesced", {}, {}}) {}

  /// Before `complete`.
  void add(WorkPointer part);

  bool wait(Milliseconds timeout) override;
  bool isCompleted() override;
  std::exception_ptr exception() const override;

 private:
  void awaitHost() override;
  void settleFuture(const c10::intrusive_ptr<Future>& future) override;
  void settleResult(const c10::intrusive_ptr<Future>& future) override;

  std::vector<WorkPointer> parts_;
};

}  // namespace weft::pytorch
