#pragma once

// Between ncclGroupStart and the outermost ncclGroupEnd, a thread's work is deferred. Outside, it starts at once.

#include <functional>
#include <span>
#include <vector>

#include "frontends/nccl/communicator.hpp"
#include "frontends/nccl/staging.hpp"

namespace weft::nccl {

/// Work that waits on the host for other ranks, such as a communicator's start.
struct Step {
  std::shared_ptr<Communicator> owner;
  std::function<void()> run;
  /// Disposes of the step's handle, if the caller is told that the step failed or never ran. May be empty.
  std::function<void()> undo = {};
  /// A communicator that the step starts, besides its owner. May be null.
  std::shared_ptr<Communicator> child = {};
  /// Whether the caller waits for it even on a non-blocking communicator.
  bool alwaysBlocks = false;
};

/// Gives the caller its handle before the start, so that it can ask about it, or abort it. Returns the step's `undo`.
std::function<void()> handOut(const std::shared_ptr<Communicator>& communicator, Comm* made);

/// Runs each communicator's steps in their order, beside those of the others, whose ranks they may be waiting for.
/// Throws the first failure. Unless `mustFinish`, non-blocking communicators go on alone, and the result says so.
Result runSteps(std::vector<Step> steps, bool mustFinish);
void undoSteps(std::span<const Step> steps);

bool inGroup();
void startGroup();
Result endGroup();
/// Keeps the open group, if there is one, from starting anything. Its end throws the first such failure.
void failGroup(const std::exception_ptr& failure) noexcept;

void submit(const std::shared_ptr<Communicator>& communicator, const Call& call);
/// In a group these go before the transfers, and those of `submitEnding` after them.
Result submitSetUp(Step step);
Result submitEnding(Step step);

/// `guarded`, for a function whose work may be a part of a group.
template <class Body>
Result groupable(const char* function, Body body) noexcept {
  return guarded(function, [&] {
    try {
      return body();
    } catch (...) {
      failGroup(std::current_exception());
      throw;
    }
  });
}

}  // namespace weft::nccl
