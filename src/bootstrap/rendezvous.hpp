#pragma once

// Ranks tell a rendezvous where they listen, and it tells each of them about all the others. Their links to it then
// close, so no rank keeps a socket for every other.

#include <string>

#include "base/key.hpp"
#include "base/rank_names.hpp"
#include "net/heartbeat_link.hpp"

namespace weft::detail {

/// The rules for an address at which ranks authenticate with another key than their job's, such as the user's secret.
/// The rendezvous then gives them the job's key.
struct Admission {
  /// Tells apart the jobs that use the address in turn. A rank of another one is sent away, and dials again.
  Token job{};
  /// Also admits ranks that have made their own id, and so give all zeros as their job.
  bool takesOwnIds = false;
  /// The key is no secret, so the kernel must say that a peer is the user's own process.
  bool needsOwnUser = false;
  /// Without `WEFT_SECRET`, a client with another key is most likely a rank whose host has its own key file.
  bool isSecretGiven = false;
  /// What to tell the user if keys differ.
  std::string advice = {};
};

inline constexpr int kMaxBootstrapRanks = 1 << 20;

/// Where one rank listens.
struct Contact {
  uint64_t host;
  Token localName;
  /// Empty unless the job spans hosts.
  Address outward;
  ProcessIdentity identity{};

  void write(Writer& writer) const {
    outward.write(writer.put(host).put(localName));
    identity.write(writer);
  }
  static Contact read(Reader& reader) {
    return {reader.get<uint64_t>(), reader.get<Token>(), Address::read(reader), ProcessIdentity::read(reader)};
  }
};

enum class RendezvousFrame : uint16_t {
  Join,         ///< From a rank: its number, the count, the nanoseconds that it will wait, and its `Contact`.
  SpansHosts,   ///< To all ranks, which then listen for other hosts...
  Outward,      ///< ...and answer with that address.
  AllContacts,  ///< To all ranks: every `Contact`.
  Failure,      ///< To all ranks, or from one that need not have joined: a `Fault`.
  AskForKey,    ///< From a rank, first of all, where there is an `Admission`: its job.
  JobKey,       ///< The answer: a nonce, and the job's key as `maskJobKey` gives it.
  Coming,       ///< From a rank that will join on another link: its number. Its death cancels the rendezvous.
};

LinkOptions rendezvousOptions(const Key& key, const std::optional<Admission>& admission = {});
/// Hides a job's key from those who lack `linkKey`. Applied again, it gives the key back.
Key maskJobKey(Key jobKey, const Key& linkKey, const Token& nonce);

/// Opens a rendezvous, which closes itself once one job has met or failed to. Returns the addresses with their ports.
std::vector<Address> openRendezvous(const std::vector<Address>& addresses, const Key& key);

// These find a rendezvous of this process by the key that it was opened with, and do nothing if it is closed.

enum class RendezvousState { Closed, Empty, HasRanks };
RendezvousState stateOfRendezvous(const Key& jobKey);
/// Makes it listen at more addresses, and returns them with their ports.
std::vector<Address> extendRendezvous(const Key& jobKey, const std::vector<Address>& addresses, const Key& linkKey,
                                      const Admission& admission);
void failRendezvous(const Key& jobKey, const Fault& fault);
void closeRendezvousIfEmpty(const Key& jobKey);

}  // namespace weft::detail
