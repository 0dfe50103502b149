#pragma once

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

}  // namespace detail

/// Kernels and CPU threads may both push. Each of the two has its own order and positions.
struct FifoDeviceHandle {
  /// Waits for room, and returns the trigger's position. The host that takes it sees this thread's earlier writes, and
  /// those of threads that it has joined. Pushes nothing after a fault.
  WEFT_DEVICE_INLINE uint64_t push(ProxyTrigger trigger, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    if (trigger.snd >> 63U != 0) {
      detail::recordFault(ring().watch, detail::FaultCause::ReservedBit, detail::Awaited::Nothing, trigger.fst,
                          trigger.snd);
    }
    const auto fill = [&](ProxyTrigger& slot, uint64_t position) {
      slot.fst = trigger.fst;
      detail::storeRelease(&slot.snd, trigger.snd | detail::lapBit(position, ring().size));  // Pairs with Fifo::poll.
    };
    return ring().push(fill, maxSpinCount);
  }

  /// Whether the host has popped the trigger at `position`.
  WEFT_DEVICE_INLINE bool poll(uint64_t position) const { return ring().hasPassed(position + 1); }
  /// Waits for that. False on a fault.
  WEFT_DEVICE_INLINE bool sync(uint64_t position, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return ring().await(position + 1, maxSpinCount);
  }

  detail::RingHandle<ProxyTrigger> gpuRing_;
  detail::RingHandle<ProxyTrigger> cpuRing_;  ///< Over PCIe the two cannot share an atomic counter.

 private:
  WEFT_DEVICE_INLINE const detail::RingHandle<ProxyTrigger>& ring() const { return WEFT_ON_GPU ? gpuRing_ : cpuRing_; }
};

}  // namespace weft
