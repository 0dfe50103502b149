#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace weft::detail::ib {

/// A completion with an error.
struct Failure {
  /// From an mlx5 completion entry.
  static Failure ofSyndrome(uint8_t syndrome, uint8_t vendorCode);

  /// What happened, and what to try.
  std::string describe() const;

  ibv_wc_status status;
  uint32_t vendorCode;
};

}  // namespace weft::detail::ib
