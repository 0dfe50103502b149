#pragma once

#include <type_traits>
#include <weft/device/copy.hpp>
#include <weft/device/port_order.hpp>
#include <weft/device/ring.hpp>
#include <weft/semaphore_device.hpp>

namespace weft {

// One thread asks, and the proxy moves the data over any connection; in the mode `Ib::Mode::Device`, the NIC. Requests
// see what the thread, and threads that it has joined, wrote before. They take effect in the peer's memory in the order
// in which they were made, except that puts to different bytes may land in any order until a signal or a flush. Local
// memory is used at any time from the call to the next flush: until then a source must stay unchanged, and a `get` has
// not arrived. A bad id or range is a fault, which the host names.

namespace detail {

/// More than this, one thread copies no faster than the proxy has it copied.
inline constexpr uint64_t kBypassBytes = 256;

}  // namespace detail

struct BasePortChannelDeviceHandle {
  WEFT_DEVICE_INLINE void put(MemoryId dstId, uint64_t dstOffset, MemoryId srcId, uint64_t srcOffset,
                              uint64_t size) const {
    ask({Order::kPut, semaphoreId_, dstId, srcId, dstOffset, srcOffset, size});
  }
  WEFT_DEVICE_INLINE void put(MemoryId dstId, MemoryId srcId, uint64_t offset, uint64_t size) const {
    put(dstId, offset, srcId, offset, size);
  }

  WEFT_DEVICE_INLINE void putWithSignal(MemoryId dstId, uint64_t dstOffset, MemoryId srcId, uint64_t srcOffset,
                                        uint64_t size) const {
    ask({Order::kPut | Order::kSignal, semaphoreId_, dstId, srcId, dstOffset, srcOffset, size});
  }
  WEFT_DEVICE_INLINE void putWithSignal(MemoryId dstId, MemoryId srcId, uint64_t offset, uint64_t size) const {
    putWithSignal(dstId, offset, srcId, offset, size);
  }

  WEFT_DEVICE_INLINE bool putWithSignalAndFlush(MemoryId dstId, uint64_t dstOffset, MemoryId srcId, uint64_t srcOffset,
                                                uint64_t size, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    putWithSignal(dstId, dstOffset, srcId, srcOffset, size);
    return flush(maxSpinCount);
  }
  WEFT_DEVICE_INLINE bool putWithSignalAndFlush(MemoryId dstId, MemoryId srcId, uint64_t offset, uint64_t size,
                                                int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return putWithSignalAndFlush(dstId, offset, srcId, offset, size, maxSpinCount);
  }

  /// Copies from the peer's memory to a local one.
  WEFT_DEVICE_INLINE void get(MemoryId localId, uint64_t localOffset, MemoryId remoteId, uint64_t remoteOffset,
                              uint64_t size) const {
    ask({Order::kGet, semaphoreId_, remoteId, localId, remoteOffset, localOffset, size});
  }

  WEFT_DEVICE_INLINE void signal() const {
    if (mayBypass()) return signalDirectly();
    ask({Order::kSignal, semaphoreId_, 0, 0, 0, 0, 0});
  }

  /// Waits until the earlier requests of this service on this connection are complete. False on a fault.
  WEFT_DEVICE_INLINE bool flush(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    if (nic_ != nullptr) return nic_->path->quiet(maxSpinCount);
    if (!ring_.await(ring_.pushed(), maxSpinCount)) return false;
    if (outbound_ == nullptr) return !ring_.watch.hasFault();
    detail::fence();  // What bypassed the proxy is done with this, and nobody has looked for a fault on its behalf.
    return !failed();
  }

  WEFT_DEVICE_INLINE bool poll() const { return semaphore_.poll(); }
  WEFT_DEVICE_INLINE bool failed() const { return semaphore_.failed(); }
  WEFT_DEVICE_INLINE bool wait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return semaphore_.wait(maxSpinCount);
  }

  SemaphoreId semaphoreId_;
  Host2DeviceSemaphoreDeviceHandle semaphore_;
  detail::RingHandle<detail::PortSlot> ring_;
  uint64_t* outbound_;          ///< Where signals that bypass the proxy are counted; null if none may.
  const detail::NicPort* nic_;  ///< Takes the place of the ring in the mode `Ib::Mode::Device`.

 protected:
  using Order = detail::PortOrder;

  /// Nothing can be overtaken once the proxy has completed all that it was asked for.
  WEFT_DEVICE_INLINE bool mayBypass() const { return outbound_ != nullptr && ring_.hasPassed(ring_.pushed()); }
  WEFT_DEVICE_INLINE void signalDirectly() const { detail::addSignal(ring_.watch, outbound_); }

  WEFT_DEVICE_INLINE void ask(const Order& order, const char* payload = nullptr) const {
    detail::keepInMemory(this);
    if (nic_ != nullptr) return nic_->post(order);
    const auto fill = [&](detail::PortSlot& slot, uint64_t position) {
      slot.order = order;
      if ((order.actions & Order::kInline) != 0) detail::copyAlone(slot.payload, payload, order.bytes);
      detail::storeRelease(&slot.filledFor, position + 1);
    };
    ring_.push(fill, detail::kDefaultSpinCount);
  }
};

/// A channel from the local memory `src_` to the peer's `dst_`.
struct PortChannelDeviceHandle : BasePortChannelDeviceHandle {
  WEFT_DEVICE_INLINE void put(uint64_t dstOffset, uint64_t srcOffset, uint64_t size) const {
    transfer(Order::kPut, dstOffset, srcOffset, size);
  }
  WEFT_DEVICE_INLINE void put(uint64_t offset, uint64_t size) const { put(offset, offset, size); }

  WEFT_DEVICE_INLINE void putWithSignal(uint64_t dstOffset, uint64_t srcOffset, uint64_t size) const {
    transfer(Order::kPut | Order::kSignal, dstOffset, srcOffset, size);
  }
  WEFT_DEVICE_INLINE void putWithSignal(uint64_t offset, uint64_t size) const { putWithSignal(offset, offset, size); }

  WEFT_DEVICE_INLINE bool putWithSignalAndFlush(uint64_t dstOffset, uint64_t srcOffset, uint64_t size,
                                                int64_t maxSpinCount) const {
    putWithSignal(dstOffset, srcOffset, size);
    return flush(maxSpinCount);
  }
  /// Three arguments are two offsets and a size, unless the last is negative or an `int64_t`.
  template <class Last>
  WEFT_DEVICE_INLINE bool putWithSignalAndFlush(uint64_t first, uint64_t second, Last last) const {
    if constexpr (std::is_signed_v<Last>) {
      if (last < 0) return putWithSignalAndFlush(first, first, second, last);
    }
    return putWithSignalAndFlush(first, second, last, detail::kDefaultSpinCount);
  }
  [[deprecated("an int64_t here is maxSpinCount; pass a size as uint64_t, or give all four arguments")]]
  WEFT_DEVICE_INLINE bool putWithSignalAndFlush(uint64_t offset, uint64_t size, int64_t maxSpinCount) const {
    return putWithSignalAndFlush(offset, offset, size, maxSpinCount);
  }
  WEFT_DEVICE_INLINE bool putWithSignalAndFlush(uint64_t offset, uint64_t size) const {
    return putWithSignalAndFlush(offset, offset, size, detail::kDefaultSpinCount);
  }

  /// Copies the other way, from `dst_` to `src_`.
  WEFT_DEVICE_INLINE void get(uint64_t localOffset, uint64_t remoteOffset, uint64_t size) const {
    transfer(Order::kGet, remoteOffset, localOffset, size);
  }
  WEFT_DEVICE_INLINE void get(uint64_t offset, uint64_t size) const { get(offset, offset, size); }

  MemoryId dst_;
  MemoryId src_;
  char* remote_;  ///< Null unless small transfers may bypass the proxy.
  char* local_;   ///< The same, unless small puts travel in their slot, which spares the proxy fetching them.
  uint64_t remoteBytes_;
  uint64_t localBytes_;

 private:
  WEFT_DEVICE_INLINE void transfer(uint32_t actions, uint64_t remoteOffset, uint64_t localOffset, uint64_t size) const {
    const bool gets = (actions & Order::kGet) != 0;
    const bool atHand = local_ != nullptr && size <= detail::kBypassBytes &&
                        detail::fits(localOffset, size, localBytes_) && detail::fits(remoteOffset, size, remoteBytes_);
    if (atHand && remote_ != nullptr && mayBypass()) {
      char* here = local_ + localOffset;
      char* there = remote_ + remoteOffset;
      if (!ring_.watch.hasFault()) detail::copyAlone(gets ? here : there, gets ? there : here, size);
      if ((actions & Order::kSignal) != 0) signalDirectly();
      return;
    }
    const bool inlined = atHand && remote_ == nullptr && !gets && size <= detail::PortSlot::kInlineBytes;
    ask({actions | (inlined ? Order::kInline : 0), semaphoreId_, dst_, src_, remoteOffset, localOffset, size},
        inlined ? local_ + localOffset : nullptr);
  }
};

}  // namespace weft
