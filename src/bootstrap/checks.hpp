#pragma once

#include "base/errors.hpp"

namespace weft::detail {

inline void checkRank(int rank, int count) {
  if (rank < 0 || rank >= count) throwInvalid("rank {} is out of range: there are {} ranks", rank, count);
}

}  // namespace weft::detail
