#pragma once

#include <functional>
#include <span>
#include <vector>

#include "frontends/nccl/communicator.hpp"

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

}  // namespace weft::nccl
