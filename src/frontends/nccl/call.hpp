#pragma once

#include <optional>
#include <span>

#include "frontends/nccl/abi.hpp"
#include "frontends/nccl/scaler.hpp"
#include "team/calls/team_call.hpp"

namespace weft::nccl {

using detail::Collective;

/// A transfer, in Weft's terms. It needs nothing of the caller's but the buffers, so it can wait in a group.
struct Call : detail::TeamCall {
  std::optional<Factor> factor;
  Event launched;
};

/// Throws what `startBatch` would refuse them for.
void checkBatch(const Team& team, std::span<const Call> calls);
/// The calls have one stream. Their collectives run in order, and then their messages.
void startBatch(Team& team, Scaler& scaler, std::span<const Call> calls);

}  // namespace weft::nccl
