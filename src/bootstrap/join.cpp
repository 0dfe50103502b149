#include "bootstrap/join.hpp"

#include "base/settings.hpp"
#include "net/blocking_link.hpp"
#include "net/socket.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

/// The rendezvous knows who is missing, so its word is worth waiting for beyond the deadline.
constexpr Duration kVerdictWait = 2s;
/// For the rendezvous to take the news of a fault. It may be the one that is frozen.
constexpr Duration kCallOffWait = 200ms;

Address outwardFor(const Meeting& meeting, const Address& rendezvous) {
  const bool chosen = !meeting.interface.empty() || !settings::kSocketInterface.string().empty();
  return chosen || rendezvous.family() == AF_UNIX ? outwardAddress(meeting.interface) : addressToward(rendezvous);
}

void sendFailure(BlockingLink& link, const Fault& fault) {
  link.send(RendezvousFrame::Failure, Writer().putFault(fault).take());
}

/// Returns the roster if the news came too late. The others then count on this rank, and would blame it for leaving.
std::optional<Frame> callOff(BlockingLink& link, const Fault& fault) {
  sendFailure(link, fault);
  const Deadline deadline(kCallOffWait);
  std::optional<Frame> frame = link.receive(deadline);
  while (frame && frame->as<RendezvousFrame>() != RendezvousFrame::Roster) frame = link.receive(deadline);
  return frame;
}

std::optional<Frame> receiveUnlessCalledOff(BlockingLink& link, const Meeting& meeting, int rank,
                                            const Deadline& deadline) {
  if (!meeting.findFault && !Vigil::isKept()) return link.receive(deadline);
  while (true) {
    if (const std::optional<Fault> fault = meeting.findFault ? meeting.findFault() : std::nullopt) {
      if (std::optional<Frame> roster = callOff(link, *fault)) return roster;
      fault->raise();
    }
    // An interrupted rank is the one to blame, so it may leave at once.
    if (const std::optional<Fault> interruption = Vigil::interruption(rank)) {
      sendFailure(link, *interruption);
      interruption->raise();
    }
    const bool isLast = link.end() || deadline.passed();
    if (std::optional<Frame> frame = link.receive(Deadline(20ms)); frame || isLast) return frame;
  }
}

/// Returns nothing, and sets `problem`, if the rendezvous was not there.
std::optional<std::vector<Contact>> attempt(const Meeting& meeting, const Address& address, const Applicant& applicant,
                                            const LinkOptions& options, const Deadline& deadline,
                                            std::string& problem) {
  BlockingLink link(address, options);
  Writer request;
  request.put<int32_t>(applicant.rank).put<int32_t>(applicant.count).put<int64_t>(deadline.left().count());
  applicant.contact.write(request);
  link.send(RendezvousFrame::Join, request.take());

  const Deadline extended(deadline.left() + kVerdictWait);
  while (const std::optional<Frame> frame = receiveUnlessCalledOff(link, meeting, applicant.rank, extended)) {
    Reader reader(frame->payload, "rendezvous's answer");
    if (frame->as<RendezvousFrame>() == RendezvousFrame::Failure) reader.getFault().raise();
    if (frame->as<RendezvousFrame>() == RendezvousFrame::Roster) {
      std::vector<Contact> contacts(applicant.count);
      for (Contact& contact : contacts) contact = Contact::read(reader);
      return contacts;
    }
    reader.require(frame->as<RendezvousFrame>() == RendezvousFrame::SpansHosts);
    Writer answer;
    applicant.listenOutward(outwardFor(meeting, address)).write(answer);
    link.send(RendezvousFrame::Outward, answer.take());
  }
  const std::optional<LinkEnd> end = link.end();
  const char* host = meeting.openedByRankZero ? "rank 0" : "the process that made the id";
  problem = text("{} at {} {}", host, address.toString(), end ? end->reason : "did not answer");
  if (end && end->wasOpen && end->kind == LinkEnd::Kind::Lost) throwError(ErrorCode::RemoteError, "{}", problem);
  return std::nullopt;
}

}  // namespace

void callOffMeeting(const Meeting& meeting, const Fault& fault) {
  const Deadline deadline(kCallOffWait);
  for (const Address& address : meeting.addresses) {
    BlockingLink link(address, rendezvousOptions(meeting.key));
    sendFailure(link, fault);
    link.receive(deadline);
  }
}

std::vector<Contact> join(const Meeting& meeting, const Applicant& applicant, const Deadline& deadline) {
  LinkOptions options = rendezvousOptions(meeting.key);
  std::string problem;
  if (meeting.openedByRankZero && applicant.rank == 0) {
    const Address& own = meeting.addresses.front();
    try {
      openRendezvous({own}, meeting.key);
    } catch (const SysError& error) {
      if (error.getErrorCode() != EADDRINUSE) throw;
      // If a second rank 0 of this job holds the address, joining it reports the clash to every rank.
      options.silenceLimit = kVerdictWait;
      attempt(meeting, own, applicant, options, deadline, problem);
      throw;
    }
  }

  for (Duration pause = 1ms;; pause = std::min<Duration>(pause * 2, 200ms)) {
    std::string firstProblem;
    for (const Address& address : meeting.addresses) {
      if (auto contacts = attempt(meeting, address, applicant, options, deadline, problem)) return std::move(*contacts);
      if (firstProblem.empty()) firstProblem = problem;
    }
    if (!meeting.openedByRankZero) {
      throwError(ErrorCode::RemoteError, "rank {} could not join: {}. An id serves one job, while its maker lives",
                 applicant.rank, firstProblem);
    }
    if (deadline.passed()) {
      throwError(ErrorCode::Timeout, "rank {} could not join within {} s: {}", applicant.rank,
                 toSeconds(deadline.limit()), firstProblem);
    }
    std::this_thread::sleep_for(std::min(pause, deadline.left()));
    Vigil::throwIfInterrupted();
  }
}

}  // namespace weft::detail
