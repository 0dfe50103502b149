#pragma once

// What every algorithm does at the start and at the end of a call.

#include <weft/device/team/block.hpp>

namespace weft::detail {

/// A collective kernel's number in the team's sequence, which is the same on all ranks.
struct Epoch {
  /// Flags repeat after 2^31 calls, so both halves of the packets are cleared far more often than that.
  static constexpr uint64_t kCallsPerScrub = 1 << 20;

  uint64_t number;
  /// False after a fault. Then nothing may be sent.
  bool healthy;

  static WEFT_DEVICE_INLINE Epoch begin(const TeamView& team, const KernelCall& call) {
    return begin(team, call, team.local->progress);
  }

  static WEFT_DEVICE_INLINE Epoch begin(const TeamView& team, const KernelCall& call,
                                        const Scratch::Progress& progress) {
    // The kernel before this one has ended, and this one's blocks cannot complete a unit before all have read here.
    const uint64_t launched = loadInBlock(&progress.launched);
    const uint64_t replayed = loadInBlock(&progress.replayed);
    const uint64_t faulted = loadInBlock(team.faulted);
    constexpr uint64_t kUnit = Scratch::Progress::kCallUnit;
    return {launched / kUnit + replayed / kUnit + 1, faulted == 0 && !call.hasFailed};
  }

  /// Never 0, which is the flag of a cleared packet.
  WEFT_DEVICE_INLINE uint32_t flag() const { return static_cast<uint32_t>(number) | 1U << 31U; }
  WEFT_DEVICE_INLINE uint32_t half() const { return number % 2; }
  WEFT_DEVICE_INLINE bool scrubs() const { return number % kCallsPerScrub >= kCallsPerScrub - 2; }
};

/// What this block adds to its counter when it is done.
WEFT_DEVICE_INLINE uint64_t blockWeight() {
  return Block::index() == 0 ? Scratch::Progress::kCallUnit - (Block::count() - 1) : 1;
}

WEFT_DEVICE_INLINE uint64_t* counterOf(Scratch::Progress& progress, const KernelCall& call) {
  return call.captured ? &progress.replayed : &progress.launched;
}

/// Sets every bit, which is NaN in each floating-point type.
WEFT_DEVICE_INLINE void poison(char* out, uint64_t bytes) {
  if (out == nullptr) return;
  const Portion threads = Block::threads();
  const uint64_t head = smaller<uint64_t>(bytes, -addressOf(out) % sizeof(uint64_t));
  if (Block::isLeader()) storeBytes(out, head, ~uint64_t{0});
  for (uint64_t at = head + threads.first * sizeof(uint64_t); at < bytes; at += threads.step * sizeof(uint64_t)) {
    storeBytes(out + at, bytes - at, ~uint64_t{0});
  }
}

WEFT_DEVICE_INLINE void scrub(const TeamView& team, uint32_t half) {
  Scratch& own = *team.own;
  const Portion threads = Block::threads();
  for (uint32_t i = threads.first; i < Scratch::kPackets; i += threads.step) own.packets[half][i].clear();
  for (uint32_t peer = threads.first; peer < kMaxRanks; peer += threads.step) {
    for (LL16Packet& word : own.headers[half][peer].words) word.clear();
    for (LL16Packet& word : team.local->headers[half][peer].words) word.clear();
  }
}

/// Keeps a kernel that has failed, and so its stream, from ending until the host releases it. See `StreamHold`.
WEFT_DEVICE_INLINE void holdStream([[maybe_unused]] const TeamView& team) {
#if WEFT_ON_GPU
  constexpr int64_t kPollNanoseconds = 100'000;  // Each poll crosses the bus.
  if (team.hold == nullptr || !Block::isLeader()) return;
  storeRelaxed(&team.hold->isHolding, 1);
  while (loadRelaxed(&team.hold->isReleased) == 0) {
    for (const int64_t next = nowNanoseconds() + kPollNanoseconds; nowNanoseconds() < next;) {
    }
  }
#endif
}

/// True for the first block of a kernel to ask, once all others have finished.
WEFT_DEVICE_INLINE bool electCleaningBlock(const TeamView& team, const KernelCall& call, Epoch epoch,
                                           Scratch::Progress& progress) {
  // The others wait for nothing once there is a fault. The limit is for two kernels that share an epoch by mistake.
  constexpr int64_t kLimitNanoseconds = 2'000'000'000;
  constexpr uint64_t kUnit = Scratch::Progress::kCallUnit;
  uint64_t* counter = counterOf(progress, call);

  bool isElected = false;
  if (Block::isLeader()) {
    const uint64_t key = epoch.number ^ addressOf(call.out) << 16U;
    isElected = exchangeInDevice(&progress.election, key) != key;
    // Pairs with the release in `endFailedCall`, in the other blocks.
    int64_t deadline = nowNanoseconds() + kLimitNanoseconds;
    while (isElected && (loadAcquire(counter) + blockWeight()) % kUnit != 0 && nowNanoseconds() < deadline) {
      if (loadRelaxed(team.faulted) == 0) deadline = nowNanoseconds() + kLimitNanoseconds;
    }
  }
  return !Block::all(!isElected);
}

struct NoOtherOutputs {
  WEFT_DEVICE_INLINE void operator()() const {}
};

/// The end of a call that failed or must scrub. One block poisons or scrubs for all. False if it poisoned the output.
template <class PoisonOthers>
WEFT_DEVICE_COLD bool endFailedCall(const TeamView& team, const KernelCall& call, Epoch epoch,
                                    PoisonOthers poisonOthers) {
  bool sound = true;
  if (electCleaningBlock(team, call, epoch, team.local->progress)) {
    sound = Block::all(!call.hasFailed && loadRelaxed(team.faulted) == 0);
    if (sound) {
      scrub(team, epoch.half());
    } else {
      poison(call.out, call.bytes);
      poisonOthers();
    }
    Block::all(true);
    if (!sound) holdStream(team);
  }
  if (Block::isLeader()) addRelease(counterOf(team.local->progress, call), blockWeight());
  return sound;
}

/// Every thread of the call ends here, with whether its part went well. False if the block's did not, or the output is
/// poisoned for another reason. The block that poisons it also calls `poisonOthers`.
template <class PoisonOthers = NoOtherOutputs>
WEFT_DEVICE_INLINE bool endCall(const TeamView& team, const KernelCall& call, Epoch epoch, bool succeeded,
                                PoisonOthers poisonOthers = {}) {
  succeeded = Block::all(succeeded);
  if (__builtin_expect(!succeeded || epoch.scrubs(), 0))
    return endFailedCall(team, call, epoch, poisonOthers) && succeeded;
  if (Block::isLeader()) addRelaxed(counterOf(team.local->progress, call), blockWeight());
  return true;
}

}  // namespace weft::detail
