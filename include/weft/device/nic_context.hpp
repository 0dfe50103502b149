#pragma once

// A kernel's direct access to the NIC, on connections in the mode `Ib::Mode::Device`: it builds the work requests,
// rings the doorbell and polls the completions. Requests see what the calling threads wrote before. They are in no
// order with each other, except as `putWithSignal`, `fence` and `quiet` say. Local memory is used at any time up to the
// next `quiet`. A bad range is a fault. Lanes that make their own calls together share one doorbell, and their
// neighbouring ranges become one message.

#include <weft/device/nic_path.hpp>
#include <weft/device/warp.hpp>

namespace weft {

/// Who makes a call. With `Thread`, each caller asks for something of its own. With the others, all threads of the warp
/// or block make the same call, and it is carried out once. On the CPU all three are the calling thread.
enum class Callers { Thread, Warp, Block };

namespace detail {

/// The threads that make one call.
template <Callers kCallers>
struct ThreadGroup {
  static constexpr bool kIsAlone = kCallers == Callers::Thread || !WEFT_ON_GPU;

  WEFT_DEVICE_INLINE static uint32_t index() {
    return kIsAlone ? 0 : kCallers == Callers::Warp ? threadInBlock() % kWarpLanes : threadInBlock();
  }

  WEFT_DEVICE_INLINE static uint32_t count() {
    if (kIsAlone) return 1;
    const uint32_t fromFirst = threadsInBlock() - (threadInBlock() - index());
    return kCallers == Callers::Warp && fromFirst > kWarpLanes ? kWarpLanes : fromFirst;
  }

  /// A barrier: each thread then sees what the others wrote before.
  WEFT_DEVICE_INLINE static void join() {
#if WEFT_ON_GPU
    if constexpr (kCallers == Callers::Warp) joinLanes(kAllLanes);
    if constexpr (kCallers == Callers::Block) __syncthreads();
#endif
  }

  /// Also a barrier.
  WEFT_DEVICE_INLINE static bool all(bool yes) {
#if WEFT_ON_GPU
    if constexpr (kCallers == Callers::Warp) return join(), voteOfLanes(kAllLanes, !yes) == 0;
    if constexpr (kCallers == Callers::Block) return allInBlock(yes);
#endif
    return yes;
  }

  /// A barrier that broadcasts the first thread's value.
  WEFT_DEVICE_INLINE static uint64_t fromFirst(uint64_t value) {
#if WEFT_ON_GPU
    if constexpr (kCallers == Callers::Warp) return join(), valueOfLane(kAllLanes, value, 0);
    if constexpr (kCallers == Callers::Block) {
      __shared__ uint64_t first;
      if (index() == 0) first = value;
      join();
      value = first;
      join();
    }
#endif
    return value;
  }
};

/// One of the callers runs `work` once all have arrived, and all get its result.
template <Callers kCallers, class Work>
WEFT_DEVICE_INLINE bool onceAmong(Work work) {
  ThreadGroup<kCallers>::join();
  return ThreadGroup<kCallers>::all(ThreadGroup<kCallers>::index() != 0 || work());
}

/// The same for work that gives a word.
template <Callers kCallers, class Work>
WEFT_DEVICE_INLINE uint64_t wordAmong(Work work) {
  ThreadGroup<kCallers>::join();
  return ThreadGroup<kCallers>::fromFirst(ThreadGroup<kCallers>::index() == 0 ? work() : 0);
}

}  // namespace detail

/// These two come from a `NicContextPool`, and work with its contexts.
struct NicLocalMemory {
  detail::NicWindow window_;
};

struct NicRemoteMemory {
  detail::NicWindow window_;
  uint32_t peer_;
};

/// Queues to all peers of a pool. Any number of threads may use one at once. Calls return false on a fault.
struct NicContext {
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool put(const NicRemoteMemory& dst, uint64_t dstOffset, const NicLocalMemory& src,
                              uint64_t srcOffset, uint64_t size) const {
    return ask<kCallers>(dst.peer_, [&](const Path& path, Order& order) {
      order.addTransfer(Opcode::Write, dst.window_, dstOffset, src.window_, srcOffset, size, path.sink.place);
    });
  }

  /// Then adds `value` to an aligned word of the same peer, which it sees after this and all earlier puts to it.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool putWithSignal(const NicRemoteMemory& dst, uint64_t dstOffset, const NicLocalMemory& src,
                                        uint64_t srcOffset, uint64_t size, const NicRemoteMemory& signal,
                                        uint64_t signalOffset = 0, uint64_t value = 1) const {
    return ask<kCallers>(dst.peer_, [&](const Path& path, Order& order) {
      if (signal.peer_ != dst.peer_) order.refuse(detail::FaultCause::WrongPeer, signal.peer_, 0);
      order.addTransfer(Opcode::Write, dst.window_, dstOffset, src.window_, srcOffset, size, path.sink.place);
      order.addSignal(signal.window_, signalOffset, value, path.sink.place);
    });
  }

  /// The signal alone.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool signal(const NicRemoteMemory& signal, uint64_t signalOffset = 0, uint64_t value = 1) const {
    return ask<kCallers>(signal.peer_, [&](const Path& path, Order& order) {
      order.addSignal(signal.window_, signalOffset, value, path.sink.place);
    });
  }

  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool get(const NicLocalMemory& dst, uint64_t dstOffset, const NicRemoteMemory& src,
                              uint64_t srcOffset, uint64_t size) const {
    return ask<kCallers>(src.peer_, [&](const Path& path, Order& order) {
      order.addTransfer(Opcode::Read, src.window_, srcOffset, dst.window_, dstOffset, size, path.sink.place);
    });
  }

  /// These wait for what an aligned word held before. They are atomic with all that comes through the peer's NIC.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool fetchAdd(const NicRemoteMemory& dst, uint64_t offset, uint64_t value, uint64_t& previous,
                                   int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return fetch<kCallers>(
        previous, [&](uint64_t& held) { return change(Opcode::FetchAdd, dst, offset, value, 0, held, maxSpinCount); });
  }
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool compareAndSwap(const NicRemoteMemory& dst, uint64_t offset, uint64_t expected,
                                         uint64_t desired, uint64_t& previous,
                                         int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return fetch<kCallers>(previous, [&](uint64_t& held) {
      return change(Opcode::CompareSwap, dst, offset, desired, expected, held, maxSpinCount);
    });
  }

  /// Later requests to each peer take effect after earlier ones to it. It does not wait for them.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool fence() const {
    return detail::onceAmong<kCallers>([&] {
      for (Path* path = paths_; path != paths_ + peers_; ++path) path->fence();
      return !watch().hasFault();
    });
  }

  /// Waits until earlier requests are in memory, at both ends.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool quiet(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return detail::onceAmong<kCallers>([&] {
      // So that the round trips overlap.
      for (Path* path = paths_ + 1; path != paths_ + peers_; ++path) path->settle();
      for (Path* path = paths_; path != paths_ + peers_; ++path) {
        if (!path->quiet(maxSpinCount)) return false;
      }
      return true;
    });
  }

  /// For loops that poll memory. A GPU asks the host, which takes a microsecond or two.
  WEFT_DEVICE_INLINE bool failed() const { return detail::readHostFlags(watch()); }

  detail::NicPath* paths_;
  uint32_t peers_;
  uint64_t* claim_;  ///< Null unless it has been taken.

 private:
  using Path = detail::NicPath;
  using Order = detail::NicOrder;
  using Opcode = detail::NicOpcode;

  WEFT_DEVICE_INLINE detail::Watch watch() const { return paths_->watch; }

  WEFT_DEVICE_INLINE bool reject(uint32_t peer) const {
    detail::recordFault(watch(), detail::FaultCause::WrongPeer, detail::Awaited::Nothing, peer, 0);
    return false;
  }

  template <Callers kCallers, class Describe>
  WEFT_DEVICE_INLINE bool ask(uint32_t peer, Describe describe) const {
    return detail::onceAmong<kCallers>([&] {
      if (peer >= peers_) return reject(peer);
      Order order;
      describe(paths_[peer], order);
      return paths_[peer].post(order);
    });
  }

  template <Callers kCallers, class Change>
  WEFT_DEVICE_INLINE static bool fetch(uint64_t& previous, Change change) {
    uint64_t held = 0;
    if (!detail::onceAmong<kCallers>([&] { return change(held); })) return false;
    previous = detail::ThreadGroup<kCallers>::fromFirst(held);
    return true;
  }

  WEFT_DEVICE_INLINE bool change(Opcode opcode, const NicRemoteMemory& dst, uint64_t offset, uint64_t value,
                                 uint64_t expected, uint64_t& previous, int64_t maxSpinCount) const {
    if (dst.peer_ >= peers_) return reject(dst.peer_);
    Path& path = paths_[dst.peer_];
    detail::NicQueue& queue = *path.queue;
    bool done = false;
    // All inside the loop, so that a lane with a word for its result never waits for a neighbour that needs one.
    const auto tryOnce = [&] {
      const uint64_t word = detail::fetchAddInDevice(&queue.resultsTried, 1) % detail::NicQueue::kResults;
      if (!detail::passReplaceInDevice(queue.claims + word, 0, 1)) return false;  // Pairs with the release below.
      Order order;
      const uint64_t result = queue.resultsAddress + word * sizeof(uint64_t);
      order.addAtomic(opcode, dst.window_, offset, value, expected, result, queue.resultsKey);
      uint64_t end = 0;
      done = path.post(order, end) && path.await(end, maxSpinCount);
      if (!done) return true;  // The NIC may still write the word, so it stays claimed.
      previous = detail::loadRelaxed(queue.results + word);
      detail::releaseInDevice(queue.claims + word, 0);
      return true;
    };
    detail::waitUntil(tryOnce, [&] { return detail::Stall{path.watch, detail::Awaited::Nic, 0, 0}; }, maxSpinCount);
    return done;
  }
};

struct NicContextPoolDeviceHandle {
  /// All threads of a block call it, and get a context that no other block has taken. They wait while there is none.
  /// After a fault, they get one whose calls return false.
  WEFT_DEVICE_INLINE NicContext take(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
#if WEFT_ON_GPU
    __shared__ uint32_t chosen;
    uint32_t next = blockIdx.x;
#else
    uint32_t chosen = 0;
    uint32_t next = 0;
#endif
    const auto claimed = [&] { return detail::passReplaceInDevice(claims_ + (chosen = next++ % contexts_), 0, 1); };
    const auto stall = [&] { return detail::Stall{paths_->watch, detail::Awaited::Context, contexts_, 0}; };
    if (!detail::onceAmong<Callers::Block>([&] { return detail::waitUntil(claimed, stall, maxSpinCount); })) {
      return shared(0);
    }
    return {shared(chosen).paths_, peers_, claims_ + chosen};
  }

  /// All threads of the block that took it call it. It is made quiet first.
  WEFT_DEVICE_INLINE bool release(const NicContext& context, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return detail::onceAmong<Callers::Block>([&] {
      const bool isQuiet = context.quiet(maxSpinCount);
      if (context.claim_ != nullptr) detail::releaseInDevice(context.claim_, 0);  // Pairs with `take`.
      return isQuiet;
    });
  }

  /// The context with this index, modulo their number, for any thread and whoever else uses it.
  WEFT_DEVICE_INLINE NicContext shared(uint32_t index) const {
    return {paths_ + index % contexts_ * peers_, peers_, nullptr};
  }

  detail::NicPath* paths_;
  uint64_t* claims_;
  uint32_t contexts_;
  uint32_t peers_;
};

}  // namespace weft
