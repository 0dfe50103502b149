#pragma once

#include "bootstrap/meeting.hpp"
#include "bootstrap/rendezvous.hpp"

namespace weft::detail {

struct Applicant {
  int rank;
  int count;
  /// Starts to listen on this host for links that prove the job's key. A later call replaces an earlier one.
  std::function<Contact(const Key&)> listen;
  /// Starts to listen at an address with port 0, and returns it with its port.
  std::function<Address(const Address&)> listenOutward;
};

/// A rank's side of the rendezvous. Returns the contacts of all ranks.
std::vector<Contact> join(const Meeting& meeting, const Applicant& applicant, const Deadline& deadline);
/// Tells those that wait there, or come soon, why the meeting will not be complete. Gives up quickly, and in silence.
void callOffMeeting(const Meeting& meeting, const Fault& fault);

}  // namespace weft::detail
