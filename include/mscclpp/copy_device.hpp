#pragma once

#include <mscclpp/packet_device.hpp>
#include <weft/copy_device.hpp>

namespace mscclpp {

using weft::copy;
using weft::copyFromPackets;
using weft::copyToPackets;
using weft::read;
using weft::write;

/// `copy`, for addresses that are aligned like `T`.
template <class T, bool CopyRemainder = true>
WEFT_DEVICE_INLINE void copyHelper(void* dst, const void* src, uint64_t bytes, uint32_t threadId, uint32_t numThreads) {
  constexpr int kAlignment = sizeof(T) % 16 == 0 ? 16 : sizeof(T) % 8 == 0 ? 8 : 4;
  weft::copy<kAlignment, CopyRemainder>(dst, src, bytes, threadId, numThreads);
}

namespace detail {

/// A caller copies the element at its `threadId`, and every `numThreads`-th after it.
template <class T>
WEFT_DEVICE_INLINE void copy(T* dst, const T* src, uint64_t count, uint32_t threadId, uint32_t numThreads) {
  for (uint64_t i = threadId; i < count; i += numThreads) dst[i] = src[i];
}

}  // namespace detail

}  // namespace mscclpp
