#pragma once

#include <weft/device/team/bulk_call.hpp>
#include <weft/device/team/cpu_math.hpp>
#include <weft/device/team/kernel.hpp>
#include <weft/device/team/moves.hpp>

namespace weft {

namespace detail {

template <class Body>
struct DeviceTeamKernel;

}  // namespace detail

/// A team as one thread of a kernel sees it, during one call. On the CPU the kernel is one block of one thread.
///
/// When a kernel gets it, all ranks are known to be in the same call, so their inputs are ready and their workspaces
/// are free. After a fault no method waits, and once the kernel has returned its output is poisoned.
class DeviceTeam : detail::BulkCall {
 public:
  /// These two count within the island.
  WEFT_DEVICE_INLINE int rank() const { return team_.rank; }
  WEFT_DEVICE_INLINE int size() const { return team_.size; }

  static WEFT_DEVICE_INLINE uint32_t block() { return detail::Block::index(); }
  static WEFT_DEVICE_INLINE uint32_t blocks() { return detail::Block::count(); }
  /// These two count within the block.
  static WEFT_DEVICE_INLINE uint32_t thread() { return detail::Block::threads().first; }
  static WEFT_DEVICE_INLINE uint32_t threads() { return detail::Block::threads().step; }

  /// The kernel's number in the team's sequence, from 1. It is the same on all ranks, and rises in a replayed graph
  /// too.
  WEFT_DEVICE_INLINE uint64_t epoch() const { return epoch_.number; }

  WEFT_DEVICE_INLINE const char* input() const { return call_.in; }
  WEFT_DEVICE_INLINE char* output() const { return call_.out; }
  /// Whether all ranks' inputs lie in one registered buffer. All ranks get the same answer.
  WEFT_DEVICE_INLINE bool mapsInputs() const { return mapsInputs_; }
  /// If so, any rank's. No rank's call ends before all have finished reading.
  WEFT_DEVICE_INLINE const char* input(int rank) const { return buffers_.in[rank]; }
  /// Any rank's part of the workspace that the kernel was launched with. It starts as zeros, and keeps its content.
  /// Null for a kernel that was launched without one.
  WEFT_DEVICE_INLINE char* workspace(int rank) const {
    return workspace_ != 0 ? detail::TeamView::workspaceIn<char>(team_.scratch[rank], workspace_) : nullptr;
  }

  // All threads of a block make the remaining calls together, with the same arguments but for `waitUntil`'s.

  /// Waits for the block's own threads.
  static WEFT_DEVICE_INLINE void syncBlock() { Block::all(true); }

  /// Each thread polls its own `ready()`, which its `peer` is to make true. False for all after a fault, which running
  /// out of time is.
  template <class Ready>
  WEFT_DEVICE_INLINE bool waitUntil(int peer, Ready ready) {
    const auto stall = [&] {
      return detail::Stall{team_.watch(peer), detail::Awaited::Call, call_.signature, epoch_.number};
    };
    return isSound_ = Block::all(isSound_ && detail::waitUntil(ready, stall));
  }

  /// Waits for this block of every rank. Afterwards each sees what the others wrote before. False after a fault.
  WEFT_DEVICE_INLINE bool barrier() { return isSound_ = isSound_ && BulkCall::barrier(true); }

  /// At any alignment. Afterwards all the block's threads see the copy.
  static WEFT_DEVICE_INLINE void copy(char* to, const char* from, uint32_t bytes) {
    detail::makeMoves<detail::Toward::Scratch>(1, [&](uint32_t) { return detail::Move{to, from, bytes}; });
    syncBlock();
  }

  /// Reduces `source(0)` to `source(count - 1)` with the call's type and operation, in that order and to the same bits
  /// as `Team::allReduce`. `count` is from 1 to `size()`, and `to` may be one of the sources. Afterwards all the
  /// block's threads see the result.
  template <class Source>
  WEFT_DEVICE_INLINE void reduce(char* to, int count, Source source, uint32_t bytes) const {
    detail::KernelCall call = call_;
    if (call.rule.op == ReduceOp::Average) call.rule.divisor = count;
#if WEFT_ON_GPU
    detail::withFormat(call_.type,
                       [&](auto format) { reduceAs<decltype(format)>(call.rule, to, count, source, bytes); });
#else
    detail::CpuMath(team_, call).reduceInto(count, source, 0, to, bytes);
#endif
    syncBlock();
  }

 private:
  template <class Body>
  friend struct detail::DeviceTeamKernel;
  using Block = detail::Block;

  WEFT_DEVICE_INLINE DeviceTeam(const detail::TeamView& team, const detail::KernelCall& call,
                                detail::PeerBuffers& buffers, uint64_t workspace)
      : BulkCall(team, call), buffers_(buffers), workspace_(workspace) {}

#if WEFT_COMPILES_KERNELS
  template <class Format, class Source>
  static __device__ WEFT_NO_INLINE void reduceAs(detail::Rule rule, char* to, int count, Source source,
                                                 uint32_t bytes) {
    detail::GpuMath<Format, 0>(rule).reduceInto(count, source, 0, to, bytes);
  }
#endif

  template <class Body>
  WEFT_DEVICE_INLINE bool run(const Body& body, const detail::Placement& placement, uint64_t parameters) {
    if (epoch_.healthy) sendParameters(team_, epoch_, parameters);
    const auto runBody = [&](bool isSameWindow) {
      mapsInputs_ = isSameWindow && placement.window != 0;
      if (!Block::all(checkParameters(parameters))) return false;
      body(*this);
      return mapsInputs_ ? barrier() : isSound_;
    };
    return runCall(placement, buffers_, true, [&] { return runBody(true); }, [&](bool) { return runBody(false); });
  }

  WEFT_DEVICE_INLINE bool checkParameters(uint64_t own) const {
    return forEachPeer(team_, [&](int peer) {
      return hasSameParameters(team_, call_, epoch_, peer, own, detail::FaultCause::DifferentParameters);
    });
  }

  detail::PeerBuffers& buffers_;
  const uint64_t workspace_;
  bool mapsInputs_ = false;
  bool isSound_ = true;
};

namespace detail {

template <class Body>
struct DeviceTeamKernel {
  static constexpr uint32_t kThreads = kBulkThreads;

  Body body;
  Placement placement;
  uint64_t workspace;
  uint64_t parameters;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    WEFT_SHARED PeerBuffers buffers;
    return DeviceTeam(team, call, buffers, workspace).run(body, placement, parameters);
  }
};

}  // namespace detail

}  // namespace weft
