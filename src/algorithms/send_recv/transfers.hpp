#pragma once

// Sends and receives. A block serves its stripe of every pipe: in each pass it moves a chunk on those that are ready,
// so no message waits behind another pipe's, whatever their order.

#include <utility>

#include "algorithms/common/pair_reductions.hpp"
#include "algorithms/send_recv/poller.hpp"

namespace weft::detail {

/// What a block's threads share.
struct Pass {
  Move moves[TransferHeader::kMaxPollers];
  const char* addends[TransferHeader::kMaxPollers];
  Weights weights[TransferHeader::kMaxPollers];
  volatile bool isOn;
};

/// `Host` has `combine(rule, move, addend)` for the block, and `advanceNetwork()` for a thread that is about to poll.
/// If it `kSingleCopy`, it has what `PipeCursor::trySingleCopy` needs.
template <class Work, class Host>
class TransferRun {
 public:
  WEFT_DEVICE_INLINE TransferRun(const TeamView& team, const KernelCall& call, const Work& work, Pass& pass, Host host)
      : team_(team), call_(call), work_(work), pass_(pass), host_(host) {}

  WEFT_DEVICE_INLINE bool run() {
    const Epoch epoch = LocalKernel::loadEpoch(team_, call_);
    forEachPoller([&](Own& own, uint32_t index) { own.attach(work_, index); });
    const LocalKernel localKernel(team_, call_, epoch);
    if (Block::isLeader()) pass_.isOn = false;
    bool ok = Block::all(localKernel.isHealthy());
    if (ok) forEachPoller([&](Own& own, uint32_t) { own.start(); });
    const auto isOver = [&](Own& own, uint32_t) { return !own.findWork(); };
    const auto hasSent = [&](const Own& own, uint32_t index) {
      return index >= work_.sendingPollers() || !own.cursor.hasMessage();
    };
    for (bool holdsReceives = work_.sendsFirst; ok && !Block::all(allPollers(isOver));) {
      holdsReceives = holdsReceives && !Block::all(allPollers(hasSent));
      ok = Block::all(awaitAny(holdsReceives ? work_.sendingPollers() : work_.pollers())) && takePass();
    }
    return localKernel.end(ok, [&work = work_] { poisonReceived(work); });
  }

 private:
  static_assert(Work::kMaxPollers <= kWarpLanes);

  using Own = Poller<Work>;
  using Cursor = PipeCursor<Work>;

  /// On a GPU the lanes of the first warp are a poller each. Says whether `visit` was true for all of this thread's.
  template <class Visit>
  WEFT_DEVICE_INLINE bool allPollers(Visit visit) {
#if WEFT_ON_GPU
    return threadIdx.x >= work_.pollers() || visit(own_[0], threadIdx.x);
#else
    bool all = true;
    for (uint32_t index = 0; index < work_.pollers(); ++index) all = visit(own_[index], index) && all;
    return all;
#endif
  }

  template <class Visit>
  WEFT_DEVICE_INLINE void forEachPoller(Visit visit) {
    allPollers([&](Own& own, uint32_t index) {
      visit(own, index);
      return true;
    });
  }

  WEFT_DEVICE_INLINE bool isReady(Cursor& cursor) const {
    if constexpr (Host::kSingleCopy) {
      return cursor.isReady() && !cursor.awaitsReceive(host_);
    } else {
      return cursor.isReady();
    }
  }

  /// Waits until any of the first `count` pollers has a queue that is ready, and describes the pass.
  WEFT_DEVICE_INLINE bool awaitAny(uint32_t count) {
    const auto isWaiting = [&](const Own& own, uint32_t index) { return index < count && own.cursor.hasWork(); };
    const auto poll = [&](Own& own, uint32_t index) {
      own.isInPass = isWaiting(own, index) && own.findReady([&](Cursor& cursor) { return isReady(cursor); });
      if (own.isInPass) pass_.isOn = true;
      return !isWaiting(own, index);
    };
    const auto isOn = [&] {
      host_.advanceNetwork();
      return allPollers(poll) || pass_.isOn;
    };
    const auto stall = [&] {
      Stall chosen{};
      forEachPoller([&](Own& own, uint32_t index) {
        if (!isWaiting(own, index)) return;
        own.forEachCursor([&](Cursor& cursor) {
          const Stall each = cursor.stall(team_);
          if (chosen.watch.peer == nullptr || loadRelaxed(&each.watch.peer->hostFlags) != 0) chosen = each;
        });
      });
      return chosen;
    };
    bool ok = waitUntil(isOn, stall);
    forEachPoller([&](Own& own, uint32_t index) {
      if constexpr (Host::kSingleCopy) {
        const SingleCopy singleCopy = ok && own.isInPass ? own.cursor.trySingleCopy(team_, host_) : SingleCopy::None;
        ok = ok && singleCopy != SingleCopy::Failed;
        own.isInPass = own.isInPass && singleCopy == SingleCopy::None;
      }
      pass_.moves[index] = own.isInPass ? own.cursor.begin() : Move{};
      pass_.addends[index] = own.isInPass ? own.cursor.addend() : nullptr;
      if (pass_.addends[index] != nullptr) pass_.weights[index] = own.cursor.weights();
    });
    return ok;
  }

  WEFT_DEVICE_INLINE bool takePass() {
    if (Block::isLeader()) pass_.isOn = false;
    const uint32_t first = work_.sendingPollers();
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
    makeMoves<Toward::Output>(work_.pollers() - first, [&](uint32_t index) {
      return pass_.addends[first + index] == nullptr ? pass_.moves[first + index] : Move{};
    });
    for (uint32_t index = first; index < work_.pollers(); ++index) {
      if (pass_.addends[index] == nullptr) continue;
      host_.combine(pass_.weights[index].applyTo(call_.rule), pass_.moves[index], pass_.addends[index]);
    }
    if (!Block::all(allPollers([&](const Own& own, uint32_t) { return !own.isInPass || own.cursor.check(team_); }))) {
      return false;
    }
    forEachPoller([&](Own& own, uint32_t) {
      if (own.isInPass) own.cursor.finish();
    });
    return true;
  }

  const TeamView& team_;
  const KernelCall& call_;
  const Work& work_;
  Pass& pass_;
  const Host host_;
  Own own_[WEFT_ON_GPU ? 1 : Work::kMaxPollers];
};

/// One kernel serves all types, since the network is what bounds it.
template <class Work, bool kCombines>
struct TransferKernel {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr bool kMayOverlap = true;

  Work work;

#if WEFT_COMPILES_KERNELS
  struct Host {
    static constexpr bool kSingleCopy = false;

    __device__ void advanceNetwork() const {}
    __device__ void combine(Rule rule, Move move, const char* addend) const {
      if constexpr (kCombines) reducePairOf(type, rule, move, addend);
    }

    DataType type;
  };

  __device__ __forceinline__ bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    __shared__ Pass pass;
    return TransferRun(team, call, work, pass, Host{call.type}).run();
  }
#endif
};

/// The same for a few short messages that are only copied. Each queue has a warp, which waits for no other.
struct BriefTransferKernel {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr bool kMayOverlap = true;

  BriefTransfers work;

#if WEFT_ON_GPU
  __device__ __forceinline__ bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const auto fromLeader = [](auto value) { return valueOfLane(kAllLanes, value, 0); };
    const uint32_t index = threadIdx.x / kWarpLanes;
    const bool leads = threadIdx.x % kWarpLanes == 0;
    const Epoch epoch = LocalKernel::loadEpoch(team, call);
    PipeCursor<BriefTransfers> cursor{};
    cursor.attach(work, index);
    const LocalKernel localKernel(team, call, epoch);
    bool ok = allOfLanes(kAllLanes, localKernel.isHealthy());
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
    return localKernel.end(ok, [this] { poisonReceived(work); });
  }
#endif
};

}  // namespace weft::detail
