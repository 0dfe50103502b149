#pragma once

#include "cli/bench/ranks.hpp"

namespace weft::cli {

/// The yardstick for TCP: one blocking stream over loopback, from rank 0 to rank 1.
class PlainSocket {
 public:
  /// Both ranks make theirs together.
  explicit PlainSocket(Ranks& ranks);

  /// Rank 0 sends its bytes, and rank 1 receives them.
  void transfer(void* data, size_t bytes) const;

 private:
  const bool sends_;
  std::shared_ptr<const int> socket_;
};

}  // namespace weft::cli
