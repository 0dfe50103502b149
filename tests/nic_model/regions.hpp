#pragma once

#include <optional>

#include "objects.hpp"

namespace nic_model {

/// The memory behind a range, unless the key, the domain, the bounds or the access rights forbid it.
std::optional<Memory> translateLocal(const Qp& qp, uint32_t lkey, uint64_t iova, uint64_t bytes, unsigned access);
std::optional<Memory> translateRemote(const Qp& qp, uint32_t rkey, uint64_t iova, uint64_t bytes, unsigned access);

}  // namespace nic_model
