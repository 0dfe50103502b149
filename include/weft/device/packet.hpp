#pragma once

// Packets carry their flag beside their data, so they need no signal. They rely on nothing wider than an atomic
// 8-byte store, and order no other memory. Each use of a place needs a flag that differs from the one it holds.

#include <weft/device/bare_wait.hpp>
#include <weft/device/copy.hpp>

namespace weft {

namespace detail {

/// CPUs and AMD's GPUs store and load packets as such words. A CPU releases and acquires them, which costs little
/// there, so that a packet that answers another also orders the reuse of their places.
using PacketWord [[gnu::may_alias]] = uint64_t;
inline constexpr int kPacketStoreOrder = WEFT_ON_GPU ? __ATOMIC_RELAXED : __ATOMIC_RELEASE;
inline constexpr int kPacketLoadOrder = WEFT_ON_GPU ? __ATOMIC_RELAXED : __ATOMIC_ACQUIRE;

WEFT_DEVICE_INLINE uint64_t packetWord(uint32_t data, uint32_t flag) { return uint64_t{flag} << 32U | data; }
WEFT_DEVICE_INLINE uint32_t dataOf(uint64_t word) { return static_cast<uint32_t>(word); }
WEFT_DEVICE_INLINE uint32_t flagOf(uint64_t word) { return static_cast<uint32_t>(word >> 32U); }

/// Polls for a short while, in a loop that is quicker to leave than a wait's. False if the packet has not come by then.
template <class Packet>
WEFT_DEVICE_INLINE bool catchPacket(const Packet& packet, uint32_t flag, typename Packet::Payload& payload) {
  WEFT_NO_UNROLL
  for (int polls = 0; polls < 64; ++polls) {
    if (!packet.readOnce(flag, payload)) return true;
  }
  return false;
}

/// Waits for a packet. On a fault, returns false and sets `payload` to all ones.
template <bool kHasHandle, class Packet>
WEFT_DEVICE_INLINE bool awaitPacket(const Packet& packet, uint32_t flag, typename Packet::Payload& payload,
                                    [[maybe_unused]] Watch watch, int64_t maxSpinCount) {
  const auto arrived = [&] { return !packet.readOnce(flag, payload); };
  const auto stall = [&] {
    const uint32_t seen = packet.peekFlag();
    if constexpr (kHasHandle) {
      return Stall{watch, Awaited::Packet, flag, seen};
    } else {
      return BareStall{BareWait::Packet, flag, seen};
    }
  };
  if (waitUntil(arrived, stall, maxSpinCount)) return true;
  __builtin_memset(static_cast<void*>(&payload), 0xff, sizeof payload);
  return false;
}

}  // namespace detail

/// Four bytes of data and their flag.
union alignas(8) LL8Packet {
  using Payload = uint32_t;

  __extension__ struct {
    uint32_t data;
    uint32_t flag;
  };
  uint64_t raw_;

  LL8Packet() = default;
  WEFT_DEVICE_INLINE LL8Packet(uint32_t payload, uint32_t flag) : data(payload), flag(flag) {}

  WEFT_DEVICE_INLINE void write(uint32_t payload, uint32_t newFlag) {
    const uint64_t word = detail::packetWord(payload, newFlag);
#if WEFT_ON_NVIDIA
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(this), "l"(word) : "memory");
#else
    __atomic_store_n(reinterpret_cast<detail::PacketWord*>(this), word, detail::kPacketStoreOrder);
#endif
  }

  /// Returns true while the packet has *not yet* arrived.
  WEFT_DEVICE_INLINE bool readOnce(uint32_t expectedFlag, uint32_t& payload) const {
    const uint64_t word = load();
    payload = detail::dataOf(word);
    return detail::flagOf(word) != expectedFlag;
  }

  /// Waits for the packet. All ones on a fault, as bare_wait.hpp describes.
  WEFT_DEVICE_INLINE uint32_t read(uint32_t expectedFlag, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    uint32_t payload = 0;
    detail::awaitPacket<false>(*this, expectedFlag, payload, {}, maxSpinCount);
    return payload;
  }

  /// The flag that the packet holds now.
  WEFT_DEVICE_INLINE uint32_t peekFlag() const { return detail::flagOf(load()); }
  WEFT_DEVICE_INLINE void clear() { write(0, 0); }

 private:
  WEFT_DEVICE_INLINE uint64_t load() const {
#if WEFT_ON_NVIDIA
    uint64_t word;
    asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(word) : "l"(this) : "memory");
    return word;
#else
    return __atomic_load_n(reinterpret_cast<const detail::PacketWord*>(this), detail::kPacketLoadOrder);
#endif
  }
};

/// Eight bytes of data, each half with its own flag.
union alignas(16) LL16Packet {
  using Payload = uint2;

  __extension__ struct {
    uint32_t data1;
    uint32_t flag1;
    uint32_t data2;
    uint32_t flag2;
  };
  ulonglong2 raw_;

  LL16Packet() = default;
  WEFT_DEVICE_INLINE LL16Packet(uint2 payload, uint32_t flag)
      : data1(payload.x), flag1(flag), data2(payload.y), flag2(flag) {}
#if WEFT_FOR_AMD
  // The assignment of HIP 5's `ulonglong2` is not trivial, which would leave the union without one.
  LL16Packet(const LL16Packet&) = default;
  WEFT_DEVICE_INLINE LL16Packet& operator=(const LL16Packet& other) {
    raw_ = other.raw_;
    return *this;
  }
#endif

  WEFT_DEVICE_INLINE void write(uint32_t low, uint32_t high, uint32_t flag) {
    const uint64_t first = detail::packetWord(low, flag);
    const uint64_t second = detail::packetWord(high, flag);
#if WEFT_ON_NVIDIA
    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(this), "l"(first), "l"(second) : "memory");
#else
    auto* words = reinterpret_cast<detail::PacketWord*>(this);
    __atomic_store_n(words, first, detail::kPacketStoreOrder);
    __atomic_store_n(words + 1, second, detail::kPacketStoreOrder);
#endif
  }
  WEFT_DEVICE_INLINE void write(uint2 payload, uint32_t flag) { write(payload.x, payload.y, flag); }
  WEFT_DEVICE_INLINE void write(uint64_t payload, uint32_t flag) {
    write(static_cast<uint32_t>(payload), static_cast<uint32_t>(payload >> 32U), flag);
  }

  /// Returns true while the packet has *not yet* arrived.
  WEFT_DEVICE_INLINE bool readOnce(uint32_t flag, uint2& payload) const {
    const Words words = load();
    payload = {detail::dataOf(words.first), detail::dataOf(words.second)};
    return ((detail::flagOf(words.first) ^ flag) | (detail::flagOf(words.second) ^ flag)) != 0;
  }

  /// Waits for the packet. All ones on a fault, as bare_wait.hpp describes.
  WEFT_DEVICE_INLINE uint2 read(uint32_t flag, int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    uint2 payload{};
    detail::awaitPacket<false>(*this, flag, payload, {}, maxSpinCount);
    return payload;
  }

  /// The flag that the packet's second half holds now.
  WEFT_DEVICE_INLINE uint32_t peekFlag() const { return detail::flagOf(load().second); }
  WEFT_DEVICE_INLINE void clear() { write(0, 0, 0); }

 private:
  struct Words {
    uint64_t first;
    uint64_t second;
  };

  WEFT_DEVICE_INLINE Words load() const {
#if WEFT_ON_NVIDIA
    Words words;
    asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words.first), "=l"(words.second)
                 : "l"(this)
                 : "memory");
    return words;
#else
    const auto* words = reinterpret_cast<const detail::PacketWord*>(this);
    return {__atomic_load_n(words, detail::kPacketLoadOrder), __atomic_load_n(words + 1, detail::kPacketLoadOrder)};
#endif
  }
};

using LLPacket = LL16Packet;

namespace detail {

/// A `write` that an NVIDIA GPU leaves out without a branch, so that it loads `veto` and the payload side by side.
template <class Packet>
WEFT_DEVICE_INLINE void writeUnless(uint64_t veto, Packet& packet, typename Packet::Payload payload, uint32_t flag) {
#if WEFT_ON_NVIDIA
  const auto vetoed = static_cast<uint32_t>(veto);
  if constexpr (sizeof(Packet) == sizeof(LL8Packet)) {
    asm volatile("{.reg .pred go; setp.eq.u32 go, %0, 0; @go st.relaxed.sys.global.u64 [%1], %2;}" ::"r"(vetoed),
                 "l"(&packet), "l"(packetWord(payload, flag))
                 : "memory");
  } else {
    asm volatile(
        "{.reg .pred go; setp.eq.u32 go, %0, 0; @go st.relaxed.sys.global.v2.u64 [%1], {%2, %3};}" ::"r"(vetoed),
        "l"(&packet), "l"(packetWord(payload.x, flag)), "l"(packetWord(payload.y, flag))
        : "memory");
  }
#else
  if (veto == 0) packet.write(payload, flag);
#endif
}

}  // namespace detail

}  // namespace weft
