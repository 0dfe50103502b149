#pragma once

// Sends and receives. A block serves its lane of every pipe: in each pass it moves a slot on all that are ready, so no
// message waits behind another pipe's, whatever their order.

#include <utility>

#include "collective/protocol/moves.hpp"
#include "collective/protocol/pipe_cursor.hpp"

namespace weft::detail {

/// What a block's threads share.
struct Pass {
  Move moves[Transfers::kMaxQueues];
  const char* addends[Transfers::kMaxQueues];
  volatile bool isOn;
};

/// `Host` has `combine(move, addend)` for the block, and `relay()` for a thread that is about to poll. If it `kLends`,
/// it has what `PipeCursor::tryLoan` needs.
template <class Host>
class TransferRun {
 public:
  WEFT_DEVICE_INLINE TransferRun(const TeamView& team, const Call& call, const Transfers& work, Pass& pass, Host host)
      : team_(team), call_(call), work_(work), pass_(pass), host_(host) {}

  WEFT_DEVICE_INLINE bool run() {
    const Turn turn = Errand::look(team_, call_);
    forEachQueue([&](Own& own, uint32_t index) { return own.cursor.attach(work_, index), true; });
    const Errand errand(team_, call_, turn);
    if (Block::isLeader()) pass_.isOn = false;
    bool ok = Block::all(errand.isHealthy());
    if (ok) forEachQueue([&](Own& own, uint32_t) { return own.cursor.start(), true; });
    const auto isOver = [&](const Own& own, uint32_t) { return !own.cursor.hasWork(); };
    const auto hasSent = [&](const Own& own, uint32_t index) {
      return index >= work_.sendingQueues || !own.cursor.hasMessage();
    };
    for (bool holdsReceives = work_.sendsFirst; ok && !Block::all(forEachQueue(isOver));) {
      holdsReceives = holdsReceives && !Block::all(forEachQueue(hasSent));
      ok = Block::all(awaitAny(holdsReceives ? work_.sendingQueues : work_.queueCount)) && takePass();
    }
    return errand.end(ok, [&work = work_] { spoilReceived(work); });
  }

 private:
  static_assert(Transfers::kMaxQueues <= kWarpLanes);

  struct Own {
    PipeCursor<Transfers> cursor;
    bool isInPass;
  };

  /// On a GPU the lanes of the first warp have a queue each. Says whether `visit` was true for all of this thread's.
  template <class Visit>
  WEFT_DEVICE_INLINE bool forEachQueue(Visit visit) {
#if WEFT_ON_GPU
    return threadIdx.x >= work_.queueCount || visit(own_[0], threadIdx.x);
#else
    bool all = true;
    for (uint32_t index = 0; index < work_.queueCount; ++index) all = visit(own_[index], index) && all;
    return all;
#endif
  }

  /// Waits until any of the first `count` queues is ready, and describes the pass.
  WEFT_DEVICE_INLINE bool awaitAny(uint32_t count) {
    const auto isWaiting = [&](const Own& own, uint32_t index) { return index < count && own.cursor.hasWork(); };
    const auto poll = [&](Own& own, uint32_t index) {
      own.isInPass = isWaiting(own, index) && own.cursor.isReady();
      if (own.isInPass) pass_.isOn = true;
      return !isWaiting(own, index);
    };
    const auto isOn = [&] { return host_.relay(), forEachQueue(poll) || pass_.isOn; };
    const auto stall = [&] {
      Stall chosen{};
      forEachQueue([&](Own& own, uint32_t index) {
        if (!isWaiting(own, index)) return true;
        const Stall each = own.cursor.stall(team_);
        if (chosen.watch.peer == nullptr || loadRelaxed(&each.watch.peer->news) != 0) chosen = each;
        return true;
      });
      return chosen;
    };
    bool ok = waitUntil(isOn, stall);
    forEachQueue([&](Own& own, uint32_t index) {
      if constexpr (Host::kLends) {
        const Loan loan = ok && own.isInPass ? own.cursor.tryLoan(team_, host_) : Loan::None;
        ok = ok && loan != Loan::Failed;
        own.isInPass = own.isInPass && loan == Loan::None;
      }
      pass_.moves[index] = own.isInPass ? own.cursor.begin() : Move{};
      pass_.addends[index] = own.isInPass ? own.cursor.addend() : nullptr;
      return true;
    });
    return ok;
  }

  WEFT_DEVICE_INLINE bool takePass() {
    if (Block::isLeader()) pass_.isOn = false;
    const uint32_t first = work_.sendingQueues;
#if WEFT_ON_GPU
    stageMoves(first, [&](uint32_t index) { return pass_.moves[index]; });
#else
    // The peers need not wait while this rank receives. On a GPU that would take another barrier.
    for (uint32_t index = 0; index < first; ++index) {
      if (!std::exchange(own_[index].isInPass, false)) continue;
      stageMoves(1, [&](uint32_t) { return pass_.moves[index]; });
      own_[index].cursor.finish();
    }
#endif
    makeMoves<Toward::Output>(work_.queueCount - first, [&](uint32_t index) {
      return pass_.addends[first + index] == nullptr ? pass_.moves[first + index] : Move{};
    });
    for (uint32_t index = first; index < work_.queueCount; ++index) {
      if (pass_.addends[index] != nullptr) host_.combine(pass_.moves[index], pass_.addends[index]);
    }
    if (!Block::all(forEachQueue([&](const Own& own, uint32_t) { return !own.isInPass || own.cursor.check(team_); }))) {
      return false;
    }
    forEachQueue([&](Own& own, uint32_t) { return own.isInPass && (own.cursor.finish(), true); });
    return true;
  }

  const TeamView& team_;
  const Call& call_;
  const Transfers& work_;
  Pass& pass_;
  const Host host_;
  Own own_[WEFT_ON_GPU ? 1 : Transfers::kMaxQueues];
};

#if WEFT_COMPILES_KERNELS

/// The same for a few short messages that are only copied. Each queue has a warp, which waits for no other.
__device__ __forceinline__ void runBriefTransfers([[maybe_unused]] const TeamView& team,
                                                  [[maybe_unused]] const Call& call,
                                                  [[maybe_unused]] const BriefTransfers& work) {
#if WEFT_ON_GPU
  const auto fromLeader = [](auto value) { return valueOfLane(kAllLanes, value, 0); };
  const uint32_t index = threadIdx.x / kWarpLanes;
  const bool leads = threadIdx.x % kWarpLanes == 0;
  const Turn turn = Errand::look(team, call);
  PipeCursor<BriefTransfers> cursor{};
  cursor.attach(work, index);
  const Errand errand(team, call, turn);
  bool ok = allOfLanes(kAllLanes, errand.isHealthy());
  if (ok && leads) cursor.start();
  while (fromLeader(static_cast<int>(leads && ok && cursor.hasWork())) != 0) {
    if (leads) ok = waitUntil([&] { return cursor.isReady(); }, [&] { return cursor.stall(team); });
    const Move own = leads && ok ? cursor.begin() : Move{};
    joinLanes(kAllLanes);                                               // Passes on what the leader has acquired.
    auto* to = reinterpret_cast<char*>(fromLeader(addressOf(own.to)));  // NOLINT(performance-no-int-to-ptr)
    const auto* from =
        reinterpret_cast<const char*>(fromLeader(addressOf(own.from)));  // NOLINT(performance-no-int-to-ptr)
    const uint32_t bytes = fromLeader(own.bytes);
    WEFT_NO_UNROLL
    for (uint32_t at = 0; at < bytes; at += kMoveUnitBytes) {
      moveUnit<Toward::Scratch>(to + at, from + at, smaller(bytes - at, uint32_t{kMoveUnitBytes}));
    }
    joinLanes(kAllLanes);
    ok = ok && (!leads || cursor.check(team));
    if (ok && leads) cursor.finish();
  }
  errand.end(ok, [&work] { spoilReceived(work); });
#endif
}

#endif

}  // namespace weft::detail
