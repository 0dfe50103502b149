#include "frontends/nccl/group.hpp"

#include <algorithm>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "frontends/nccl/api.hpp"
#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/gpu.hpp"
#include "frontends/nccl/staging.hpp"

namespace weft::nccl {

namespace {

std::vector<Stream> streamsBesides(Stream chosen, std::span<const Call> calls) {
  std::vector<Stream> others;
  for (const Call& call : calls) {
    if (call.stream != chosen && std::ranges::find(others, call.stream) == others.end()) others.push_back(call.stream);
  }
  return others;
}

/// Moves a communicator's calls of one group to a single stream. As in NCCL, they begin after the earlier work of all
/// their streams, and once this is dropped all of those wait for their end.
class JoinedStreams {
 public:
  /// `anyThread` lets another thread start the calls.
  JoinedStreams(const Device& device, std::span<Call> calls, bool anyThread)
      : device_(device.id), chosen_(calls.front().stream) {
    check(device, calls);
    if (anyThread && isPerThread(chosen_)) {
      own_ = openStream(device_);
      chosen_ = own_.get();
    }
    others_ = streamsBesides(chosen_, calls);
    for (Stream other : others_) orderStreams(device_, other, chosen_);
    for (Call& call : calls) call.stream = chosen_;
  }

  ~JoinedStreams() {
    try {
      for (Stream other : others_) orderStreams(device_, chosen_, other);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU or the capture has failed, as CUDA says
    }
  }

  JoinedStreams(const JoinedStreams&) = delete;
  JoinedStreams& operator=(const JoinedStreams&) = delete;

  /// Throws if only some of the streams are being captured.
  static void check(const Device& device, std::span<const Call> calls) {
    Stream first = calls.front().stream;
    for (Stream other : streamsBesides(first, calls)) {
      if (isCapturing(device.id, other) == isCapturing(device.id, first)) continue;
      refuse(Result::InvalidUsage, "only some of a communicator's streams in this group are being captured");
    }
  }

 private:
  int device_;
  Stream chosen_;
  std::shared_ptr<detail::StreamObject> own_;  ///< Null unless it is the chosen one.
  std::vector<Stream> others_;
};

struct Batch {
  std::shared_ptr<Communicator> communicator;
  std::vector<Call> calls;

  bool isOnGpu() const { return communicator->device().type == DeviceType::GPU; }
  bool isCaptured() const { return isCapturing(communicator->device().id, calls.front().stream); }
  /// Whether its kernels may fill the GPU's launch queue. Across hosts, a call has several for each piece.
  bool isLong() const {
    constexpr size_t kPieceBytes = 32 << 20;
    constexpr size_t kMaxPieces = 32;
    size_t pieces = 0;
    for (const Call& call : calls) pieces += 1 + call.count * sizeOf(call.type) * communicator->size() / kPieceBytes;
    return pieces > kMaxPieces;
  }

  void check() const {
    communicator->transfer([this](const Team& team) { checkBatch(team, calls); });
    if (isOnGpu()) JoinedStreams::check(communicator->device(), calls);
  }
  void start() const { communicator->start(calls); }
  Step asStep() const {
    return {communicator, [this] { start(); }};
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

/// A launch blocks when the queue is full, which it stays until the peers' kernels run. So each rank gets a thread.
void startSideBySide(std::span<Batch> ranks) {
  std::list<JoinedStreams> joined;
  std::vector<Step> steps;
  for (Batch& batch : ranks) {
    joined.emplace_back(batch.communicator->device(), batch.calls, true);
    steps.push_back(batch.asStep());
  }
  runSteps(std::move(steps), true);
}

/// On the CPU, communicators run side by side unless one writes to a buffer of another. They then take turns, as they
/// do in one stream on a GPU.
bool mustTakeTurns(const std::vector<Batch>& batches) {
  bool conflicts = false;
  for (const Batch& writer : batches) {
    for (const Batch& other : batches) {
      if (writer.isOnGpu() || writer.communicator->hash() == other.communicator->hash()) continue;
      for (const Call& writing : writer.calls) {
        for (const Call& call : other.calls) {
          if (!overwrites(writing, writer.communicator->size(), call, other.communicator->size())) continue;
          // In turns, each rank's send might wait for a receive that has yet to start.
          if (writing.isMessage() && call.isMessage()) {
            refuse(Result::InvalidUsage, "a group receives into memory that a message of another communicator uses");
          }
          conflicts = true;
        }
      }
    }
  }
  return conflicts;
}

void startBatches(std::vector<Batch>& batches) {
  if (batches.size() > 1) std::ranges::for_each(batches, &Batch::check);  // One alone is checked as it starts.
  const bool takesTurns = mustTakeTurns(batches);
  std::exception_ptr failure;
  const auto attempt = [&](auto action) {
    try {
      action();
    } catch (...) {
      if (!failure) failure = std::current_exception();  // The other communicators' peers are still waiting.
    }
  };
  std::vector<Step> blocking;
  for (auto first = batches.begin(); first != batches.end();) {
    const uint64_t hash = first->communicator->hash();
    const std::span ranks(first, std::find_if(first, batches.end(),
                                              [&](const Batch& batch) { return batch.communicator->hash() != hash; }));
    first += std::ssize(ranks);
    if (!ranks.front().isOnGpu()) {
      std::ranges::transform(ranks, std::back_inserter(blocking), &Batch::asStep);
      if (takesTurns) attempt([&] { runSteps(std::exchange(blocking, {}), true); });
    } else if (ranks.size() > 1 && std::ranges::any_of(ranks, &Batch::isLong) &&
               std::ranges::none_of(ranks, &Batch::isCaptured)) {
      attempt([&] { startSideBySide(ranks); });
    } else {
      for (Batch& batch : ranks) {
        attempt([&] {
          const JoinedStreams joined(batch.communicator->device(), batch.calls, false);
          batch.start();
        });
      }
    }
  }
  runSteps(std::move(blocking), true);
  if (failure) std::rethrow_exception(failure);
}

/// As in NCCL, the ranks of one communicator follow each other, at the place of the first.
Batch& batchOf(const std::shared_ptr<Communicator>& communicator) {
  std::vector<Batch>& batches = openGroup->batches;
  const auto found = std::ranges::find(batches, communicator, &Batch::communicator);
  if (found != batches.end()) return *found;
  const auto peer = std::find_if(batches.rbegin(), batches.rend(), [&](const Batch& batch) {
    return batch.communicator->hash() == communicator->hash();
  });
  return *batches.insert(peer != batches.rend() ? peer.base() : batches.end(), Batch{communicator, {}});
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

void failGroup(const std::exception_ptr& failure) noexcept {
  if (inGroup() && !openGroup->failure) openGroup->failure = failure;
}

void submit(const std::shared_ptr<Communicator>& communicator, const Call& call) {
  if (inGroup()) return batchOf(communicator).calls.push_back(call);
  communicator->start({&call, 1});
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
