#pragma once

// The algorithm through which a team launches a buffer's kernels.

#include <weft/algorithm.hpp>

#include "experts/step.hpp"

namespace weft::detail::experts {

struct Collectives {
  Collective dispatch;
  Collective combine;
  Collective count;
};

/// Registered as the library loads, so that every team has them. A call's `arguments` are its `Submission`.
const Collectives& collectives();

template <class GivenStep>
struct Submission {
  GivenStep step;
  uint64_t* lastCapture;    ///< That of the buffer's latest call. Null for a count, which has no buffer.
  mutable bool isLaunched;  ///< Not yet inside a batch.
};

template <class GivenStep>
const Submission<GivenStep>& submissionOf(const CheckedCall& call) {
  return *static_cast<const Submission<GivenStep>*>(call.arguments);
}

template <class GivenStep>
GivenStep stepOf(const CheckedCall& call) {
  const Submission<GivenStep>& submission = submissionOf<GivenStep>(call);
  submission.isLaunched = true;
  return submission.step;
}

/// One of the kernels that a call's phases are divided among.
struct Part {
  uint32_t phases;
  uint32_t blocks;
};

/// Only one block waits for a peer that may be late, unless the call is small and the team has room for all.
std::vector<Part> partsOf(const DispatchStep& step, const TeamShape& shape);
std::vector<Part> partsOf(const CombineStep& step, const TeamShape& shape);

}  // namespace weft::detail::experts
