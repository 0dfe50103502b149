#pragma once

// What an mlx5 NIC reads in a send queue, and writes in a completion queue. Its fields are big-endian.

#include <weft/device/atomic.hpp>

namespace weft::detail {

WEFT_DEVICE_INLINE uint32_t swapped(uint32_t value) {
#if WEFT_ON_NVIDIA
  return __byte_perm(value, 0, 0x0123);
#else
  return __builtin_bswap32(value);
#endif
}

/// The 8 bytes of two fields, in their order in memory.
WEFT_DEVICE_INLINE uint64_t bigEndian(uint32_t first, uint32_t second) {
  return swapped(first) | uint64_t{swapped(second)} << 32U;
}

WEFT_DEVICE_INLINE uint64_t bigEndian(uint64_t value) {
  return bigEndian(static_cast<uint32_t>(value >> 32U), static_cast<uint32_t>(value));
}

/// An entry is a row of these, in blocks of four.
struct alignas(16) NicSegment {
  uint64_t low;
  uint64_t high;
};

inline constexpr uint32_t kNicBlockBytes = 64;

/// The address vector of a dynamic connection's target.
struct NicRoute {
  NicSegment segments[3];
};

enum class NicOpcode : uint32_t { Write = 0x08, Read = 0x10, CompareSwap = 0x11, FetchAdd = 0x12 };

struct NicEntry {
  NicOpcode opcode;
  uint32_t bytes;
  uint64_t remote;
  uint64_t local;
  uint32_t remoteKey;
  uint32_t localKey;
  const char* readable;  ///< A write's bytes, if this device can read them. Few enough travel in the entry.
  uint64_t value;
  uint64_t expected;

  static constexpr uint32_t kInlineBytes = 28;  ///< At least this many are few enough.
  static constexpr uint32_t kCompletes = 0x08;  ///< It gets a completion, which stands for those before it too.
  static constexpr uint32_t kFenced = 0x80;     ///< It waits for earlier reads and atomics.

  /// Fills one block, or two if there is a `route`, and returns the entry's doorbell. `block` counts those before it.
  WEFT_DEVICE_INLINE uint64_t write(NicSegment* start, uint32_t block, uint32_t pairNumber, const NicRoute* route,
                                    uint32_t flags) const {
    constexpr uint32_t kInline = 1U << 31U;
    NicSegment* next = start + 1;
    if (route != nullptr) {
      for (const NicSegment& segment : route->segments) *next++ = segment;
    }
    *next++ = {bigEndian(remote), swapped(remoteKey)};
    if (opcode == NicOpcode::FetchAdd || opcode == NicOpcode::CompareSwap) {
      *next++ = {bigEndian(value), bigEndian(expected)};
    }
    if (readable != nullptr && bytes <= kInlineBytes + (route != nullptr ? sizeof(NicSegment) : 0)) {
      *next++ = {swapped(bytes | kInline) | wordAt(0) << 32U, wordAt(4) | wordAt(8) << 32U};
      WEFT_NO_UNROLL
      for (uint32_t at = 12; at < bytes; at += sizeof(NicSegment)) {
        *next++ = {wordAt(at) | wordAt(at + 4) << 32U, wordAt(at + 8) | wordAt(at + 12) << 32U};
      }
    } else {
      *next++ = {bigEndian(bytes, localKey), bigEndian(local)};
    }
    const uint64_t doorbell = bigEndian((block & 0xffffU) << 8U | static_cast<uint32_t>(opcode),
                                        pairNumber << 8U | static_cast<uint32_t>(next - start));
    *start = {doorbell, flags << 24U};
    return doorbell;
  }

  WEFT_DEVICE_INLINE static uint16_t blockOf(uint64_t doorbell) {
    return swapped(static_cast<uint32_t>(doorbell)) >> 8U;
  }

 private:
  /// Four of the bytes, with zeros past their end.
  WEFT_DEVICE_INLINE uint64_t wordAt(uint32_t at) const {
    if (WEFT_ON_GPU && at + 4 <= bytes && addressOf(readable) % 4 == 0) {
      return *reinterpret_cast<const uint32_t*>(readable + at);
    }
    uint32_t word = 0;
    WEFT_NO_UNROLL
    for (uint32_t end = smaller(at + 4, bytes); end > at; --end)
      word = word << 8U | static_cast<uint8_t>(readable[end - 1]);
    return word;
  }
};

/// The last 8 bytes of a completion, which the NIC writes last.
struct NicOutcome {
  static constexpr uint64_t kUnwritten = uint64_t{0xf} << 60U;

  WEFT_DEVICE_INLINE bool isWritten() const { return (word & kUnwritten) != kUnwritten; }
  WEFT_DEVICE_INLINE bool isSuccess() const { return (word & kUnwritten) == 0; }
  /// The lowest bit of the number of times that the NIC had gone round the queue.
  WEFT_DEVICE_INLINE uint32_t lap() const { return word >> 56U & 1U; }
  /// Where its entry starts.
  WEFT_DEVICE_INLINE uint16_t block() const { return swapped(static_cast<uint32_t>(word >> 32U)) >> 16U; }

  uint64_t word;
};

struct NicCompletion {
  /// Pairs with the NIC's write, which comes after the data of reads and atomics.
  WEFT_DEVICE_INLINE NicOutcome read() const { return {loadAcquire(&outcome)}; }

  uint64_t details[7];
  uint64_t outcome;
};

/// Tells the NIC of entries, behind all that this thread has written or acquired.
WEFT_DEVICE_INLINE void ringDoorbell(uint64_t* doorbell, uint64_t value) {
  // A CPU maps the register as write-combining, which its usual order does not cover, and which keeps stores back.
  const auto drainStores = [] {
#if !WEFT_ON_GPU && defined(__x86_64__)
    __builtin_ia32_sfence();
#elif !WEFT_ON_GPU && defined(__aarch64__)
    asm volatile("dsb st" ::: "memory");
#endif
  };
  drainStores();
  storeRelease(doorbell, value);
  drainStores();
}

}  // namespace weft::detail
