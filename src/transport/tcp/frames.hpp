#pragma once

// What travels on a stream's wire. The side that dialled sends requests, and the other carries them out in order and
// replies.

#include "base/key.hpp"
#include "transport/carrier.hpp"

namespace weft::detail {

inline constexpr uint32_t kMaxFrameRanges = 1000;
inline constexpr uint64_t kMaxFrameBytes = 512 << 10;

/// Followed by its ranges, and for a write by their bytes. An operation on a word has one range of 8 bytes.
struct RequestHeader {
  Verb verb;
  WordForm form;
  uint32_t ranges;
  Token region;
  uint64_t value;
  uint64_t expected;
};

struct FrameRange {
  uint64_t offset;
  uint64_t bytes;
};

struct Reply {
  enum class Type : uint64_t {
    Done,
    Data,   ///< The last of the requests was a read, and `value` bytes follow.
    Value,  ///< The last was an atomic, and the word held `value`.
  };

  Type type;
  uint64_t requests;  ///< How many of the stream's requests are complete with this.
  uint64_t value;
};

}  // namespace weft::detail
