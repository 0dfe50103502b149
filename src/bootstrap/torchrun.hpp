#pragma once

#include <weft/bootstrap.hpp>

#include "base/deadline.hpp"

namespace weft::detail {

/// Collective. Rank 0 makes an id, and passes it on through the store that torchrun keeps at `MASTER_PORT`.
UniqueId agreeThroughTorchrun(int rank, int size, const Deadline& deadline);

}  // namespace weft::detail
