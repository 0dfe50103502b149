#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace weft::detail {

/// Which of a network proxy's threads serves each stripe of one link.
struct StripeThreads {
  static constexpr uint32_t kMost = 8;

  /// The threads for a rank with so many cores. They poll, so each needs a core, and so does the caller's thread.
  static uint32_t countFor(double cores) {
    constexpr double kRounding = 1e-6;  // The share is a sum of fractions.
    return static_cast<uint32_t>(std::clamp<double>(cores + kRounding - 1, 1, kMost));
  }

  /// For a rank's `link`-th link. Each begins where the one before it ended. Small messages take only the first stripe,
  /// so where that would come round to an earlier link's first thread, it moves on by one.
  static StripeThreads ofLink(uint32_t link, uint32_t stripes, uint32_t count) {
    return {(link * stripes + link * stripes / std::lcm(stripes, count)) % count, count};
  }

  uint32_t of(uint32_t stripe) const { return (first + stripe) % count; }

  uint32_t first = 0;
  uint32_t count = 1;
};

}  // namespace weft::detail
