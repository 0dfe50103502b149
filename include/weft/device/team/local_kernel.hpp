#pragma once

#include <weft/device/team/call_check.hpp>

namespace weft::detail {

template <class PoisonMore>
WEFT_DEVICE_COLD void failLocalKernel(const TeamView& team, const KernelCall& call, Epoch epoch,
                                      PoisonMore poisonMore) {
  if (electCleaningBlock(team, call, epoch, *call.localProgress)) {
    poison(call.out, call.bytes);
    poisonMore();
    Block::all(true);
    holdStream(team);
  }
  if (Block::isLeader()) addRelease(counterOf(*call.localProgress, call), blockWeight());
}

/// The start and the end of a kernel that only some ranks run, and that therefore begins no epoch.
class LocalKernel {
 public:
  /// Apart, so that the caller's first loads can be under way with these.
  WEFT_DEVICE_INLINE static Epoch loadEpoch(const TeamView& team, const KernelCall& call) {
    return Epoch::begin(team, call, *call.localProgress);
  }

  WEFT_DEVICE_INLINE LocalKernel(const TeamView& team, const KernelCall& call, Epoch epoch)
      : team_(team),
        call_(call),
        epoch_(epoch),
        previous_(exchangeInDeviceIf(Block::index() == 0 && Block::isLeader(), &call.localProgress->running,
                                     epoch_.number)) {}

  WEFT_DEVICE_INLINE bool isHealthy() const { return epoch_.healthy; }

  /// Like `endCall`. On a fault `poisonMore` poisons what the call does not name.
  template <class PoisonMore>
  WEFT_DEVICE_INLINE bool end(bool succeeded, PoisonMore poisonMore) const {
    // Another kernel of this rank has the same number, as graphs that are replayed side by side would.
    const bool isDuplicate = previous_ == epoch_.number;
    if (isDuplicate) recordFault(team_.watch(team_.rank), FaultCause::ConcurrentCalls, Awaited::Nothing, 0, 0);
    if (__builtin_expect(!Block::all(succeeded && !isDuplicate), 0)) {
      failLocalKernel(team_, call_, epoch_, poisonMore);
      return false;
    }
    if (Block::isLeader()) addRelaxed(counterOf(*call_.localProgress, call_), blockWeight());
    return true;
  }

 private:
  const TeamView& team_;
  const KernelCall& call_;
  const Epoch epoch_;
  const uint64_t previous_;
};

}  // namespace weft::detail
