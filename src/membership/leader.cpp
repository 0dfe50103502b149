#include "membership/leader.hpp"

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
      // What may have been decided stands.
      const auto ballot = reader.get<Ballot>();
      if (Words accepted = readWords(reader); ballot > adoptedFrom_) {
        proposal_ = std::move(accepted);
        adoptedFrom_ = ballot;
      }
      if (!reader.rest().empty()) {
        const ByteView word = reader.getBytes();
        standing.word.emplace(word.begin(), word.end());
      }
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
      standing.answer = Answer::Abstains;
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
  if (!standing.isOpen() || standing.answer == Answer::Abstains) return false;
  if (hasProposed_) return standing.answer == Answer::None;
  if (standing.word) return false;
  return rank == ballot_.leader || !setting_.isLate(rank) ||
         (standing.answer == Answer::None && !firstAnswers_.passed());
}

bool Leader::hasExited(int rank, const Standing& standing) const {
  return standing.line->fate() == Line::Fate::Exited ||
         (!standing.isOpen() && setting_.exits.proofOf(rank) == ExitWatch::Proof::Exited);
}

void Leader::advance() {
  if (setting_.own.isOver() || highest_ > ballot_) return;
  const auto isLost = [&](const auto& each) { return !each.second.isOpen() || each.second.answer == Answer::Abstains; };
  const bool isHopeless = setting_.motion.needsAll && std::ranges::any_of(standings_, isLost);
  if (!isHopeless && std::ranges::any_of(standings_, [&](auto& each) { return isPending(each.first, each.second); })) {
    return;
  }
  if (const std::optional<Fault> lack = setting_.motion.needsAll ? findAbsence() : checkMajority()) {
    if (setting_.motion.needsAll || !awaitsProofOfExits()) lose(*lack);
    return;
  }
  if (!hasProposed_) return propose();
  const auto knows = [this](const auto& each) {
    return each.second.answer == Answer::Yes || hasExited(each.first, each.second);
  };
  decide({proposal_, std::ranges::all_of(standings_, knows)});
}

std::optional<Fault> Leader::findAbsence() const {
  std::optional<Fault> absence;
  for (const auto& [rank, standing] : standings_) {
    if (!standing.isOpen() || standing.answer == Answer::Abstains) {
      const bool isSilent = standing.line->fate() == Line::Fate::Silent;
      const char* how = isSilent ? "is silent, so it is frozen or cut off" : "has left or died";
      absence = {ErrorCode::RemoteError, text("rank {} {}", rank, how), rank};
    } else if (!standing.isInFavour() && !absence) {
      absence = {ErrorCode::Timeout, text("rank {} is late: it has not made the same call in time", rank), rank};
    }
  }
  return absence;
}

std::optional<Fault> Leader::checkMajority() const {
  std::vector<int> inFavour;
  std::vector<int> living;
  bool areAllInReach = true;
  for (const auto& [rank, standing] : standings_) {
    if (standing.isInFavour()) inFavour.push_back(rank);
    if (hasExited(rank, standing)) continue;
    living.push_back(rank);
    areAllInReach = areAllInReach && standing.isInReach();
  }
  // A rank that is out of reach may have gone on with the help of those that have exited since.
  const std::vector<int>& counted = areAllInReach ? living : setting_.motion.voters;
  if (!isMajority(inFavour, counted)) {
    return Fault{ErrorCode::RemoteError,
                 text("its side has only {} of the {} ranks{}, which is no majority", inFavour.size(), counted.size(),
                      areAllInReach ? " that are alive" : " while some are out of reach")};
  }
  if (isMajority(inFavour, setting_.motion.voters) || setting_.exits.areTrusted()) return std::nullopt;
  return Fault{ErrorCode::RemoteError,
               text("rank {} has stood still for so long that the others may have gone on without it", ballot_.leader)};
}

/// A dying process closes its sockets one by one, so the proof of its exit may follow the first refusal.
bool Leader::awaitsProofOfExits() {
  bool mayCome = false;
  for (const auto& [rank, standing] : standings_) {
    if (standing.isInReach() || hasExited(rank, standing)) continue;
    mayCome = standing.line->fate() == Line::Fate::Refused && setting_.exits.proofOf(rank) == ExitWatch::Proof::MayCome;
    if (!mayCome) return false;
  }
  if (mayCome && !proofs_) proofs_.emplace(setting_.patience(ballot_.leader));
  return mayCome && !proofs_->passed();
}

/// Ranks whose callers have not come accept it too, so that they can help no other proposal to a majority.
void Leader::propose() {
  const bool isFresh = proposal_.empty();
  for (auto& [rank, standing] : standings_) {
    if (isFresh && standing.isInFavour()) proposal_[rank] = *standing.word;
    if (standing.answer != Answer::Abstains) standing.answer = standing.hasAgreed() ? Answer::None : Answer::Missed;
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
