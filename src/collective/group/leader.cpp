#include "collective/group/leader.hpp"

namespace weft::detail {

Leader::Leader(const Setting& setting, Ballot ballot) : setting_(setting), ballot_(ballot), highest_(ballot) {
  for (const int rank : setting.motion.voters) {
    Standing& standing = standings_[rank];
    standing.line.emplace(setting.loop, setting.seats[ballot.leader], setting.seats[rank], setting.motion.id,
                          setting.patience(rank), [this, &standing](const Frame& frame) { hear(standing, frame); });
  }
  sendToAll(MotionFrame::Invite, Writer().put(ballot_).take());
}

void Leader::sendToAll(MotionFrame type, Bytes payload) {
  const auto shared = std::make_shared<const Bytes>(std::move(payload));
  for (auto& [rank, standing] : standings_) standing.line->send(type, shared);
}

void Leader::hear(Standing& standing, const Frame& frame) {
  Reader reader(frame.payload, "voter's message");
  switch (frame.as<MotionFrame>()) {
    case MotionFrame::Ready: {
      if (hasProposed_) return;
      const ByteView word = reader.getBytes();
      // What may have been decided stands.
      if (const auto ballot = reader.get<Ballot>(); ballot > adoptedFrom_) {
        proposal_ = readWords(reader);
        adoptedFrom_ = ballot;
      }
      standing.word.assign(word.begin(), word.end());
      standing.answer = Answer::Yes;
      return;
    }
    case MotionFrame::Accepted:
      standing.answer = Answer::Yes;
      return;
    case MotionFrame::Outbid:
      highest_ = std::max(highest_, reader.get<Ballot>());
      return;
    case MotionFrame::Abstains:
      standing.answer = Answer::No;
      return;
    case MotionFrame::MovedOn:
      return lose({ErrorCode::RemoteError, "the other ranks have gone on without it"});
    case MotionFrame::Decided:
      return decide(readDecision(reader));
    default:
      reader.require(false);
  }
}

bool Leader::isPending(int rank, const Standing& standing) const {
  return standing.answer == Answer::None && standing.line->fate() == Line::Fate::Open &&
         (hasProposed_ || rank == ballot_.leader || !setting_.isLate(rank));
}

void Leader::advance() {
  if (setting_.own.isOver() || highest_ > ballot_) return;
  const auto isLost = [&](const auto& each) {
    return each.second.line->fate() != Line::Fate::Open || each.second.answer == Answer::No;
  };
  const bool isHopeless = setting_.motion.needsAll && std::ranges::any_of(standings_, isLost);
  if (!isHopeless && std::ranges::any_of(standings_, [&](auto& each) { return isPending(each.first, each.second); })) {
    return;
  }
  if (const std::optional<Fault> lack = checkQuorum()) return lose(*lack);
  if (!hasProposed_) return propose();
  const auto knows = [](const auto& each) {
    return each.second.answer == Answer::Yes || each.second.line->fate() == Line::Fate::Exited;
  };
  decide({proposal_, std::ranges::all_of(standings_, knows)});
}

std::optional<Fault> Leader::checkQuorum() const {
  const bool trustsExits = setting_.trustsExits();
  std::vector<int> inFavour;
  std::vector<int> counted;
  std::optional<Fault> absence;
  for (const auto& [rank, standing] : standings_) {
    const Line::Fate fate = standing.line->fate();
    if (fate != Line::Fate::Exited || !trustsExits) counted.push_back(rank);
    if (fate == Line::Fate::Open && standing.answer == Answer::Yes) {
      inFavour.push_back(rank);
    } else if (fate != Line::Fate::Open || standing.answer == Answer::No) {
      const char* how = fate == Line::Fate::Silent ? "is silent, so it is frozen or cut off" : "has left or died";
      absence = {ErrorCode::RemoteError, text("rank {} {}", rank, how), rank};
    } else if (!absence) {
      absence = {ErrorCode::Timeout, text("rank {} is late: it has not made the same call in time", rank), rank};
    }
  }
  if (setting_.motion.needsAll) return absence;
  if (isMajority(inFavour, counted)) return std::nullopt;
  return Fault{ErrorCode::RemoteError,
               trustsExits ? text("its side has only {} of the {} ranks that may be alive, which is no majority",
                                  inFavour.size(), counted.size())
                           : text("rank {} has stood still for so long that the others may have gone on without it",
                                  ballot_.leader)};
}

void Leader::propose() {
  const bool isFresh = proposal_.empty();
  for (auto& [rank, standing] : standings_) {
    const bool isReady = standing.answer == Answer::Yes && standing.line->fate() == Line::Fate::Open;
    if (isReady && isFresh) proposal_[rank] = standing.word;
    standing.answer = isReady ? Answer::None : Answer::No;
  }
  Writer writer;
  writeWords(writer.put(ballot_), proposal_);
  const auto payload = std::make_shared<const Bytes>(writer.take());
  for (auto& [rank, standing] : standings_) {
    if (standing.answer == Answer::None) standing.line->send(MotionFrame::Propose, payload);
  }
  hasProposed_ = true;
}

void Leader::decide(Decision decision) {
  if (setting_.own.isOver()) return;
  sendToAll(MotionFrame::Decided, serializeDecision(decision));
  setting_.own.learn(std::move(decision));
}

void Leader::lose(const Fault& reason) {
  if (setting_.own.isOver()) return;
  sendToAll(MotionFrame::NoQuorum, Writer().put(ballot_).putFault(reason).take());
  setting_.own.withdraw(reason);
}

std::vector<int> Leader::silentRanks() const {
  std::vector<int> ranks;
  for (const auto& [rank, standing] : standings_) {
    if (standing.line->fate() == Line::Fate::Silent) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace weft::detail
