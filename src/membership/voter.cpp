#include "membership/voter.hpp"

namespace weft::detail {

Voter::~Voter() {
  // A goodbye would count as an exit. Without one they dial again, and get the epitaph.
  const bool abstains = epitaph() == MotionFrame::Abstains;
  for (const std::shared_ptr<Link>& link : visitors_) abstains ? link->drop() : link->leave();
}

void Voter::welcome(Link& link) {
  link.handOver(*this);
  link.allowPayloads(kMaxMotionBytes);
  visitors_.insert(link.shared_from_this());
  sendOutcome(link);
}

void Voter::speak(Bytes word) {
  word_ = std::move(word);
  sendReady();
}

void Voter::learn(Decision decision) {
  if (isOver()) return;
  // The news may be old: if those who decided it have exited, this rank may since have helped the rest to another.
  if (!accepted_.empty() && accepted_ != decision.words) {
    return withdraw({ErrorCode::RemoteError, "it was out of reach while the other ranks decided"});
  }
  decision_ = std::move(decision);
  word_.reset(), accepted_.clear();
  for (const std::shared_ptr<Link>& link : visitors_) sendOutcome(*link);
}

void Voter::withdraw(const Fault& reason) {
  if (isOver()) return;
  withdrawal_ = reason;
  for (const std::shared_ptr<Link>& link : visitors_) sendOutcome(*link);
}

std::optional<MotionFrame> Voter::epitaph() const {
  if (decision_) return decision_->isKnownToAll ? std::nullopt : std::optional(MotionFrame::MovedOn);
  return accepted_.empty() ? std::nullopt : std::optional(MotionFrame::Abstains);
}

void Voter::sendReady() {
  if (leader_ == nullptr || isOver()) return;
  Writer writer;
  writeWords(writer.put(acceptedIn_), accepted_);
  if (word_) writer.putBytes(*word_);
  leader_->send(MotionFrame::Ready, writer.take());
}

void Voter::sendOutcome(Link& link) const {
  if (decision_) link.send(MotionFrame::Decided, serializeDecision(*decision_));
  if (withdrawal_) link.send(MotionFrame::Abstains);
}

void Voter::onFrame(Link& link, Frame frame) {
  if (isOver()) return;
  Reader reader(frame.payload, "leader's message");
  const auto type = frame.as<MotionFrame>();
  if (type == MotionFrame::Decided) return learn(readDecision(reader));
  reader.require(type <= MotionFrame::NoQuorum);

  const auto ballot = reader.get<Ballot>();
  if (ballot < promised_) return link.send(MotionFrame::Outbid, Writer().put(promised_).take());
  promised_ = ballot;
  leader_ = &link;
  if (type == MotionFrame::Invite) return sendReady();
  if (type == MotionFrame::NoQuorum) return withdraw(reader.getFault());
  accepted_ = readWords(reader);
  acceptedIn_ = ballot;
  link.send(MotionFrame::Accepted);
}

void Voter::onEnd(Link& link, const LinkEnd& end) {
  if (&link == leader_) {
    leader_ = nullptr;
    if (end.kind == LinkEnd::Kind::Lost) lostLeaders_.insert(promised_.leader);
  }
  visitors_.erase(link.shared_from_this());
}

}  // namespace weft::detail
