#pragma once

// Between ncclGroupStart and the outermost ncclGroupEnd, a thread's work waits. Outside, it starts at once.

#include "frontends/nccl/staging.hpp"
#include "frontends/nccl/step.hpp"

namespace weft::nccl {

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
