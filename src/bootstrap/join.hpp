#pragma once

#include "bootstrap/rendezvous.hpp"
#include "bootstrap/unique_id.hpp"

namespace weft::detail {

struct JoiningRank {
  int rank;
  int count;
  /// Starts to listen on this host for links that prove the job's key. A later call replaces an earlier one.
  std::function<Contact(const Key&)> listen;
  /// Starts to listen at an address with port 0, and returns it with its port.
  std::function<Address(const Address&)> listenOutward;
};

/// A rank's side of the rendezvous. Returns the contacts of all ranks.
std::vector<Contact> join(const RendezvousInfo& rendezvousInfo, const JoiningRank& joiner, const Deadline& deadline);
/// While the result is held, this rank's death cancels the rendezvous. It is null if there is no rendezvous yet.
std::shared_ptr<void> announceArrival(const UniqueId& id, int rank) noexcept;
/// Cancels the id's rendezvous: ranks that wait there, or connect soon, get `fault`. It gives up quickly and silently.
WEFT_API void cancelRendezvous(const UniqueId& id, const Fault& fault);

}  // namespace weft::detail
