#pragma once

#include <weft/nic_context.hpp>

namespace weft::detail {

/// Waits, within the time limit, until what has been posted to the pool's contexts is complete or never will be.
void finishPosts(const NicContextPool& pool);

}  // namespace weft::detail
