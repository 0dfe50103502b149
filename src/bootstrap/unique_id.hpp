#pragma once

#include <functional>
#include <weft/bootstrap.hpp>

#include "bootstrap/rendezvous.hpp"
#include "net/address.hpp"

namespace weft::detail {

/// What a unique id or an address stands for: where a job's rendezvous is, and the key that its ranks prove.
struct RendezvousInfo {
  Key key;
  /// Alternative addresses of the one rendezvous.
  std::vector<Address> addresses;
  /// Rank 0 opens the rendezvous. Otherwise the creator of the id already has.
  bool openedByRankZero = true;
  /// The user's choice for links to other hosts; may be empty.
  std::string interface;
  /// Polled while this rank waits for the others. A fault cancels the rendezvous for all ranks, or for none if it is
  /// complete by then. May be empty.
  std::function<std::optional<Fault>()> findFault = {};
  /// Unset where `key` is the job's own, from a random id.
  std::optional<Admission> admission = {};
  /// Where rank 0 listens, if not at the first of `addresses` alone.
  std::vector<Address> listensAt = {};
  /// The user's address, where a Unix socket stands in for it.
  Address named = {};
  /// For an id under `WEFT_COMM_ID`: the rendezvous at that address, for ranks that do not share the id, or whose id's
  /// creator is gone.
  std::function<RendezvousInfo()> atCommId = {};
  bool isOwnId = false;

  static RendezvousInfo atAddress(std::string_view address);
  static RendezvousInfo underId(const UniqueId& id);
};

/// Opens a rendezvous in this process, and returns its id.
WEFT_API UniqueId createSharedId();
/// The same, but under `WEFT_COMM_ID` each rank may instead make an id of its own.
UniqueId createRendezvousId();
/// Opens one whose id holds no key, and so may pass through a store that others can read. It admits the user's own
/// processes on this host, and from other hosts those that have the `Secret`.
WEFT_API UniqueId createSharedPublicId();
/// Takes such an id from a store. Throws for any other kind, with which a stranger could pose as rank 0.
WEFT_API UniqueId readPublicId(std::string_view stored);
/// An id that joins only the user's own processes on this host, whatever the settings say.
UniqueId hostLocalId(std::string_view seed);

}  // namespace weft::detail
