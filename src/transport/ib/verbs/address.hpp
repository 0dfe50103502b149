#pragma once

// What the ends of a connection tell each other about their NICs.

#include "base/key.hpp"
#include "base/wire.hpp"
#include "memory/memory_key.hpp"

namespace weft::detail::ib {

inline constexpr size_t kMaxRails = 8;

struct PortAddress {
  uint64_t nic;  ///< Names the protection domain, for which keys hold.
  std::array<uint8_t, 16> gid;
  uint32_t maxMessage;
  uint16_t lid;
  uint8_t mtu;  ///< An `ibv_mtu`.
  uint8_t isEthernet;
  uint8_t needsRouteHeader;
  uint8_t hasAtomics;
  uint8_t maxReadsAsked;  ///< Reads and atomics that may be in flight from one of its queue pairs, and to one.
  uint8_t maxReadsServed;
  uint32_t index;  ///< Among the host's NICs.
};

}  // namespace weft::detail::ib
