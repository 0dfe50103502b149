#include "membership/paxos.hpp"

namespace weft::detail {

void writeValues(Writer& writer, const RankValues& values) {
  writer.put<uint32_t>(values.size());
  for (const auto& [rank, value] : values) writer.put<int32_t>(rank).putBytes(value);
}

RankValues readValues(Reader& reader) {
  RankValues values;
  for (auto left = reader.get<uint32_t>(); left > 0; --left) {
    Bytes& value = values[reader.get<int32_t>()];
    const ByteView read = reader.getBytes();
    value.assign(read.begin(), read.end());
  }
  return values;
}

Bytes serializeDecision(const Decision& decision) {
  Writer writer;
  writeValues(writer, decision.values);
  return writer.put<uint8_t>(decision.isKnownToAll ? 1 : 0).take();
}

Decision readDecision(Reader& reader) { return {readValues(reader), reader.get<uint8_t>() != 0}; }

bool isMajority(const std::vector<int>& inFavour, const std::vector<int>& counted) {
  if (inFavour.empty() || 2 * inFavour.size() < counted.size()) return false;
  return 2 * inFavour.size() > counted.size() || inFavour.front() == counted.front();
}

Acceptor::~Acceptor() {
  // A goodbye would count as an exit. Without one they dial again, and get the tombstone.
  const bool abstains = tombstoneFrame() == PaxosFrame::Abstains;
  for (const std::shared_ptr<Link>& link : clients_) {
    if (abstains) {
      link->drop();
    } else {
      link->leave();
    }
  }
}

void Acceptor::accept(Link& link) {
  link.handOver(*this);
  link.allowPayloads(kMaxPaxosBytes);
  clients_.insert(link.shared_from_this());
  sendOutcome(link);
}

void Acceptor::setValue(Bytes value) {
  value_ = std::move(value);
  sendReady();
}

void Acceptor::learn(Decision decision) {
  if (isOver()) return;
  // The decision may be stale: if those who decided it have exited, this rank may since have helped the rest to
  // another.
  if (!accepted_.empty() && accepted_ != decision.values) {
    return withdraw({ErrorCode::RemoteError, "it was out of reach while the other ranks decided"});
  }
  decision_ = std::move(decision);
  value_.reset();
  accepted_.clear();
  for (const std::shared_ptr<Link>& link : clients_) sendOutcome(*link);
}

void Acceptor::withdraw(const Fault& reason) {
  if (isOver()) return;
  withdrawal_ = reason;
  for (const std::shared_ptr<Link>& link : clients_) sendOutcome(*link);
}

std::optional<PaxosFrame> Acceptor::tombstoneFrame() const {
  if (decision_) return decision_->isKnownToAll ? std::nullopt : std::optional(PaxosFrame::MovedOn);
  return accepted_.empty() ? std::nullopt : std::optional(PaxosFrame::Abstains);
}

void Acceptor::sendReady() {
  if (leader_ == nullptr || isOver()) return;
  Writer writer;
  writeValues(writer.put(acceptedIn_), accepted_);
  if (value_) writer.putBytes(*value_);
  leader_->send(PaxosFrame::Ready, writer.take());
}

void Acceptor::sendOutcome(Link& link) const {
  if (decision_) link.send(PaxosFrame::Decided, serializeDecision(*decision_));
  if (withdrawal_) link.send(PaxosFrame::Abstains);
}

void Acceptor::onFrame(Link& link, Frame frame) {
  if (isOver()) return;
  Reader reader(frame.payload, "leader's message");
  const auto type = frame.as<PaxosFrame>();
  if (type == PaxosFrame::Decided) return learn(readDecision(reader));
  reader.require(type <= PaxosFrame::NoQuorum);

  const auto ballot = reader.get<Ballot>();
  if (ballot < promised_) return link.send(PaxosFrame::Outbid, Writer().put(promised_).take());
  promised_ = ballot;
  leader_ = &link;
  if (type == PaxosFrame::Invite) return sendReady();
  if (type == PaxosFrame::NoQuorum) return withdraw(reader.getFault());
  accepted_ = readValues(reader);
  acceptedIn_ = ballot;
  link.send(PaxosFrame::Accepted);
}

void Acceptor::onEnd(Link& link, const LinkEnd& end) {
  if (&link == leader_) {
    leader_ = nullptr;
    if (end.kind == LinkEnd::Kind::Lost) lostLeaders_.insert(promised_.leader);
  }
  clients_.erase(link.shared_from_this());
}

}  // namespace weft::detail
