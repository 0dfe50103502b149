#include "compat/nccl/group.hpp"

#include <algorithm>
#include <utility>

#include "compat/nccl/api.hpp"

namespace weft::nccl {

namespace {

struct Batch {
  std::shared_ptr<Communicator> communicator;
  std::vector<Call> calls;

  void check() const {
    communicator->transfer([this](const Team& team, const Scaler& scaler) { checkAsBatch(team, scaler, calls); });
  }
  void start() {
    communicator->transfer([this](Team& team, Scaler& scaler) { startAsBatch(team, scaler, calls); });
  }
};

struct Group {
  int depth = 0;
  std::exception_ptr failure;
  std::vector<Step> setUps;
  std::vector<Batch> batches;
  std::vector<Step> endings;

  void discard() const {
    undoSteps(setUps);
    undoSteps(endings);
  }
};

/// A plain pointer, because the main thread's other variables are gone when the program's static destructors call.
thread_local Group* openGroup = nullptr;

/// Returns the group if this was its outermost level.
std::unique_ptr<Group> leaveLevel() {
  if (openGroup == nullptr) refuse(Result::InvalidUsage, "no group has been started in this thread");
  return std::unique_ptr<Group>(--openGroup->depth == 0 ? std::exchange(openGroup, nullptr) : nullptr);
}

void startBatches(std::vector<Batch>& batches) {
  if (batches.size() > 1) std::ranges::for_each(batches, &Batch::check);  // One alone is checked as it starts.
  std::exception_ptr failure;
  std::vector<Step> blocking;
  for (Batch& batch : batches) {
    if (batch.communicator->device().type == DeviceType::CPU) {
      blocking.push_back({batch.communicator, [&batch] { batch.start(); }});
      continue;
    }
    try {
      batch.start();  // On the caller's thread, to which a capture or a per-thread stream belongs.
    } catch (...) {
      if (!failure) failure = std::current_exception();  // The other communicators' peers are still waiting.
    }
  }
  runSteps(std::move(blocking), true);
  if (failure) std::rethrow_exception(failure);
}

Result submitStep(std::vector<Step> Group::* list, Step step) {
  if (!inGroup()) return runSteps({std::move(step)}, false);
  (openGroup->*list).push_back(std::move(step));
  return Result::Success;
}

}  // namespace

bool inGroup() { return openGroup != nullptr; }

void startGroup() {
  if (openGroup == nullptr) openGroup = new Group;
  ++openGroup->depth;
}

Result endGroup() {
  const std::unique_ptr<Group> group = leaveLevel();
  if (!group) return Result::Success;
  if (group->failure) {
    group->discard();
    std::rethrow_exception(group->failure);
  }
  try {
    const Result setUp = runSteps(std::move(group->setUps), !group->batches.empty() || !group->endings.empty());
    startBatches(group->batches);
    if (group->endings.empty()) return setUp;
  } catch (...) {
    undoSteps(group->endings);
    throw;
  }
  return runSteps(std::move(group->endings), false);
}

void spoilGroup(const std::exception_ptr& failure) noexcept {
  if (inGroup() && !openGroup->failure) openGroup->failure = failure;
}

void submit(const std::shared_ptr<Communicator>& communicator, const Call& call) {
  if (!inGroup()) return communicator->transfer([&](Team& team, Scaler& scaler) { startAlone(team, scaler, call); });
  std::vector<Batch>& batches = openGroup->batches;
  const auto found = std::ranges::find(batches, communicator, &Batch::communicator);
  (found != batches.end() ? *found : batches.emplace_back(Batch{communicator, {}})).calls.push_back(call);
}

Result submitSetUp(Step step) { return submitStep(&Group::setUps, std::move(step)); }

Result submitEnding(Step step) { return submitStep(&Group::endings, std::move(step)); }

Result ncclGroupStart() { return guarded(__func__, startGroup); }

Result ncclGroupEnd() { return guarded(__func__, endGroup); }

Result ncclGroupSimulateEnd(Simulation* simulation) {
  return guarded(__func__, [&] {
    const std::unique_ptr<Group> group = leaveLevel();
    if (group) group->discard();
    if (group && group->failure) std::rethrow_exception(group->failure);
    if (simulation == nullptr) return;
    checkHeader(simulation->header, sizeof(Simulation), "NCCL_SIM_INFO_INITIALIZER", kSimulationMagic);
    simulation->estimatedTime = kNoEstimate;
  });
}

}  // namespace weft::nccl
