#include "work.hpp"

#include <ATen/record_function.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace weft::pytorch {

namespace {

std::optional<Tensors> profiledTensors(const Operation& operation) {
  if (!at::hasCallbacks()) return std::nullopt;
  return operation.inputs.empty() ? operation.outputs : operation.inputs;
}

/// Calls `done` once all the futures have completed.
void afterAll(const std::vector<c10::intrusive_ptr<c10::ivalue::Future>>& futures, std::function<void()> done) {
  const auto left = std::make_shared<std::atomic<size_t>>(futures.size() + 1);
  const auto count = [left, done = std::move(done)] {
    if (--*left == 0) done();
  };
  for (const auto& future : futures) future->addCallback([count](c10::ivalue::Future& /*completed*/) { count(); });
  count();
}

}  // namespace

Work::Work(std::shared_ptr<Teams> teams, Operation operation, std::shared_ptr<TaskQueue> queue)
    : c10d::Work(teams->rank(), operation.type, at::hasCallbacks() ? operation.title : nullptr,
                 profiledTensors(operation)),
      teams_(std::move(teams)),
      operation_(std::move(operation)),
      queue_(std::move(queue)) {}

void Work::complete(const std::exception_ptr& error) {
  finish(error);
  std::unique_lock lock(mutex_);
  isHostDone_ = true;
  const std::vector<std::function<void()>> callbacks = std::move(callbacks_);
  lock.unlock();
  for (const auto& callback : callbacks) callback();
}

void Work::afterHost(std::function<void()> callback) {
  std::unique_lock lock(mutex_);
  if (!completed_) return callbacks_.push_back(std::move(callback));
  lock.unlock();
  callback();
}

void Work::awaitHost() {
  if (queue_ && queue_->isOwnThread())
    refuse("a future's callback cannot wait for a call that was made after get_future()");
  // Waking up takes longer than a small call.
  const auto sleepAt = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!isHostDone_ && std::chrono::steady_clock::now() < sleepAt) std::this_thread::yield();
  std::unique_lock lock(mutex_);
  while (!cv_.wait_for(lock, InterruptCheck::kPeriod / 2, [this] { return completed_; })) {
    lock.unlock();
    InterruptCheck::throwIfInterrupted();
    lock.lock();
  }
}

bool Work::wait(Milliseconds timeout) {
  teams_->refuseIfInherited();
  if (!isHostDone_) Interruptible::run(teams_.get(), timeout, [this] { awaitHost(); });
  if (const std::exception_ptr error = c10d::Work::exception()) std::rethrow_exception(error);
  if (c10d::allow_inflight_collective_as_graph_input())
    c10d::unregister_work(c10::intrusive_ptr<Work>::reclaim_copy(this));
  return true;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  teams_->refuseIfInherited();
  std::vector<c10::Device> devices;
  for (const Tensor& tensor : result()) {
    if (!tensor.is_cpu()) devices = {tensor.device()};
  }
  auto future = c10::make_intrusive<Future>(c10::ListType::ofTensors(), devices);
  auto settle = [self = WorkPointer::reclaim_copy(this), future] {
    if (const std::exception_ptr error = self->exception()) return future->setError(error);
    self->settleFuture(future);
  };
  if (queue_ && !c10d::Work::isCompleted()) {
    // Callbacks may make calls, as PowerSGD's do. Those then come here in the order of the program on all ranks.
    queue_->post(std::move(settle));
  } else {
    afterHost(std::move(settle));
  }
  return future;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
  // The flight recorder asks after every call, so those that have succeeded share one.
  static const auto& kSucceeded = *new auto([] {
    auto future = c10::make_intrusive<Future>(c10::AnyEnumType::get());
    markResult(*future, nullptr);
    return future;
  }());
  if (queue_ && isHostDone_ && !c10d::Work::exception()) return kSucceeded;
  auto future = c10::make_intrusive<Future>(c10::AnyEnumType::get());
  afterHost([self = WorkPointer::reclaim_copy(this), future] {
    if (const std::exception_ptr error = self->c10d::Work::exception()) return markResult(*future, error);
    self->settleResult(future);
  });
  return future;
}

void Work::markResult(Future& future, const std::exception_ptr& error) {
  auto result = c10d::WorkResult::SUCCESS;
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    const auto* own = dynamic_cast<const Error*>(&thrown);
    const bool isTimeout = own != nullptr && own->getErrorCode() == ErrorCode::Timeout;
    result = isTimeout ? c10d::WorkResult::TIMEOUT : c10d::WorkResult::COMM_ERROR;
  }
  future.markCompleted(static_cast<int64_t>(result));
}

void BatchWork::add(WorkPointer part) {
  std::ranges::copy(part->result(), std::back_inserter(operation_.outputs));
  parts_.push_back(std::move(part));
}

void BatchWork::awaitHost() { refuse("a call that is being coalesced starts only at the end of its block"); }

bool BatchWork::wait(Milliseconds timeout) {
  Work::wait(timeout);
  const auto start = std::chrono::steady_clock::now();
  for (const WorkPointer& part : parts_) {
    const auto spent = std::chrono::floor<Milliseconds>(std::chrono::steady_clock::now() - start);
    part->wait(timeout.count() > 0 ? std::max(timeout - spent, Milliseconds(1)) : timeout);
  }
  return true;
}

bool BatchWork::isCompleted() {
  return isHostDone() && std::ranges::all_of(parts_, [](const WorkPointer& part) { return part->isCompleted(); });
}

std::exception_ptr BatchWork::exception() const {
  if (!isHostDone()) return nullptr;
  for (const WorkPointer& part : parts_) {
    if (std::exception_ptr error = part->exception()) return error;
  }
  return c10d::Work::exception();
}

void BatchWork::settleFuture(const c10::intrusive_ptr<Future>& future) {
  std::vector<c10::intrusive_ptr<Future>> futures;
  std::ranges::transform(parts_, std::back_inserter(futures),
                         [](const WorkPointer& part) { return part->getFuture(); });
  afterAll(futures, [self = WorkPointer::reclaim_copy(this), futures, future] {
    if (const std::exception_ptr error = self->exception()) return future->setError(error);
    for (const auto& each : futures) each->wait();  // Puts the current stream behind each part's.
    future->markCompleted(c10::IValue(self->result()));
  });
}

void BatchWork::settleResult(const c10::intrusive_ptr<Future>& future) {
  std::vector<c10::intrusive_ptr<Future>> futures;
  std::ranges::transform(parts_, std::back_inserter(futures),
                         [](const WorkPointer& part) { return part->getFutureResult(); });
  afterAll(futures, [self = WorkPointer::reclaim_copy(this), future] { markResult(*future, self->exception()); });
}

}  // namespace weft::pytorch
