#pragma once

// What the side that sends asks of the other's service, to set up. A question is its kind and then its structure.

#include "transport/ib/ring_wire.hpp"

namespace weft::detail::ib {

enum class Question : uint32_t { Pair, Release, Stream, Key, Dynamic };

/// A queue pair that takes this one's requests.
struct PairQuestion {
  static constexpr Question kKind = Question::Pair;
  using Answer = PairAddress;

  PortAddress port;
  PairAddress pair;
  uint32_t rail;
  uint32_t mayCarryStream;
};

/// Ends one of them, by its number there.
struct ReleaseQuestion {
  static constexpr Question kKind = Question::Release;
  using Answer = uint32_t;

  uint32_t number;
};

/// A responder, on the pair that may carry a stream.
struct StreamQuestion {
  static constexpr Question kKind = Question::Stream;
  using Answer = RingAddress;

  RingAddress ring;
};

struct KeyQuestion {
  static constexpr Question kKind = Question::Key;
  using Answer = MemoryKey;

  Token region;
  uint32_t rail;
};

/// The target of dynamic connections.
struct DynamicQuestion {
  static constexpr Question kKind = Question::Dynamic;

  struct Answer {
    uint64_t key;
    uint64_t number;
  };

  uint32_t unused = 0;
};

}  // namespace weft::detail::ib
