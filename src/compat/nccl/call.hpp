#pragma once

#include <optional>
#include <span>

#include "collective/team_call.hpp"
#include "compat/nccl/abi.hpp"
#include "compat/nccl/scaler.hpp"

namespace weft::nccl {

using detail::Collective;

/// A transfer, in Weft's terms. It needs nothing of the caller's but the buffers, so it can wait in a group.
struct Call : detail::TeamCall {
  std::optional<Factor> factor;
  Event launched;
};

void startAlone(Team& team, Scaler& scaler, Call call);
/// Throws what `startAsBatch` would refuse them for.
void checkAsBatch(const Team& team, const Scaler& scaler, std::span<const Call> calls);
void startAsBatch(Team& team, Scaler& scaler, std::span<const Call> calls);

}  // namespace weft::nccl
