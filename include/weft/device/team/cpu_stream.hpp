#pragma once

#include <cstddef>

namespace weft::detail {

/// Copies to memory that another core has read, and will read again. `to` is aligned to a cache line. A release that
/// follows covers the copy.
void copyForOtherCore(char* to, const char* from, size_t bytes);

}  // namespace weft::detail
