#pragma once

#include <weft/device/team/call_check.hpp>

namespace weft::detail {

/// The CPU's all-reduce for small messages. Each rank copies its input to its own scratch and reduces everyone's. The
/// note is the signal, so there is one crossing, and no flag takes room in the data's cache lines.
///
/// It relies on a CPU's packets being released and acquired, so it is not for GPUs.
template <class Math>
bool mirrorAllReduce(const TeamView& team, const Call& call, const Math& math) {
  const Epoch epoch = Epoch::begin(team, call);
  const auto bytes = static_cast<uint32_t>(call.bytes);
  if (epoch.healthy) {
    if (bytes > 0) std::memcpy(team.own->mirrors[epoch.half()], call.in, bytes);
    sendHeaders(team, call, nullptr, epoch);
    // The last rank to come then waits for the headers and for short inputs at once.
    for (uint32_t at = 0; at < smaller(bytes, 256U); at += 64) {
      forEachPeer(team, [&](int peer) {
        __builtin_prefetch(team.scratch[peer]->mirrors[epoch.half()] + at);
        return true;
      });
    }
  }
  const bool ok = epoch.healthy && checkSameCall(team, call, epoch);
  if (ok) {
    const auto input = [&](int rank) {
      return rank == team.rank ? call.in : team.scratch[rank]->mirrors[epoch.half()];
    };
    math.reduce(team.size, input, 1, [&](int) { return call.out; }, bytes);
  }
  return endCall(team, call, epoch, ok);
}

}  // namespace weft::detail
