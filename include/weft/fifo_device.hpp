#pragma once

#include <weft/device/copy.hpp>
#include <weft/device/port_order.hpp>
#include <weft/device/ring.hpp>

namespace weft {

inline constexpr int DEFAULT_FIFO_SIZE = 512;

using TriggerType = uint64_t;
inline constexpr TriggerType TriggerData = 1;
inline constexpr TriggerType TriggerFlag = 2;
inline constexpr TriggerType TriggerSync = 4;

inline constexpr unsigned int TriggerBitsSize = 32;
inline constexpr unsigned int TriggerBitsOffset = 32;
inline constexpr unsigned int TriggerBitsMemoryId = 9;
inline constexpr unsigned int TriggerBitsType = 3;
inline constexpr unsigned int TriggerBitsSemaphoreId = 10;
inline constexpr unsigned int TriggerBitsFifoReserved = 1;

/// What a `Fifo` carries: two words, of which only the top bit of `snd` is taken. `fields` is one way to use them.
union alignas(16) ProxyTrigger {
  __extension__ struct {
    uint64_t fst;
    uint64_t snd;
  };
  struct {
    uint64_t size : TriggerBitsSize;
    uint64_t srcOffset : TriggerBitsOffset;
    uint64_t dstOffset : TriggerBitsOffset;
    uint64_t srcMemoryId : TriggerBitsMemoryId;
    uint64_t dstMemoryId : TriggerBitsMemoryId;
    uint64_t type : TriggerBitsType;
    uint64_t semaphoreId : TriggerBitsSemaphoreId;
    uint64_t reserved : TriggerBitsFifoReserved;
  } fields;

  ProxyTrigger() = default;
  WEFT_DEVICE_INLINE ProxyTrigger(uint64_t first, uint64_t second) : fst(first), snd(second) {}
  /// A value that is too wide for its field sets the reserved bit, so that pushing the trigger is a fault.
  WEFT_DEVICE_INLINE ProxyTrigger(TriggerType type, uint32_t dstId, uint64_t dstOffset, uint32_t srcId,
                                  uint64_t srcOffset, uint64_t size, uint32_t semaphoreId)
      : fst(0), snd(0) {
    fields.size = size;
    fields.srcOffset = srcOffset;
    fields.dstOffset = dstOffset;
    fields.srcMemoryId = srcId;
    fields.dstMemoryId = dstId;
    fields.type = type;
    fields.semaphoreId = semaphoreId;
    const uint64_t lost = size >> TriggerBitsSize | (srcOffset | dstOffset) >> TriggerBitsOffset |
                          (srcId | dstId) >> TriggerBitsMemoryId | type >> TriggerBitsType |
                          semaphoreId >> TriggerBitsSemaphoreId;
    fields.reserved = lost != 0 ? 1 : 0;
  }
};

namespace detail {

/// The reserved bit as it is in a slot that has been filled for `position`. It flips with each lap, so that slots
/// need no clearing.
WEFT_DEVICE_INLINE uint64_t lapBit(uint64_t position, uint64_t size) { return (~(position / size) & 1U) << 63U; }

/// The request that a trigger stands for. One that only syncs has no actions.
WEFT_DEVICE_INLINE PortOrder orderOf(ProxyTrigger trigger) {
  const auto& fields = trigger.fields;
  const uint32_t put = (fields.type & TriggerData) != 0 ? PortOrder::kPut : 0;
  const uint32_t signal = (fields.type & TriggerFlag) != 0 ? PortOrder::kSignal : 0;
  return {put | signal,
          static_cast<SemaphoreId>(fields.semaphoreId),
          static_cast<MemoryId>(fields.dstMemoryId),
          static_cast<MemoryId>(fields.srcMemoryId),
          fields.dstOffset,
          fields.srcOffset,
          fields.size};
}

}  // namespace detail

/// Of a `Fifo`, or of a `ProxyService`'s queue for one connection, which carries out a trigger's `fields`. Kernels and
/// CPU threads may both push to a `Fifo`. Each of the two has its own order and positions.
struct FifoDeviceHandle : detail::RingCounters {
  /// Waits for room, and returns the trigger's position. The host that takes it sees this thread's earlier writes, and
  /// those of threads that it has joined. Pushes nothing after a fault.
  WEFT_DEVICE_INLINE uint64_t push(ProxyTrigger trigger, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    if (!accepts(trigger)) return kNoPosition;
    if (orders_ != nullptr) return pushOrder(detail::orderOf(trigger), nullptr, maxSpinCount);
    return pushTrigger(trigger, maxSpinCount);
  }

  /// Whether the host has popped the trigger at `position`. A `ProxyService` does so once it is complete.
  WEFT_DEVICE_INLINE bool poll(uint64_t position) const { return size != 0 && ring().hasPassed(position + 1); }
  /// Waits for that. False on a fault.
  WEFT_DEVICE_INLINE bool sync(uint64_t position, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return size != 0 && ring().await(position + 1, maxSpinCount);
  }

  // Programs may read these, and `size`, `head`, `tail` and `tailCache`. Where a `Fifo` has a GPU, they are about what
  // its kernels push. A channel that posts to its NIC has no queue, and so the size 0.
  ProxyTrigger* triggers;  ///< Null in the queue of a `ProxyService`.
  uint64_t sizeMask;       ///< `size - 1`.
  uint64_t sizeShift;      ///< The base-2 logarithm of `size`, rounded down.

  detail::PortSlot* orders_;  ///< What the queue of a `ProxyService` has instead of `triggers`.
  /// Where CPU threads push to a `Fifo`. Over PCIe they cannot share an atomic counter with a GPU.
  const detail::RingHandle<ProxyTrigger>* cpuRing_;

 private:
  friend struct BasePortChannelDeviceHandle;

  /// Of a trigger that was refused. It is never popped.
  static constexpr uint64_t kNoPosition = uint64_t{1} << 63U;

  WEFT_DEVICE_INLINE bool isForCpuRing() const { return !WEFT_ON_GPU && cpuRing_ != nullptr; }
  WEFT_DEVICE_INLINE const RingCounters& ring() const {
    if (isForCpuRing()) return *cpuRing_;
    return *this;
  }

  WEFT_DEVICE_INLINE void fail(detail::FaultCause cause, ProxyTrigger trigger) const {
    detail::recordFault(ring().watch, cause, detail::Awaited::Nothing, trigger.fst, trigger.snd);
  }

  /// False after recording why not.
  WEFT_DEVICE_INLINE bool accepts(ProxyTrigger trigger) const {
    if (size != 0 && trigger.snd >> 63U == 0) return true;
    fail(size == 0 ? detail::FaultCause::TriggerWithoutProxy : detail::FaultCause::ReservedBit, trigger);
    return false;
  }

  WEFT_DEVICE_INLINE uint64_t pushTrigger(ProxyTrigger trigger, int64_t maxSpinCount) const {
    const auto fill = [&](ProxyTrigger& slot, uint64_t position) {
      slot.fst = trigger.fst;
      // Pairs with `Fifo::poll`.
      detail::storeRelease(&slot.snd, trigger.snd | detail::lapBit(position, ring().length()));
    };
    return ring().pushTo(isForCpuRing() ? cpuRing_->slots : triggers, fill, maxSpinCount);
  }

  WEFT_DEVICE_INLINE uint64_t pushOrder(const detail::PortOrder& order, const char* payload,
                                        int64_t maxSpinCount) const {
    const auto fill = [&](detail::PortSlot& slot, uint64_t position) {
      slot.order = order;
      if ((order.actions & detail::PortOrder::kInline) != 0) detail::copyAlone(slot.payload, payload, order.bytes);
      detail::storeRelease(&slot.filledFor, position + 1);
    };
    return pushTo(orders_, fill, maxSpinCount);
  }
};

}  // namespace weft
