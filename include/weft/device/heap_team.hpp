#pragma once

// A device's view of a `HeapTeam`: collectives that a running kernel, or a CPU thread, calls.
//
// On each member one thread, warp or block makes the call, and gets back once its own result is there. All members make
// a team's calls in the same order, one at a time; other callers may use other teams meanwhile. `dst` is symmetric, and
// `src` is any memory of the caller. The two do not overlap, except where a call says so.
//
// Members that make different calls, and a bad argument, are a fault. After one, calls return false and fill `dst` with
// ones, which is NaN in each floating-point type. A late member may still put its part there.

#include <weft/device/heap_collectives.hpp>

namespace weft {

struct HeapTeamDeviceHandle {
  /// The `id` of `SymmetricHeap::team()`.
  static constexpr uint64_t kAllRanks = 1;

  /// Never 0. `SymmetricHeapDeviceHandle::team` turns it into the handle again. The host may call this one too.
  WEFT_DEVICE_INLINE uint64_t id() const { return team_.id; }
  /// False once the host has dropped the team.
  WEFT_DEVICE_INLINE bool isValid() const { return team_.state->id == team_.id; }

  // These four give -1 where there is no such team or member.

  WEFT_DEVICE_INLINE int rank() const { return isValid() ? team_.state->rank : -1; }
  WEFT_DEVICE_INLINE int size() const { return isValid() ? team_.state->size : -1; }
  WEFT_DEVICE_INLINE int heapRankOf(int member) const {
    return member >= 0 && member < size() ? team_.state->members[member].rank : -1;
  }
  WEFT_DEVICE_INLINE int memberOf(int heapRank) const {
    if (heapRankOf(heapRank) == heapRank) return heapRank;
    int member = size() - 1;
    while (member >= 0 && team_.state->members[member].rank != heapRank) --member;
    return detail::larger(member, -1);
  }

  /// None gets past before all members have come. `barrier` also completes the callers' earlier requests first.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool sync(HeapContext context = {}) const {
    return Calls<kCallers>::barrier(team_, Kind::Sync, false, context.index);
  }
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool barrier(HeapContext context = {}) const {
    return Calls<kCallers>::barrier(team_, Kind::Barrier, hasFarPeers_, context.index);
  }

  /// Copies the root's `src` to every other member's `dst`. The root's own `dst` stays as it is, so it may be `src`.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool broadcast(T* dst, const T* src, size_t count, int root, HeapContext context = {}) const {
    return move<kCallers>(Kind::Broadcast, buffersOf(dst, src, count), root, context);
  }
  /// `dst` gets `count` elements of each member, in their order. `src` may be this member's part of it.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool allGather(T* dst, const T* src, size_t count, HeapContext context = {}) const {
    return move<kCallers>(Kind::AllGather, buffersOf(dst, src, count), 0, context);
  }
  /// Both buffers have `count` elements for each member.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool allToAll(T* dst, const T* src, size_t count, HeapContext context = {}) const {
    return move<kCallers>(Kind::AllToAll, buffersOf(dst, src, count), 0, context);
  }
  /// The four arrays have an entry for each member, in elements. A sender's count must be its receiver's.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool allToAllV(T* dst, const size_t* dstCounts, const size_t* dstOffsets, const T* src,
                                    const size_t* srcCounts, const size_t* srcOffsets, HeapContext context = {}) const {
    return Calls<kCallers>::allToAllV(team_, buffersOf(dst, src, 1), {dstCounts, dstOffsets}, {srcCounts, srcOffsets},
                                      context.index);
  }

  // These two take integers, `float`, `double`, `__half` and `__nv_bfloat16`, with any operation but `Average`. They
  // give the bits of a `Team` of the same ranks.

  /// `dst` may be `src`.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool allReduce(T* dst, const T* src, size_t count, ReduceOp op, HeapContext context = {}) const {
    return reduce<kCallers>(Kind::AllReduce, dst, src, count, op, context);
  }
  /// `src` has `count` elements for each member, and `dst` may be this member's part of it.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool reduceScatter(T* dst, const T* src, size_t count, ReduceOp op,
                                        HeapContext context = {}) const {
    return reduce<kCallers>(Kind::ReduceScatter, dst, src, count, op, context);
  }

  detail::HeapTeamRef team_;
  bool hasFarPeers_;

 private:
  using Kind = detail::HeapCall::Kind;
  template <Callers kCallers>
  using Calls = detail::HeapCollectives<kCallers>;

  template <class T>
  WEFT_DEVICE_INLINE static detail::HeapBuffers buffersOf(T* dst, const T* src, size_t count) {
    return {reinterpret_cast<char*>(dst), reinterpret_cast<const char*>(src), detail::bytesOf<T>(count)};
  }

  template <Callers kCallers>
  WEFT_DEVICE_INLINE bool move(Kind kind, detail::HeapBuffers buffers, int root, HeapContext context) const {
    return Calls<kCallers>::suitsPackets(*team_.state, buffers.bytes)
               ? Calls<kCallers>::template move<true>(team_, kind, buffers, root, context.index)
               : Calls<kCallers>::template move<false>(team_, kind, buffers, root, context.index);
  }

  template <Callers kCallers, class T>
  WEFT_DEVICE_INLINE bool reduce(Kind kind, T* dst, const T* src, size_t count, ReduceOp op,
                                 HeapContext context) const {
    using Format = typename detail::ReducedElement<T>::Format;
    constexpr uint32_t kType = detail::ReducedElement<T>::kType;
    const detail::HeapBuffers buffers = buffersOf(dst, src, count);
    return Calls<kCallers>::suitsPackets(*team_.state, buffers.bytes)
               ? Calls<kCallers>::template reduce<true, Format>(team_, kind, buffers, op, kType, context.index)
               : Calls<kCallers>::template reduce<false, Format>(team_, kind, buffers, op, kType, context.index);
  }
};

}  // namespace weft
