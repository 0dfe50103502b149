#pragma once

#include <functional>
#include <weft/bootstrap.hpp>

#include "net/address.hpp"

namespace weft::detail {

/// Where the ranks of a job find each other, and the key that they prove.
struct Meeting {
  Key key;
  /// The ways to one rendezvous.
  std::vector<Address> addresses;
  /// Rank 0 opens the rendezvous. Otherwise the maker of the id already has.
  bool openedByRankZero = true;
  /// The user's choice for links to other hosts; may be empty.
  std::string interface;
  /// Asked while this rank waits for the others. A fault calls the meeting off for all, or for none if it is
  /// complete by then. May be empty.
  std::function<std::optional<Fault>()> findFault = {};

  static Meeting atAddress(std::string_view address);
  static Meeting underId(const UniqueId& id);
};

/// Opens a rendezvous in this process.
WEFT_API UniqueId openMeeting();
/// The same, unless `WEFT_COMM_ID` names one.
UniqueId createMeetingId();
/// An id under which ranks meet on this host, whatever the settings say. Its secrecy is that of `seed`.
UniqueId hostMeetingId(std::string_view seed);

}  // namespace weft::detail
