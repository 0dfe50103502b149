#pragma once

#include "core/connection_state.hpp"

namespace weft::detail {

/// Makes a connection for a program. If it is the process's first over a link between two GPUs, it proves that link
/// with data, so that its transfers go through the owner where the link loses them.
Connection connectWithProof(const std::shared_ptr<Context>& context, const Endpoint& local, const Endpoint& remote,
                            const ConnectionRole& role);

}  // namespace weft::detail
