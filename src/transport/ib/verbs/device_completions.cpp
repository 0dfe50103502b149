#include "transport/ib/verbs/device_completions.hpp"

#include <infiniband/mlx5dv.h>

namespace weft::detail::ib {

Completions::Completions(std::span<NicCompletion> entries) : entries_(entries) {
  for (NicCompletion& entry : entries) storeRelease(&entry.outcome, NicOutcome::kUnwritten);
}

std::optional<NicOutcome> Completions::newest() const {
  // The owner bit changes with each lap, so the newest is the last that has the same as the first.
  for (;;) {
    const NicOutcome first = entries_.front().read();
    if (!first.isWritten()) return std::nullopt;
    NicOutcome found = first;
    for (size_t at = 0, step = entries_.size() / 2; step > 0; step /= 2) {
      const NicOutcome next = entries_[at + step].read();
      if (!next.isWritten() || next.lap() != first.lap()) continue;
      found = next;
      at += step;
    }
    if (entries_.front().read().word == first.word) return found;
  }
}

Completions::Failed Completions::firstFailure() const {
  Failed failed{0, Failure::ofSyndrome(MLX5_CQE_SYNDROME_WR_FLUSH_ERR, 0)};
  for (const NicCompletion& entry : entries_) {
    const NicOutcome outcome = entry.read();
    if (!outcome.isWritten() || outcome.isSuccess()) continue;
    const auto& error = reinterpret_cast<const mlx5_err_cqe&>(entry);
    failed = {outcome.block(), Failure::ofSyndrome(error.syndrome, error.vendor_err_synd)};
    if (error.syndrome != MLX5_CQE_SYNDROME_WR_FLUSH_ERR) break;
  }
  return failed;
}

}  // namespace weft::detail::ib
