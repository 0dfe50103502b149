#pragma once

#include <type_traits>
#include <weft/device/copy.hpp>
#include <weft/device/packet.hpp>
#include <weft/semaphore_device.hpp>

namespace weft {

struct BaseMemoryChannelDeviceHandle {
  BaseMemoryChannelDeviceHandle() = default;
  WEFT_DEVICE_INLINE BaseMemoryChannelDeviceHandle(const MemoryDevice2DeviceSemaphoreDeviceHandle& semaphore)
      : semaphore_(semaphore) {}

  WEFT_DEVICE_INLINE void signal() const { semaphore_.signal(); }
  WEFT_DEVICE_INLINE void relaxedSignal() const { semaphore_.relaxedSignal(); }
  WEFT_DEVICE_INLINE bool poll() const { return semaphore_.poll(); }
  WEFT_DEVICE_INLINE bool failed() const { return semaphore_.failed(); }
  WEFT_DEVICE_INLINE bool wait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return semaphore_.wait(maxSpinCount);
  }
  WEFT_DEVICE_INLINE bool relaxedWait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return semaphore_.relaxedWait(maxSpinCount);
  }

  MemoryDevice2DeviceSemaphoreDeviceHandle semaphore_;
};

/// Loads and stores in the peer's memory, `dst_`; `src_` is the local one. `numThreads` callers share each transfer,
/// and must be joined before one of them signals. Transfers are exact at any size and alignment. One that would leave
/// its registered memory moves nothing and is a fault.
struct MemoryChannelDeviceHandle : BaseMemoryChannelDeviceHandle {
  MemoryChannelDeviceHandle() = default;
  /// `semaphore` comes from a `deviceHandle()`, since it also bounds the waits for packets. Without the memories'
  /// sizes, ranges are not checked.
  WEFT_DEVICE_INLINE MemoryChannelDeviceHandle(const MemoryDevice2DeviceSemaphoreDeviceHandle& semaphore, void* dst,
                                               void* src, void* packetBuffer, uint64_t dstBytes = UINT64_MAX,
                                               uint64_t srcBytes = UINT64_MAX)
      : BaseMemoryChannelDeviceHandle(semaphore),
        dst_(dst),
        src_(src),
        packetBuffer_(packetBuffer),
        dstBytes_(dstBytes),
        srcBytes_(srcBytes) {}

  /// One element of the peer's memory. The index is not checked.
  template <class T>
  WEFT_DEVICE_INLINE T read(uint64_t index) const {
    return static_cast<const T*>(dst_)[index];
  }
  template <class T>
  WEFT_DEVICE_INLINE void write(uint64_t index, const T& value) const {
    static_cast<T*>(dst_)[index] = value;
  }

  template <int Alignment = 16, bool CopyRemainder = true>
  WEFT_DEVICE_INLINE void put(uint64_t remoteOffset, uint64_t localOffset, uint64_t size, uint32_t threadId,
                              uint32_t numThreads) const {
    if (!within(remoteOffset, size, dstBytes_) || !within(localOffset, size, srcBytes_)) return;
    weft::copy<Alignment, CopyRemainder>(remote(remoteOffset), local(localOffset), size, threadId, numThreads);
  }
  template <int Alignment = 16, bool CopyRemainder = true>
  WEFT_DEVICE_INLINE void put(uint64_t offset, uint64_t size, uint32_t threadId, uint32_t numThreads) const {
    put<Alignment, CopyRemainder>(offset, offset, size, threadId, numThreads);
  }

  template <int Alignment = 16, bool CopyRemainder = true>
  WEFT_DEVICE_INLINE void get(uint64_t localOffset, uint64_t remoteOffset, uint64_t size, uint32_t threadId,
                              uint32_t numThreads) const {
    if (!within(remoteOffset, size, dstBytes_) || !within(localOffset, size, srcBytes_)) return;
    weft::copy<Alignment, CopyRemainder>(local(localOffset), remote(remoteOffset), size, threadId, numThreads);
  }
  template <int Alignment = 16, bool CopyRemainder = true>
  WEFT_DEVICE_INLINE void get(uint64_t offset, uint64_t size, uint32_t threadId, uint32_t numThreads) const {
    get<Alignment, CopyRemainder>(offset, offset, size, threadId, numThreads);
  }

  /// Sends `size` bytes of payload, which take twice that room at `remoteOffset`, a multiple of the packet's size.
  /// Sends nothing after a fault.
  template <class Packet = LL16Packet>
  WEFT_DEVICE_INLINE void putPackets(uint64_t remoteOffset, uint64_t localOffset, uint64_t size, uint32_t threadId,
                                     uint32_t numThreads, uint32_t flag) const {
    using Payload = typename Packet::Payload;
    const uint64_t count = detail::divideUp<uint64_t>(size, sizeof(Payload));
    auto* packets = reinterpret_cast<Packet*>(remote(remoteOffset));
    const bool hasRoom = detail::fits(remoteOffset, count * sizeof(Packet), dstBytes_);
    if (__builtin_expect(detail::allOf(hasRoom, isRegular(packets, localOffset, size)), 1)) {
      const uint64_t faulted = detail::loadInBlock(semaphore_.watch_.faulted);
      for (uint64_t i = threadId; i < count; i += numThreads) {
        const auto payload = detail::loadAligned<Payload>(local(localOffset + i * sizeof(Payload)));
        detail::writeUnless(faulted, packets[i], payload, flag);
      }
      return;
    }
    if (!within(localOffset, size, srcBytes_) || !within(remoteOffset, count * sizeof(Packet), dstBytes_)) return;
    if (!aligned(packets, remoteOffset) || semaphore_.watch_.hasFault()) return;
    for (uint64_t i = threadId; i < count; i += numThreads) {
      const uint64_t at = i * sizeof(Payload);
      packets[i].write(detail::loadBytes<Payload>(local(localOffset + at), size - at), flag);
    }
  }
  template <class Packet = LL16Packet>
  WEFT_DEVICE_INLINE void putPackets(uint64_t offset, uint64_t size, uint32_t threadId, uint32_t numThreads,
                                     uint32_t flag) const {
    putPackets<Packet>(offset, offset, size, threadId, numThreads, flag);
  }

  /// Waits for `size` bytes of payload in the packet buffer, and copies them to local memory. False on a fault.
  template <class Packet = LL16Packet>
  WEFT_DEVICE_INLINE bool unpackPackets(uint64_t packetBufferOffset, uint64_t localOffset, uint64_t size,
                                        uint32_t threadId, uint32_t numThreads, uint32_t flag,
                                        int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    using Payload = typename Packet::Payload;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the buffer may be null
    const auto* packets = reinterpret_cast<const Packet*>(detail::addressOf(packetBuffer_) + packetBufferOffset);
    uint64_t i = threadId;
    if (__builtin_expect(detail::allOf(packetBuffer_ != nullptr, isRegular(packets, localOffset, size)), 1)) {
      for (Payload payload{};; i += numThreads) {
        if (i * sizeof(Payload) >= size) return true;
        if (!detail::catchPacket(packets[i], flag, payload)) break;
        detail::storeAligned(local(localOffset + i * sizeof(Payload)), payload);
      }
    }
    if (!within(localOffset, size, srcBytes_) || !hasPacketBuffer() || !aligned(packets, packetBufferOffset))
      return false;
    for (; i * sizeof(Payload) < size; i += numThreads) {
      Payload payload{};
      if (!detail::awaitPacket<true>(packets[i], flag, payload, semaphore_.watch_, maxSpinCount)) return false;
      const uint64_t at = i * sizeof(Payload);
      detail::storeBytes(local(localOffset + at), size - at, payload);
    }
    return true;
  }
  template <class Packet = LL16Packet>
  WEFT_DEVICE_INLINE bool unpackPackets(uint64_t offset, uint64_t size, uint32_t threadId, uint32_t numThreads,
                                        uint32_t flag, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return unpackPackets<Packet>(offset, offset, size, threadId, numThreads, flag, maxSpinCount);
  }
  /// Six arguments fit both forms above, and the types of the third and the last choose. Where both are `int`, the
  /// last is taken for the first form's flag, unless it is negative.
  template <class Packet = LL16Packet, class Int, std::enable_if_t<std::is_same_v<Int, int>, bool> = true>
  [[deprecated("pass the flag as uint32_t, or maxSpinCount as int64_t")]] WEFT_DEVICE_INLINE bool unpackPackets(
      uint64_t a, uint64_t b, Int c, uint32_t d, uint32_t e, Int last) const {
    if (last < 0) return unpackPackets<Packet>(a, a, b, c, d, e, last);
    return unpackPackets<Packet>(a, b, c, d, e, last, detail::kDefaultSpinCount);
  }

  /// The former name of `unpackPackets`.
  template <class Packet = LL16Packet>
  WEFT_DEVICE_INLINE bool getPackets(uint64_t packetBufferOffset, uint64_t localOffset, uint64_t size,
                                     uint32_t threadId, uint32_t numThreads, uint32_t flag,
                                     int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return unpackPackets<Packet>(packetBufferOffset, localOffset, size, threadId, numThreads, flag, maxSpinCount);
  }

  /// Waits for one packet of the packet buffer. All ones on a fault.
  template <class Packet = LL16Packet>
  WEFT_DEVICE_INLINE typename Packet::Payload unpackPacket(uint64_t index, uint32_t flag,
                                                           int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    typename Packet::Payload payload;
    __builtin_memset(static_cast<void*>(&payload), 0xff, sizeof payload);
    const auto* packets = static_cast<const Packet*>(packetBuffer_);
    if (hasPacketBuffer() && aligned(packets, 0)) {
      detail::awaitPacket<true>(packets[index], flag, payload, semaphore_.watch_, maxSpinCount);
    }
    return payload;
  }

  void* dst_;
  void* src_;
  void* packetBuffer_;
  uint64_t dstBytes_;
  uint64_t srcBytes_;

 private:
  WEFT_DEVICE_INLINE char* remote(uint64_t offset) const { return static_cast<char*>(dst_) + offset; }
  WEFT_DEVICE_INLINE char* local(uint64_t offset) const { return static_cast<char*>(src_) + offset; }

  /// The usual case, which takes one branch: whole, aligned packets, from or to a valid local range.
  template <class Packet>
  WEFT_DEVICE_INLINE bool isRegular(const Packet* packets, uint64_t localOffset, uint64_t size) const {
    return detail::allOf(detail::fits(localOffset, size, srcBytes_), detail::addressOf(packets) % sizeof(Packet) == 0,
                         ((detail::addressOf(src_) + localOffset) | size) % sizeof(typename Packet::Payload) == 0);
  }

  WEFT_DEVICE_INLINE bool require(bool holds, detail::FaultCause cause, uint64_t offset, uint64_t size) const {
    if (!holds) detail::recordFault(semaphore_.watch_, cause, detail::Awaited::Nothing, offset, size);
    return holds;
  }
  WEFT_DEVICE_INLINE bool within(uint64_t offset, uint64_t size, uint64_t capacity) const {
    return require(detail::fits(offset, size, capacity), detail::FaultCause::OutOfRange, offset, size);
  }
  template <class Packet>
  WEFT_DEVICE_INLINE bool aligned(const Packet* packets, uint64_t offset) const {
    const bool holds = detail::addressOf(packets) % sizeof(Packet) == 0;
    return require(holds, detail::FaultCause::MisalignedPackets, offset, sizeof(Packet));
  }
  WEFT_DEVICE_INLINE bool hasPacketBuffer() const {
    return require(packetBuffer_ != nullptr, detail::FaultCause::NoPacketBuffer, 0, 0);
  }
};

}  // namespace weft
