#pragma once

// What the side that sends asks of the other's service, to set up. A request is its kind and then its structure.

#include "transport/ib/ring_wire.hpp"

namespace weft::detail::ib {

enum class SetupRequest : uint32_t { Pair, Release, Stream, Key, Dynamic };

/// A queue pair that takes this one's requests.
struct PairRequest {
  static constexpr SetupRequest kKind = SetupRequest::Pair;
  using Answer = PairAddress;

  PortAddress port;
  PairAddress pair;
  uint32_t rail;
  uint32_t mayCarryStream;
};

/// Ends one of them, by its number there.
struct ReleaseRequest {
  static constexpr SetupRequest kKind = SetupRequest::Release;
  using Answer = uint32_t;

  uint32_t number;
};

/// A responder, on the pair that may carry a stream.
struct StreamRequest {
  static constexpr SetupRequest kKind = SetupRequest::Stream;
  using Answer = RingAddress;

  RingAddress ring;
};

struct KeyRequest {
  static constexpr SetupRequest kKind = SetupRequest::Key;
  using Answer = MemoryKey;

  Token region;
  uint32_t rail;
};

/// The target of dynamic connections.
struct DynamicRequest {
  static constexpr SetupRequest kKind = SetupRequest::Dynamic;

  struct Answer {
    uint64_t key;
    uint64_t number;
  };

  uint32_t unused = 0;
};

}  // namespace weft::detail::ib
