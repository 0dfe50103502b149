#pragma once

// Submits a communicator's calls to its team. NCCL lets buffers overlap in more ways than a team does, so those go
// through temporary memory.

#include <span>
#include <weft/team.hpp>

#include "frontends/nccl/abi.hpp"

namespace weft::nccl {

/// A transfer, in Weft's terms. It needs nothing of the caller's but the buffers, so it can wait in a group.
struct Call : TeamCall {
  Event launched;
};

/// Whether the output of one call overlaps a buffer of the other. Each is of a communicator with so many ranks.
bool overwrites(const Call& writer, int writerRanks, const Call& other, int otherRanks);

/// Throws for their arguments.
void checkBatch(const Team& team, std::span<const Call> calls);
/// The calls have one stream. Their collectives run in order, and then their messages. `pool` is as for `borrowOnGpu`.
void startBatch(Team& team, std::shared_ptr<void>& pool, std::span<const Call> calls);

}  // namespace weft::nccl
