#include <cstring>
#include <weft/device/team/moves.hpp>

#include "base/deadline.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace weft::detail {

#if defined(__x86_64__)

namespace {

/// Between AMD's chiplets a line goes twice as fast through memory as from cache to cache, and within one half as fast.
/// A virtual machine hides which cores are near, so the time for the first part decides. Returns the bytes copied.
size_t streamIfFar(char* to, const char* from, size_t bytes) {
  constexpr size_t kSample = 4 << 10;
  constexpr std::chrono::nanoseconds kNear{350};
  if (bytes < 2 * kSample || !__builtin_cpu_is("amd")) return 0;
  const Clock::time_point start = Clock::now();
  std::memcpy(to, from, kSample);
  size_t at = kSample;
  if (Clock::now() - start < kNear) return at;
  for (; at + sizeof(__m128i) <= bytes; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
  _mm_sfence();
  return at;
}

}  // namespace

#endif

void copyForOtherCore(char* to, const char* from, size_t bytes) {
#if defined(__x86_64__)
  const size_t done = streamIfFar(to, from, bytes);
#else
  const size_t done = 0;
#endif
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace weft::detail
