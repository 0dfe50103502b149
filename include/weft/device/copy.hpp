#pragma once

#include <cstring>
#include <type_traits>
#include <weft/device/target.hpp>

namespace weft {

namespace detail {

#if WEFT_ON_GPU

/// Copies in words of type `Word`, between addresses that are equally far from a word's boundary.
template <class Word>
__device__ __forceinline__ void copyWords(char* dst, const char* src, uint64_t bytes, uint32_t lane, uint32_t lanes) {
  constexpr int kInFlight = 4;  // More would take registers that a block of 1,024 threads does not have.
  const uint64_t head = smaller<uint64_t>(bytes, -addressOf(dst) % sizeof(Word));
  const uint64_t words = (bytes - head) / sizeof(Word);
  Word* to = reinterpret_cast<Word*>(dst + head);
  const Word* from = reinterpret_cast<const Word*>(src + head);

  uint64_t i = lane;
  WEFT_NO_UNROLL
  for (; i + uint64_t{kInFlight - 1} * lanes < words; i += uint64_t{kInFlight} * lanes) {
    Word held[kInFlight];
    WEFT_UNROLL
    for (uint64_t k = 0; k < kInFlight; ++k) held[k] = from[i + k * lanes];
    WEFT_UNROLL
    for (uint64_t k = 0; k < kInFlight; ++k) to[i + k * lanes] = held[k];
  }
  WEFT_NO_UNROLL
  for (; i < words; i += lanes) to[i] = from[i];

  const uint64_t body = words * sizeof(Word);
  WEFT_NO_UNROLL
  for (uint64_t edge = lane; edge < bytes - body; edge += lanes) {
    const uint64_t at = edge < head ? edge : edge + body;
    dst[at] = src[at];
  }
}

__device__ __forceinline__ void copyNarrow(char* dst, const char* src, uint64_t bytes, uint32_t lane, uint32_t lanes) {
  const uintptr_t skew = addressOf(dst) ^ addressOf(src);
  if (skew % 8 == 0) {
    copyWords<uint64_t>(dst, src, bytes, lane, lanes);
  } else if (skew % 4 == 0) {
    copyWords<uint32_t>(dst, src, bytes, lane, lanes);
  } else if (skew % 2 == 0) {
    copyWords<uint16_t>(dst, src, bytes, lane, lanes);
  } else {
    copyWords<char>(dst, src, bytes, lane, lanes);
  }
}

/// For addresses that are differently aligned. That is rare, so its loops stay out of the callers' registers.
__device__ WEFT_NO_INLINE inline void copySkewed(char* dst, const char* src, uint64_t bytes, uint32_t lane,
                                                 uint32_t lanes) {
  copyNarrow(dst, src, bytes, lane, lanes);
}

#else

/// On AMD, glibc gives up the string instruction for a slower loop once a copy exceeds the L2 cache, so this one goes
/// in pieces. A copy too large for any cache stays whole, so that `memcpy` can write past them.
inline void copyInPieces(char* dst, const char* src, uint64_t bytes) {
  constexpr uint64_t kPieceBytes = 256 << 10;
  constexpr uint64_t kLargestCachedBytes = 16 << 20;
  if (bytes <= kLargestCachedBytes) {
    for (; bytes > kPieceBytes; bytes -= kPieceBytes, dst += kPieceBytes, src += kPieceBytes) {
      std::memcpy(dst, src, kPieceBytes);
    }
  }
  std::memcpy(dst, src, bytes);
}

#endif

/// A few bytes, by one thread.
WEFT_DEVICE_OUTLINE void copyAlone(char* dst, const char* src, uint32_t bytes) {
#if WEFT_ON_GPU
  const bool isWide = (addressOf(dst) ^ addressOf(src)) % sizeof(uint4) == 0;
  if (isWide) {
    copyWords<uint4>(dst, src, bytes, 0, 1);
  } else {
    copyNarrow(dst, src, bytes, 0, 1);
  }
#else
  std::memcpy(dst, src, bytes);
#endif
}

WEFT_DEVICE_COLD uint64_t loadByteByByte(const char* from, uint32_t count) {
  uint64_t bits = 0;
  WEFT_UNROLL
  for (uint32_t i = 0; i < sizeof bits; ++i) {
    if (i < count) bits |= uint64_t{static_cast<unsigned char>(from[i])} << (8 * i);
  }
  return bits;
}

WEFT_DEVICE_COLD void storeByteByByte(char* to, uint32_t count, uint64_t bits) {
  WEFT_UNROLL
  for (uint32_t i = 0; i < sizeof bits; ++i) {
    if (i < count) to[i] = static_cast<char>(bits >> (8 * i));
  }
}

template <class Word>
WEFT_DEVICE_INLINE Word loadAligned(const char* from) {
#if WEFT_ON_GPU
  return *reinterpret_cast<const Word*>(from);
#else
  Word word;
  std::memcpy(static_cast<void*>(&word), from, sizeof word);
  return word;
#endif
}

template <class Word>
WEFT_DEVICE_INLINE void storeAligned(char* to, Word word) {
#if WEFT_ON_GPU
  *reinterpret_cast<Word*>(to) = word;
#else
  std::memcpy(to, &word, sizeof word);
#endif
}

/// Up to one `Word` of bytes at any alignment. Those that are missing read as zero.
template <class Word, class Size>
WEFT_DEVICE_INLINE Word loadBytes(const char* from, Size available) {
  static_assert(sizeof(Word) <= sizeof(uint64_t));
  Word word;
  if (available >= sizeof word && addressOf(from) % sizeof word == 0) {
    word = loadAligned<Word>(from);
  } else {
    const uint64_t bits = loadByteByByte(from, static_cast<uint32_t>(smaller<Size>(available, sizeof word)));
    __builtin_memcpy(static_cast<void*>(&word), &bits, sizeof word);
  }
  return word;
}

/// Stores as much of `word` as there is `room` for, at any alignment.
template <class Word, class Size>
WEFT_DEVICE_INLINE void storeBytes(char* to, Size room, Word word) {
  static_assert(sizeof(Word) <= sizeof(uint64_t));
  if (room >= sizeof word && addressOf(to) % sizeof word == 0) {
    storeAligned(to, word);
  } else {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &word, sizeof word);
    storeByteByByte(to, static_cast<uint32_t>(smaller<Size>(room, sizeof word)), bits);
  }
}

}  // namespace detail

/// Copies this caller's share of `bytes`; `numThreads` callers copy them all. The copy is exact at any size and
/// alignment, whatever `CopyRemainder` says. It is fastest if the addresses are multiples of `Alignment` apart.
template <int Alignment = 16, bool CopyRemainder = true>
WEFT_DEVICE_INLINE void copy(void* dst, const void* src, uint64_t bytes, uint32_t threadId, uint32_t numThreads) {
  static_assert(Alignment == 4 || Alignment == 8 || Alignment == 16, "Alignment is 4, 8 or 16");
  char* to = static_cast<char*>(dst);
  const char* from = static_cast<const char*>(src);
#if WEFT_ON_GPU
  using Word = std::conditional_t<Alignment == 16, uint4, std::conditional_t<Alignment == 8, uint64_t, uint32_t>>;
  if ((detail::addressOf(to) ^ detail::addressOf(from)) % Alignment == 0) {
    detail::copyWords<Word>(to, from, bytes, threadId, numThreads);
  } else {
    detail::copySkewed(to, from, bytes, threadId, numThreads);
  }
#else
  constexpr uint64_t kCacheLine = 64;
  const uint64_t share = detail::divideUp(bytes, kCacheLine * numThreads) * kCacheLine;
  const uint64_t begin = share * threadId;
  if (begin < bytes) detail::copyInPieces(to + begin, from + begin, detail::smaller(share, bytes - begin));
#endif
}

}  // namespace weft
