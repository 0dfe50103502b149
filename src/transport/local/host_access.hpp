#pragma once

// Operations that the calling thread does itself, on host memory. Each is complete when it returns.

#include "transport/carrier.hpp"

namespace weft::detail {

/// For memory that is mapped here.
void applyMapped(const Operation& operation);

/// A transfer with unmapped memory of the process `owner`, by cross-memory attach. False if that is not allowed or not
/// safe, or failed; then a part of it may have been done.
bool transferAttached(const Operation& operation, pid_t owner);

}  // namespace weft::detail
