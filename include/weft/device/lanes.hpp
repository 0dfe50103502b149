#pragma once

#include <weft/device/target.hpp>

namespace weft::detail {

/// Lanes of a warp that work together for a while. On the CPU, the calling thread alone.
class Lanes {
 public:
  using Mask = uint32_t;
  static constexpr uint32_t kMost = 32;

  /// Those that make this call together and with the same `subject`. Each sees what the others wrote before.
  WEFT_DEVICE_INLINE static Lanes sharing([[maybe_unused]] const void* subject) {
    Lanes lanes;
#if WEFT_ON_GPU
    lanes.members_ = __match_any_sync(__activemask(), static_cast<unsigned long long>(addressOf(subject)));
    asm("mov.u32 %0, %%laneid;" : "=r"(lanes.own_));
#endif
    lanes.join();
    return lanes;
  }

  WEFT_DEVICE_INLINE uint32_t own() const { return own_; }
  WEFT_DEVICE_INLINE uint32_t last() const { return highest(members_); }
  WEFT_DEVICE_INLINE bool isLast() const { return own_ == last(); }
  /// The member before this one; itself if it is the first.
  WEFT_DEVICE_INLINE uint32_t previous() const {
    return (members_ & below()) != 0 ? highest(members_ & below()) : own_;
  }
  /// The member after this one; itself if it is the last.
  WEFT_DEVICE_INLINE uint32_t next() const { return isLast() ? own_ : highest(lowestAbove(members_)); }
  /// The last member before the next of `starts`, which may be this one.
  WEFT_DEVICE_INLINE uint32_t endOfRun(Mask starts) const { return highest(members_ & (lowestAbove(starts) - 1)); }

  // All members make these calls.

  WEFT_DEVICE_INLINE void join() const {
#if WEFT_ON_GPU
    __syncwarp(members_);
#endif
  }

  WEFT_DEVICE_INLINE Mask vote(bool yes) const {
#if WEFT_ON_GPU
    return __ballot_sync(members_, yes);
#else
    return yes ? members_ : 0;
#endif
  }

  template <class Value>
  WEFT_DEVICE_INLINE Value from([[maybe_unused]] uint32_t lane, Value value) const {
#if WEFT_ON_GPU
    return __shfl_sync(members_, value, lane);
#else
    return value;
#endif
  }

  /// The sum of `count`, which is below 8, over the members before this one.
  WEFT_DEVICE_INLINE uint32_t sumBefore(uint32_t count) const {
    uint32_t sum = 0;
    WEFT_UNROLL
    for (uint32_t bit = 1; bit < 8; bit *= 2) sum += bit * countBits(vote((count & bit) != 0) & below());
    return sum;
  }

  WEFT_DEVICE_INLINE static uint32_t countBits(Mask mask) {
#if WEFT_ON_GPU
    return __popc(mask);
#else
    return __builtin_popcount(mask);
#endif
  }

 private:
  WEFT_DEVICE_INLINE Mask below() const { return (Mask{1} << own_) - 1; }

  /// Of the bits of `mask` above this lane's, the lowest alone.
  WEFT_DEVICE_INLINE Mask lowestAbove(Mask mask) const {
    const Mask later = mask & ~below() & ~(Mask{1} << own_);
    return later & (0 - later);
  }

  WEFT_DEVICE_INLINE static uint32_t highest(Mask mask) {
#if WEFT_ON_GPU
    return kMost - 1 - __clz(mask);
#else
    return kMost - 1 - __builtin_clz(mask);
#endif
  }

  Mask members_ = 1;
  uint32_t own_ = 0;
};

}  // namespace weft::detail
