#pragma once

#include <type_traits>
#include <weft/fifo_device.hpp>
#include <weft/semaphore_device.hpp>

namespace weft {

// One thread asks, and the proxy moves the data over any connection; in the mode `Ib::Mode::Device`, the NIC. Requests
// see what the thread, and threads that it has joined, wrote before. They take effect in the peer's memory in the order
// in which they were made, except that puts to different bytes may land in any order until a signal or a flush. Local
// memory is used at any time from the call to the next flush: until then a source must stay unchanged, and a `get` has
// not arrived. A bad id or range is a fault, which the host names.
//
// On the program's own `Proxy`, each request is instead one trigger for its handler, which gives the ids their meaning.

namespace detail {

/// More than this, one thread copies no faster than the proxy has it copied.
inline constexpr uint64_t kBypassBytes = 256;

}  // namespace detail

struct BasePortChannelDeviceHandle {
  BasePortChannelDeviceHandle() = default;
  /// The two handles come from a `deviceHandle()`. With `flushDonePos`, a flush on the program's own proxy also waits
  /// until the program has raised that word above the position of the flush's trigger.
  WEFT_DEVICE_INLINE BasePortChannelDeviceHandle(SemaphoreId semaphoreId,
                                                 const Host2DeviceSemaphoreDeviceHandle& semaphore,
                                                 const FifoDeviceHandle& fifo, uint64_t* flushDonePos = nullptr)
      : semaphoreId_(semaphoreId),
        semaphore_(semaphore),
        fifo_(fifo),
        flushDonePos_(flushDonePos),
        outbound_(nullptr),
        nic_(nullptr) {}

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
    const Order order{Order::kPut | Order::kSignal, semaphoreId_, dstId, srcId, dstOffset, srcOffset, size};
    return finishFlush(ask(order, nullptr, TriggerSync), maxSpinCount);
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

  /// Waits until the earlier requests of this service on this connection are complete; on the program's own proxy,
  /// until the handler has returned from this one. False on a fault.
  WEFT_DEVICE_INLINE bool flush(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    const Order nothing{0, semaphoreId_, 0, 0, 0, 0, 0};
    return finishFlush(hasOwnProxy() ? askOwnProxy(nothing, TriggerSync) : 0, maxSpinCount);
  }

  WEFT_DEVICE_INLINE bool poll() const { return semaphore_.poll(); }
  WEFT_DEVICE_INLINE bool failed() const { return semaphore_.failed(); }
  WEFT_DEVICE_INLINE bool wait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return semaphore_.wait(maxSpinCount);
  }

  SemaphoreId semaphoreId_;
  Host2DeviceSemaphoreDeviceHandle semaphore_;
  FifoDeviceHandle fifo_;
  uint64_t* flushDonePos_;
  uint64_t* outbound_;          ///< Where signals that bypass the proxy are counted; null if none may.
  const detail::NicPort* nic_;  ///< Takes the place of the FIFO in the mode `Ib::Mode::Device`.

 protected:
  using Order = detail::PortOrder;

  /// Nothing can be overtaken once the proxy has completed all that it was asked for.
  WEFT_DEVICE_INLINE bool mayBypass() const { return outbound_ != nullptr && fifo_.hasPassed(fifo_.pushed()); }
  WEFT_DEVICE_INLINE void signalDirectly() const { detail::addSignal(fifo_.watch, outbound_); }

  /// `sync` and the result, a trigger's position, matter only on the program's own proxy.
  WEFT_DEVICE_INLINE uint64_t ask(const Order& order, const char* payload = nullptr, TriggerType sync = 0) const {
    detail::keepInMemory(this);
    if (fifo_.orders_ != nullptr) return fifo_.pushOrder(order, payload, detail::kDefaultSpinCount);
    if (nic_ == nullptr) {
      const Order kept = order;  // By value, it would take more registers than a full block has.
      detail::keepInMemory(&kept);
      return askOwnProxy(kept, sync);
    }
    nic_->post(order);
    return 0;
  }

  /// `position` is what `ask` returned.
  WEFT_DEVICE_INLINE bool finishFlush(uint64_t position, int64_t maxSpinCount) const {
    if (fifo_.orders_ == nullptr) {
      return nic_ != nullptr ? nic_->path->quiet(maxSpinCount) : awaitOwnProxy(position, maxSpinCount);
    }
    if (!fifo_.await(fifo_.pushed(), maxSpinCount)) return false;
    if (outbound_ == nullptr) return !fifo_.watch.hasFault();
    detail::fence();  // What bypassed the proxy is done with this, and nobody has looked for a fault on its behalf.
    return !failed();
  }

 private:
  WEFT_DEVICE_INLINE bool hasOwnProxy() const { return fifo_.orders_ == nullptr && nic_ == nullptr; }

  WEFT_DEVICE_OUTLINE uint64_t askOwnProxy(const Order& order, TriggerType sync) const {
    if ((order.actions & Order::kGet) != 0) fifo_.fail(detail::FaultCause::GetOnOwnProxy, {0, 0});
    // `Fifo::poll()` gives an `fst` of 0 for no trigger. So an empty put counts as none, and then the size is 1.
    const bool puts = (order.actions & Order::kPut) != 0 && order.bytes != 0;
    const TriggerType type =
        (puts ? TriggerData : 0) | ((order.actions & Order::kSignal) != 0 ? TriggerFlag : 0) | sync;
    const ProxyTrigger trigger(type, order.remote, order.remoteOffset, order.local, order.localOffset,
                               puts ? order.bytes : 1, order.semaphore);
    return fifo_.accepts(trigger) ? fifo_.pushTrigger(trigger, detail::kDefaultSpinCount)
                                  : FifoDeviceHandle::kNoPosition;
  }

  WEFT_DEVICE_OUTLINE bool awaitOwnProxy(uint64_t position, int64_t maxSpinCount) const {
    const detail::Watch watch = fifo_.ring().watch;
    if (!fifo_.sync(position, maxSpinCount)) return false;
    uint64_t done = 0;
    const auto isDone = [&] { return (done = detail::loadAcquire(flushDonePos_)) > position; };
    const auto stall = [&] { return detail::Stall{watch, detail::Awaited::Proxy, position + 1, done}; };
    return flushDonePos_ == nullptr || detail::waitUntil(isDone, stall, maxSpinCount);
  }
};

/// A channel from the local memory `src_` to the peer's `dst_`.
struct PortChannelDeviceHandle : BasePortChannelDeviceHandle {
  PortChannelDeviceHandle() = default;
  WEFT_DEVICE_INLINE PortChannelDeviceHandle(const BasePortChannelDeviceHandle& base, MemoryId dst, MemoryId src)
      : BasePortChannelDeviceHandle(base),
        dst_(dst),
        src_(src),
        remote_(nullptr),
        local_(nullptr),
        remoteBytes_(0),
        localBytes_(0) {}
  WEFT_DEVICE_INLINE PortChannelDeviceHandle(SemaphoreId semaphoreId, const Host2DeviceSemaphoreDeviceHandle& semaphore,
                                             const FifoDeviceHandle& fifo, MemoryId dst, MemoryId src,
                                             uint64_t* flushDonePos = nullptr)
      : PortChannelDeviceHandle({semaphoreId, semaphore, fifo, flushDonePos}, dst, src) {}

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
    return finishFlush(transfer(Order::kPut | Order::kSignal, dstOffset, srcOffset, size, TriggerSync), maxSpinCount);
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
  WEFT_DEVICE_INLINE uint64_t transfer(uint32_t actions, uint64_t remoteOffset, uint64_t localOffset, uint64_t size,
                                       TriggerType sync = 0) const {
    const bool gets = (actions & Order::kGet) != 0;
    const bool atHand = local_ != nullptr && size <= detail::kBypassBytes &&
                        detail::fits(localOffset, size, localBytes_) && detail::fits(remoteOffset, size, remoteBytes_);
    if (atHand && remote_ != nullptr && mayBypass()) {
      char* here = local_ + localOffset;
      char* there = remote_ + remoteOffset;
      if (!fifo_.watch.hasFault()) detail::copyAlone(gets ? here : there, gets ? there : here, size);
      if ((actions & Order::kSignal) != 0) signalDirectly();
      return 0;
    }
    const bool inlined = atHand && remote_ == nullptr && !gets && size <= detail::PortSlot::kInlineBytes;
    return ask({actions | (inlined ? Order::kInline : 0), semaphoreId_, dst_, src_, remoteOffset, localOffset, size},
               inlined ? local_ + localOffset : nullptr, sync);
  }
};

}  // namespace weft
