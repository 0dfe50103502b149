#include "bootstrap/join.hpp"

#include "base/log.hpp"
#include "base/settings.hpp"
#include "net/blocking_link.hpp"
#include "net/socket.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

/// The rendezvous knows who is missing, so a rank waits this long beyond its deadline for that report.
constexpr Duration kFailureReportWait = 2s;
/// How long a rank waits for the rendezvous to accept a cancellation. The rendezvous itself may be frozen.
constexpr Duration kCancelWait = 200ms;
/// Between two tries to reach a rendezvous that rank 0 has yet to open.
constexpr Duration kLongestPause = 200ms;
/// A rendezvous that is closing also hangs up on a proof, so only a refusal that lasts shows that the keys differ.
constexpr Duration kLastingRefusal = 1s;

/// Why an attempt to join failed.
struct JoinProblem {
  std::string text;
  bool isRejected = false;
};

Address shownAddress(const RendezvousInfo& rendezvousInfo, const Address& dialled) {
  return dialled.family() == AF_UNIX && !rendezvousInfo.named.empty() ? rendezvousInfo.named : dialled;
}

Address outwardFor(const RendezvousInfo& rendezvousInfo, const Address& rendezvous) {
  const bool chosen = !rendezvousInfo.interface.empty() || !settings::kSocketInterface.string().empty();
  return chosen || rendezvous.family() == AF_UNIX ? outwardAddress(rendezvousInfo.interface)
                                                  : addressToward(rendezvous);
}

void sendFailure(BlockingLink& link, const Fault& fault) {
  link.send(RendezvousFrame::Failure, Writer().putFault(fault).take());
}

/// Returns the contacts if the cancellation came too late. The others then count on this rank, and would blame it for
/// leaving.
std::optional<Frame> cancel(BlockingLink& link, const Fault& fault) {
  sendFailure(link, fault);
  const Deadline deadline(kCancelWait);
  std::optional<Frame> frame = link.receive(deadline);
  while (frame && frame->as<RendezvousFrame>() != RendezvousFrame::AllContacts) frame = link.receive(deadline);
  return frame;
}

std::optional<Frame> receiveUnlessCancelled(BlockingLink& link, const RendezvousInfo& rendezvousInfo, int rank,
                                            const Deadline& deadline) {
  if (!rendezvousInfo.findFault && !InterruptCheck::isActive()) return link.receive(deadline);
  while (true) {
    if (const std::optional<Fault> fault = rendezvousInfo.findFault ? rendezvousInfo.findFault() : std::nullopt) {
      if (std::optional<Frame> allContacts = cancel(link, *fault)) return allContacts;
      fault->raise();
    }
    // An interrupted rank is the one to blame, so it leaves even if the contacts come.
    if (const std::optional<Fault> interrupted = interruption(rank)) {
      cancel(link, *interrupted);
      interrupted->raise();
    }
    const bool isLast = link.end() || deadline.passed();
    if (std::optional<Frame> frame = link.receive(Deadline(20ms)); frame || isLast) return frame;
  }
}

void askForJobKey(BlockingLink& link, const RendezvousInfo& rendezvousInfo) {
  link.send(RendezvousFrame::AskForKey, Writer().put(rendezvousInfo.admission->job).take());
}

void sendJoin(BlockingLink& link, const JoiningRank& joiner, const Contact& contact, const Deadline& deadline) {
  Writer request;
  request.put<int32_t>(joiner.rank).put<int32_t>(joiner.count).put<int64_t>(deadline.left().count());
  contact.write(request);
  link.send(RendezvousFrame::Join, request.take());
}

/// Returns nothing, and sets `problem`, if the rendezvous was not there.
std::optional<std::vector<Contact>> attempt(const RendezvousInfo& rendezvousInfo, const Address& address,
                                            const JoiningRank& joiner, const LinkOptions& options,
                                            const Deadline& deadline, JoinProblem& problem) {
  BlockingLink link(address, options);
  bool hasJobKey = !rendezvousInfo.admission;
  if (hasJobKey) {
    sendJoin(link, joiner, joiner.listen(rendezvousInfo.key), deadline);
  } else {
    askForJobKey(link, rendezvousInfo);
  }

  const Deadline extended(deadline.left() + kFailureReportWait);
  while (const std::optional<Frame> frame = receiveUnlessCancelled(link, rendezvousInfo, joiner.rank, extended)) {
    Reader reader(frame->payload, "rendezvous's answer");
    if (frame->as<RendezvousFrame>() == RendezvousFrame::Failure) reader.getFault().raise();
    if (!std::exchange(hasJobKey, true)) {
      reader.require(frame->as<RendezvousFrame>() == RendezvousFrame::JobKey);
      const auto nonce = reader.get<Token>();
      sendJoin(link, joiner, joiner.listen(maskJobKey(reader.get<Key>(), rendezvousInfo.key, nonce)), deadline);
      continue;
    }
    if (frame->as<RendezvousFrame>() == RendezvousFrame::AllContacts) {
      std::vector<Contact> contacts(joiner.count);
      for (Contact& contact : contacts) contact = Contact::read(reader);
      return contacts;
    }
    reader.require(frame->as<RendezvousFrame>() == RendezvousFrame::SpansHosts);
    Writer answer;
    joiner.listenOutward(outwardFor(rendezvousInfo, shownAddress(rendezvousInfo, address))).write(answer);
    link.send(RendezvousFrame::Outward, answer.take());
  }
  const std::optional<LinkEnd> end = link.end();
  const char* host = rendezvousInfo.openedByRankZero ? "rank 0" : "the process that made the id";
  problem = {
      text("{} at {} {}", host, shownAddress(rendezvousInfo, address).toString(), end ? end->reason : "did not answer"),
      end && end->kind == LinkEnd::Kind::Rejected};
  if (end && end->wasOpen && end->kind == LinkEnd::Kind::Lost) throwError(ErrorCode::RemoteError, "{}", problem.text);
  if (problem.isRejected && rendezvousInfo.admission) problem.text += ". " + rendezvousInfo.admission->advice;
  return std::nullopt;
}

/// One attempt at each address.
std::optional<std::vector<Contact>> attemptAll(const RendezvousInfo& rendezvousInfo, const JoiningRank& joiner,
                                               const Deadline& deadline, JoinProblem& problem) {
  const LinkOptions options = rendezvousOptions(rendezvousInfo.key, rendezvousInfo.admission);
  for (const Address& address : rendezvousInfo.addresses) {
    JoinProblem latest;
    if (auto contacts = attempt(rendezvousInfo, address, joiner, options, deadline, latest)) return contacts;
    if (problem.text.empty() || (latest.isRejected && !problem.isRejected)) problem = latest;
  }
  return std::nullopt;
}

/// Dials until rank 0 listens. Returns nothing once `isNeedless` says so.
std::optional<std::vector<Contact>> redial(const RendezvousInfo& rendezvousInfo, const JoiningRank& joiner,
                                           const Deadline& deadline, const std::function<bool()>& isNeedless) {
  std::optional<Deadline> refusal;
  Deadline warning(deadline.limit() < kForever ? kForever : timeUntilWarning());
  for (Duration pause = 1ms; !isNeedless(); pause = std::min<Duration>(pause * 2, kLongestPause)) {
    const bool refusalHasLasted = refusal && refusal->passed();
    JoinProblem problem;
    if (auto contacts = attemptAll(rendezvousInfo, joiner, deadline, problem)) return contacts;
    if (!problem.isRejected) {
      refusal.reset();
    } else if (refusalHasLasted) {
      throwInvalid("rank {} could not join: {}", joiner.rank, problem.text);
    } else if (!refusal) {
      refusal.emplace(kLastingRefusal);
    }
    if (deadline.passed()) {
      throwError(ErrorCode::Timeout, "rank {} could not join within {} s: {}", joiner.rank, toSeconds(deadline.limit()),
                 problem.text);
    }
    if (warning.passed()) {
      log(LogLevel::Warning, text("rank 0 is late: rank {} has tried to join for {} s, and goes on trying ({})",
                                  joiner.rank, toSeconds(warning.limit()), problem.text));
      warning = Deadline(kForever);
    }
    std::this_thread::sleep_for(std::min(pause, deadline.left()));
    InterruptCheck::throwIfInterrupted();
  }
  return std::nullopt;
}

void listenForRanks(const Key& jobKey, const RendezvousInfo& rendezvousInfo) {
  const Address& first = rendezvousInfo.addresses.front();
  try {
    extendRendezvous(jobKey, rendezvousInfo.listensAt.empty() ? std::vector{first} : rendezvousInfo.listensAt,
                     rendezvousInfo.key, *rendezvousInfo.admission);
  } catch (const SysError& error) {
    if (rendezvousInfo.named.empty() || error.getErrorCode() != EADDRINUSE) throw;
    throw SysError("could not listen at " + rendezvousInfo.named.toString(), EADDRINUSE);
  }
}

std::vector<Contact> joinRankZero(const RendezvousInfo& rendezvousInfo, const JoiningRank& joiner,
                                  const Deadline& deadline) {
  const auto never = [] { return false; };
  if (joiner.rank != 0) return *redial(rendezvousInfo, joiner, deadline, never);
  const auto jobKey = makeRandom<Key>();
  openRendezvous({}, jobKey);
  try {
    listenForRanks(jobKey, rendezvousInfo);
    return *redial(rendezvousInfo, joiner, deadline, never);
  } catch (const SysError& error) {
    closeRendezvousIfEmpty(jobKey);
    if (error.getErrorCode() != EADDRINUSE) throw;
    // If a second rank 0 of this job holds the address, joining it reports the clash to every rank.
    LinkOptions options = rendezvousOptions(rendezvousInfo.key, rendezvousInfo.admission);
    options.silenceLimit = kFailureReportWait;
    JoinProblem ignored;
    attempt(rendezvousInfo, rendezvousInfo.addresses.front(), joiner, options, deadline, ignored);
    throw;
  } catch (...) {
    closeRendezvousIfEmpty(jobKey);
    throw;
  }
}

RendezvousInfo rendezvousAtCommId(const RendezvousInfo& rendezvousInfo, int rank) {
  RendezvousInfo there = rendezvousInfo.atCommId();
  there.findFault = rendezvousInfo.findFault;
  if (rendezvousInfo.isOwnId && rank != 0) there.admission->job = {};
  return there;
}

/// Caps a wait for a rendezvous that may never open, even where late ranks have no time limit.
Deadline boundedByDefault(const Deadline& deadline) {
  return Deadline(std::min(deadline.left(), settings::kTimeout.seconds()));
}

/// Ranks that share the id do not need the address, which may be another host's, or be in use by another group or by a
/// start that has just been aborted.
void listenUnlessIdIsShared(const Key& jobKey, const RendezvousInfo& there, const Deadline& deadline) {
  Deadline warning(settings::kHeartbeatTimeout.seconds() / 3);
  while (stateOfRendezvous(jobKey) == RendezvousState::Empty) {
    try {
      return listenForRanks(jobKey, there);
    } catch (const SysError& error) {
      const std::string problem = text("rank 0 {}, and no rank has come with its id; correct or unset {}",
                                       messageOf(error), settings::kCommId.variable());
      if (deadline.passed()) throwError(ErrorCode::SystemError, "{}", problem);
      if (warning.passed()) {
        log(LogLevel::Warning, problem);
        warning = Deadline(kForever);
      }
    }
    std::this_thread::sleep_for(10ms);
    InterruptCheck::throwIfInterrupted();
  }
}

/// The creator of an id cannot tell whether the other ranks have it too, or have made their own. So rank 0 admits both
/// kinds, and another rank dials rank 0 until somebody comes with its id. Returns nothing if the id is to be used.
std::optional<std::vector<Contact>> joinAsIdCreator(const RendezvousInfo& rendezvousInfo, const JoiningRank& joiner,
                                                    const Deadline& deadline) {
  const RendezvousInfo there = rendezvousAtCommId(rendezvousInfo, joiner.rank);
  try {
    if (joiner.rank == 0) {
      listenUnlessIdIsShared(rendezvousInfo.key, there, boundedByDefault(deadline));
      return std::nullopt;
    }
    const auto isIdShared = [&] { return stateOfRendezvous(rendezvousInfo.key) != RendezvousState::Empty; };
    std::optional<std::vector<Contact>> contacts = redial(there, joiner, deadline, isIdShared);
    if (contacts) closeRendezvousIfEmpty(rendezvousInfo.key);
    return contacts;
  } catch (const Error&) {
    closeRendezvousIfEmpty(rendezvousInfo.key);
    throw;
  }
}

/// Opens the rendezvous in rank 0's place, just long enough for the ranks that keep dialling it to get the fault. False
/// if the address is taken, or is another host's.
bool refuseInPlaceOfRankZero(const RendezvousInfo& rendezvousInfo, const Fault& fault) {
  const auto jobKey = makeRandom<Key>();
  openRendezvous({}, jobKey);
  try {
    listenForRanks(jobKey, rendezvousInfo);
  } catch (const SysError&) {
    closeRendezvousIfEmpty(jobKey);
    return false;
  }
  std::this_thread::sleep_for(3 * kLongestPause);
  failRendezvous(jobKey, fault);
  return true;
}

}  // namespace

std::shared_ptr<void> announceArrival(const UniqueId& id, int rank) noexcept {
  try {
    const RendezvousInfo rendezvousInfo = RendezvousInfo::underId(id);
    if (rendezvousInfo.openedByRankZero) return nullptr;
    const auto link = std::make_shared<BlockingLink>(rendezvousInfo.addresses.front(),
                                                     rendezvousOptions(rendezvousInfo.key, rendezvousInfo.admission));
    if (rendezvousInfo.admission) askForJobKey(*link, rendezvousInfo);
    link->send(RendezvousFrame::Coming, Writer().put<int32_t>(rank).take());
    return link;
  } catch (const std::exception&) {
    return nullptr;  // `join` gets the same error, at a point where the other ranks hear of it.
  }
}

void cancelRendezvous(const UniqueId& id, const Fault& fault) {
  const RendezvousInfo rendezvousInfo = RendezvousInfo::underId(id);
  if (rendezvousInfo.openedByRankZero && refuseInPlaceOfRankZero(rendezvousInfo, fault)) return;
  const Deadline deadline(kCancelWait);
  for (const Address& address : rendezvousInfo.addresses) {
    BlockingLink link(address, rendezvousOptions(rendezvousInfo.key, rendezvousInfo.admission));
    if (rendezvousInfo.admission) askForJobKey(link, rendezvousInfo);
    sendFailure(link, fault);
    while (link.receive(deadline)) {
    }
  }
}

std::vector<Contact> join(const RendezvousInfo& rendezvousInfo, const JoiningRank& joiner, const Deadline& deadline) {
  const std::shared_ptr<EventLoop> loop = EventLoop::shared();  // One thread for all attempts.
  if (rendezvousInfo.openedByRankZero) return joinRankZero(rendezvousInfo, joiner, deadline);
  if (rendezvousInfo.isOwnId && joiner.count > 1) {
    if (auto contacts = joinAsIdCreator(rendezvousInfo, joiner, deadline)) return std::move(*contacts);
  }
  JoinProblem problem;
  if (auto contacts = attemptAll(rendezvousInfo, joiner, deadline, problem)) return std::move(*contacts);
  if (rendezvousInfo.atCommId) {  // The id's creator has ended, and may have been rank 0.
    return joinRankZero(rendezvousAtCommId(rendezvousInfo, joiner.rank), joiner, boundedByDefault(deadline));
  }
  if (problem.isRejected && rendezvousInfo.admission)
    throwInvalid("rank {} could not join: {}", joiner.rank, problem.text);
  throwError(ErrorCode::RemoteError, "rank {} could not join: {}. An id serves one job, while its maker lives",
             joiner.rank, problem.text);
}

}  // namespace weft::detail
