#pragma once

// Ranks tell a rendezvous where they listen, and it tells each of them about all the others. Their links to it then
// close, so no rank keeps a socket for every other.

#include "net/link.hpp"

namespace weft::detail {

inline constexpr int kMaxBootstrapRanks = 1 << 20;

/// Where one rank listens.
struct Contact {
  uint64_t host;
  Token localName;
  /// Empty unless the job spans hosts.
  Address outward;

  void write(Writer& writer) const { outward.write(writer.put(host).put(localName)); }
  static Contact read(Reader& reader) { return {reader.get<uint64_t>(), reader.get<Token>(), Address::read(reader)}; }
};

enum class RendezvousFrame : uint16_t {
  Join,        ///< From a rank: its number, the count, the nanoseconds that it will wait, and its `Contact`.
  SpansHosts,  ///< To all ranks, which then listen for other hosts...
  Outward,     ///< ...and answer with that address.
  Roster,      ///< To all ranks: every `Contact`.
  Failure,     ///< To all ranks, or from one that need not have joined: a `Fault`.
};

LinkOptions rendezvousOptions(const Key& key);

/// Opens a rendezvous, which closes itself once one job has met or failed to. Returns the addresses with their ports.
std::vector<Address> openRendezvous(const std::vector<Address>& addresses, const Key& key);

}  // namespace weft::detail
