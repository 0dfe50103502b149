#pragma once

#include <weft/device/copy.hpp>
#include <weft/device/packet.hpp>
#include <weft/device/target.hpp>

namespace weft {

// These two are not in device/copy.hpp, because within namespace weft they hide the system calls.

/// One element of an array of `T`, which may be a peer's mapped memory.
template <class T>
WEFT_DEVICE_INLINE T read(const void* array, uint64_t index) {
  return static_cast<const T*>(array)[index];
}

template <class T>
WEFT_DEVICE_INLINE void write(void* array, uint64_t index, const T& value) {
  static_cast<T*>(array)[index] = value;
}

// Copies between plain data and packets, shared among `numThreads` callers. `bytes` counts the data, which may have any
// size and alignment. The packets take twice that room, rounded up to a whole one, and are aligned to their size.

template <class Packet = LL16Packet>
WEFT_DEVICE_INLINE void copyToPackets(void* packets, const void* data, uint64_t bytes, uint32_t threadId,
                                      uint32_t numThreads, uint32_t flag) {
  using Payload = typename Packet::Payload;
  for (uint64_t i = threadId; i * sizeof(Payload) < bytes; i += numThreads) {
    const uint64_t at = i * sizeof(Payload);
    const auto payload = detail::loadBytes<Payload>(static_cast<const char*>(data) + at, bytes - at);
    static_cast<Packet*>(packets)[i].write(payload, flag);
  }
}

/// Waits for the packets. False on a fault, as bare_wait.hpp describes.
template <class Packet = LL16Packet>
WEFT_DEVICE_INLINE bool copyFromPackets(void* data, const void* packets, uint64_t bytes, uint32_t threadId,
                                        uint32_t numThreads, uint32_t flag,
                                        int64_t maxSpinCount = detail::kDefaultSpinCount) {
  using Payload = typename Packet::Payload;
  for (uint64_t i = threadId; i * sizeof(Payload) < bytes; i += numThreads) {
    Payload payload{};
    if (!detail::awaitPacket<false>(static_cast<const Packet*>(packets)[i], flag, payload, {}, maxSpinCount)) {
      return false;
    }
    const uint64_t at = i * sizeof(Payload);
    detail::storeBytes(static_cast<char*>(data) + at, bytes - at, payload);
  }
  return true;
}

}  // namespace weft
