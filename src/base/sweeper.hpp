#pragma once

#include <cstddef>

namespace weft::detail {

/// Erases dead entries from a growing container, in amortised constant time for each addition.
class Sweeper {
 public:
  /// To be called for each addition. Returns whether it swept.
  template <class Container, class IsDead>
  bool sweep(Container& entries, IsDead isDead) {
    constexpr size_t kVisitsPerAddition = 16;
    if (++additions_ * kVisitsPerAddition < entries.size()) return false;
    additions_ = 0;
    erase_if(entries, isDead);
    return true;
  }

 private:
  size_t additions_ = 0;
};

}  // namespace weft::detail
