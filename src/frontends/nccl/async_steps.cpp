#include <algorithm>
#include <optional>
#include <weft/interrupt_check.hpp>

#include "base/thread.hpp"
#include "frontends/nccl/group.hpp"

namespace weft::nccl {

namespace {

constexpr const char* kThreadName = "weft-nccl";

/// Ends a step's waits once the program has given up the communicator that it starts, which has no team to abort yet.
class StartInterruptCheck final : InterruptCheck {
 public:
  explicit StartInterruptCheck(const Step& step) : step_(step) {}

 private:
  bool isInterruptRequested() noexcept override {
    return step_.child ? step_.child->isAborted() : step_.owner->isClosed();
  }

  const Step& step_;
};

void runStep(const Step& step) {
  std::optional<StartInterruptCheck> interruptCheck;
  if (step.child || step.owner->phase() == Communicator::Phase::Starting) interruptCheck.emplace(step);
  step.run();
}

/// The steps of one communicator.
struct Sequence {
  std::vector<Step> steps;
  size_t done = 0;
  std::exception_ptr failure;

  void run() noexcept {
    try {
      for (; done < steps.size(); ++done) runStep(steps[done]);
    } catch (...) {
      failure = std::current_exception();
    }
  }

  void beginInBackground() const {
    steps.front().owner->beginBackgroundWork();
    for (const Step& step : steps) {
      if (step.child) step.child->beginBackgroundWork();
    }
  }

  /// The owner comes last: a caller that sees it ready goes on to use the children.
  void endInBackground() const {
    for (size_t index = 0; index < steps.size(); ++index) {
      if (steps[index].child) steps[index].child->endBackgroundWork(index < done ? nullptr : failure);
    }
    const bool isOnlyChildAborted = done + 1 == steps.size() && steps[done].child && steps[done].child->isAborted();
    steps.front().owner->endBackgroundWork(isOnlyChildAborted ? nullptr : failure);
  }
};

std::vector<Sequence> sortByOwner(std::vector<Step> steps) {
  std::vector<Sequence> sequences;
  for (Step& step : steps) {
    const auto found =
        std::ranges::find(sequences, step.owner, [](const Sequence& each) { return each.steps[0].owner; });
    (found != sequences.end() ? *found : sequences.emplace_back()).steps.push_back(std::move(step));
  }
  return sequences;
}

void runInBackground(Sequence given) {
  const auto sequence = std::make_shared<Sequence>(std::move(given));
  sequence->beginInBackground();
  try {
    // Nobody joins it, so an abort need not wait for a call of CUDA's.
    detail::startThread(kThreadName, [sequence] {
      sequence->run();
      sequence->endInBackground();
    }).detach();
  } catch (...) {
    sequence->failure = std::current_exception();
    sequence->endInBackground();
  }
}

void runSideBySide(std::vector<Sequence>& sequences) {
  if (sequences.empty()) return;
  std::vector<std::thread> threads;
  threads.reserve(sequences.size() - 1);
  for (Sequence& sequence : std::span(sequences).subspan(1)) {
    try {
      threads.push_back(detail::startThread(kThreadName, [&sequence] { sequence.run(); }));
    } catch (...) {
      sequence.failure = std::current_exception();
    }
  }
  sequences.front().run();
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

std::function<void()> handOut(const std::shared_ptr<Communicator>& communicator, Comm* made) {
  *made = communicator.get();
  return [communicator, made] {
    *made = nullptr;
    communicator->close(Communicator::Closing::AtOnce);
  };
}

Result runSteps(std::vector<Step> steps, bool mustFinish) {
  Result result = Result::Success;
  std::vector<Sequence> awaited;
  for (Sequence& sequence : sortByOwner(std::move(steps))) {
    if (mustFinish || sequence.steps[0].owner->choices().blocking ||
        std::ranges::any_of(sequence.steps, &Step::alwaysBlocks)) {
      awaited.push_back(std::move(sequence));
    } else {
      runInBackground(std::move(sequence));
      result = Result::InProgress;
    }
  }
  runSideBySide(awaited);

  std::exception_ptr failure;
  for (const Sequence& sequence : awaited) {
    undoSteps(std::span(sequence.steps).subspan(sequence.done));
    if (!failure) failure = sequence.failure;
  }
  if (failure) std::rethrow_exception(failure);
  return result;
}

void undoSteps(std::span<const Step> steps) {
  for (const Step& step : steps) {
    if (step.undo) step.undo();
  }
}

}  // namespace weft::nccl
