#include "base/vigil.hpp"

#include <utility>
#include <weft/device/pace.hpp>

namespace weft::detail {

namespace {

thread_local Vigil* keptVigil = nullptr;

}  // namespace

Vigil::Vigil() : outer_(std::exchange(keptVigil, this)) { whileWaiting = keep; }

Vigil::~Vigil() { keptVigil = outer_; }

bool Vigil::isKept() { return keptVigil != nullptr; }

void Vigil::keep() {
  Vigil* vigil = keptVigil;
  if (vigil == nullptr || vigil->isInterrupted_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < vigil->nextLook_) return;
  // Most calls are short, so only their first wait reads the clock.
  if (std::exchange(vigil->nextLook_, now + kPeriod) == std::chrono::steady_clock::time_point()) return;
  keptVigil = vigil->outer_;  // `look` may wait too, or ask the vigil that this one hides.
  vigil->isInterrupted_ = vigil->look();
  keptVigil = vigil;
}

std::optional<Fault> Vigil::interruption(int rank) {
  if (keptVigil == nullptr || !keptVigil->isInterrupted_) return std::nullopt;
  return Fault{ErrorCode::Aborted, text("rank {} was interrupted", rank)};
}

void Vigil::throwIfInterrupted() {
  keep();
  if (keptVigil != nullptr && keptVigil->isInterrupted_) throwError(ErrorCode::Aborted, "set-up was interrupted");
}

}  // namespace weft::detail
