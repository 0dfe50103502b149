#include "membership/leader.hpp"

namespace weft::detail {

AcceptorLink::AcceptorLink(EventLoop& loop, const MemberAddress& own, const MemberAddress& member, uint64_t proposal,
                           Duration silenceLimit, std::function<void(const Frame&)> onAnswer)
    : loop_(loop),
      address_(member.addressFrom(own)),
      request_(member.requestFor(proposal)),
      options_{member.service.key, silenceLimit, kMaxPaxosBytes},
      onAnswer_(std::move(onAnswer)) {
  beginDialling();
}

void AcceptorLink::send(PaxosFrame type, std::shared_ptr<const Bytes> payload) {
  type_ = type;
  payload_ = std::move(payload);
  if (link_) link_->send(type_, *payload_);
}

void AcceptorLink::beginDialling() {
  loop_.cancel(givingUp_);
  givingUp_ = loop_.after(options_.silenceLimit, [this] {
    if (link_ && link_->isOpen()) return;
    close();
    outcome_ = Outcome::Silent;
  });
  pause_ = std::chrono::milliseconds(1);
  dialling_ = loop_.after({}, [this] { dial(); });
}

void AcceptorLink::dial() {
  link_ = Link::dial(loop_, address_, options_, *this);
  link_->send(ServiceFrame::ToHandler, request_);
  if (payload_) link_->send(type_, *payload_);
}

void AcceptorLink::onEnd(Link& /*link*/, const LinkEnd& end) {
  link_ = nullptr;
  if (end.isRefused || (end.kind == LinkEnd::Kind::Left && end.wasOpen)) {
    close();
    outcome_ = end.isRefused && address_.family() != AF_UNIX ? Outcome::Refused : Outcome::Exited;
  } else if (end.wasOpen) {
    options_.silenceLimit = std::min<Duration>(options_.silenceLimit, kGrace);
    beginDialling();
  } else {
    pause_ = std::min<Duration>(2 * pause_, std::chrono::milliseconds(200));
    dialling_ = loop_.after(pause_, [this] { dial(); });
  }
}

void AcceptorLink::close() {
  loop_.cancel(dialling_);
  loop_.cancel(givingUp_);
  if (link_) std::exchange(link_, nullptr)->leave();
}

Leader::Leader(const Context& context, Ballot ballot) : context_(context), ballot_(ballot), highest_(ballot) {
  for (const int rank : context.proposal.acceptors) {
    AcceptorState& state = states_[rank];
    state.link.emplace(context.loop, context.addresses[ballot.leader], context.addresses[rank], context.proposal.id,
                       context.silenceLimit(rank), [this, &state](const Frame& frame) { onAnswer(state, frame); });
  }
  sendToAll(PaxosFrame::Invite, Writer().put(ballot_).take());
}

void Leader::sendToAll(PaxosFrame type, Bytes payload) {
  const auto shared = std::make_shared<const Bytes>(std::move(payload));
  for (auto& [rank, state] : states_) state.link->send(type, shared);
}

void Leader::onAnswer(AcceptorState& state, const Frame& frame) {
  Reader reader(frame.payload, "voter's message");
  switch (frame.as<PaxosFrame>()) {
    case PaxosFrame::Ready: {
      if (hasProposed_) return;
      // Paxos adopts the value of the highest ballot, since that may have been decided.
      const auto ballot = reader.get<Ballot>();
      if (RankValues accepted = readValues(reader); ballot > adoptedFrom_) {
        proposedValues_ = std::move(accepted);
        adoptedFrom_ = ballot;
      }
      if (!reader.rest().empty()) {
        const ByteView value = reader.getBytes();
        state.value.emplace(value.begin(), value.end());
      }
      state.answer = Answer::Yes;
      return;
    }
    case PaxosFrame::Accepted:
      state.answer = Answer::Yes;
      return;
    case PaxosFrame::Outbid:
      highest_ = std::max(highest_, reader.get<Ballot>());
      return;
    case PaxosFrame::Abstains:
      state.answer = Answer::Abstains;
      return;
    case PaxosFrame::MovedOn:
      return fail({ErrorCode::RemoteError, "the other ranks have gone on without it"});
    case PaxosFrame::Decided:
      return decide(readDecision(reader));
    default:
      reader.require(false);
  }
}

bool Leader::isPending(int rank, const AcceptorState& state) const {
  if (!state.isOpen() || state.answer == Answer::Abstains) return false;
  if (hasProposed_) return state.answer == Answer::None;
  if (state.value) return false;
  return rank == ballot_.leader || !context_.isLate(rank) || (state.answer == Answer::None && !firstAnswers_.passed());
}

bool Leader::hasExited(int rank, const AcceptorState& state) const {
  return state.link->outcome() == AcceptorLink::Outcome::Exited ||
         (!state.isOpen() && context_.exits.proofOf(rank) == ExitWatch::Proof::Exited);
}

void Leader::advance() {
  if (context_.own.isOver() || highest_ > ballot_) return;
  const auto isLost = [&](const auto& each) { return !each.second.isOpen() || each.second.answer == Answer::Abstains; };
  const bool cannotSucceed = context_.proposal.needsAll && std::ranges::any_of(states_, isLost);
  if (!cannotSucceed && std::ranges::any_of(states_, [&](auto& each) { return isPending(each.first, each.second); })) {
    return;
  }
  if (const std::optional<Fault> failure = context_.proposal.needsAll ? findMissingRank() : checkMajority()) {
    if (context_.proposal.needsAll || !awaitsProofOfExits()) fail(*failure);
    return;
  }
  if (!hasProposed_) return propose();
  const auto knows = [this](const auto& each) {
    return each.second.answer == Answer::Yes || hasExited(each.first, each.second);
  };
  decide({proposedValues_, std::ranges::all_of(states_, knows)});
}

std::optional<Fault> Leader::findMissingRank() const {
  std::optional<Fault> missing;
  for (const auto& [rank, state] : states_) {
    if (!state.isOpen() || state.answer == Answer::Abstains) {
      const bool isSilent = state.link->outcome() == AcceptorLink::Outcome::Silent;
      const char* how = isSilent ? "is silent, so it is frozen or cut off" : "has left or died";
      missing = {ErrorCode::RemoteError, text("{} {}", context_.names.of(rank), how), rank};
    } else if (!state.isInFavour() && !missing) {
      missing = {ErrorCode::Timeout, text("{} is late: it has not made the same call in time", context_.names.of(rank)),
                 rank};
    }
  }
  return missing;
}

std::optional<Fault> Leader::checkMajority() const {
  std::vector<int> inFavour;
  std::vector<int> living;
  bool areAllInReach = true;
  for (const auto& [rank, state] : states_) {
    if (state.isInFavour()) inFavour.push_back(rank);
    if (hasExited(rank, state)) continue;
    living.push_back(rank);
    areAllInReach = areAllInReach && state.isInReach();
  }
  // A rank that is out of reach may have gone on with the help of those that have exited since.
  const std::vector<int>& counted = areAllInReach ? living : context_.proposal.acceptors;
  if (!isMajority(inFavour, counted)) {
    return Fault{ErrorCode::RemoteError,
                 text("its side has only {} of the {} ranks{}, which is no majority", inFavour.size(), counted.size(),
                      areAllInReach ? " that are alive" : " while some are out of reach")};
  }
  if (isMajority(inFavour, context_.proposal.acceptors) || context_.exits.areTrusted()) return std::nullopt;
  return Fault{ErrorCode::RemoteError,
               text("{} has stood still for so long that the others may have gone on without it",
                    context_.names.of(ballot_.leader))};
}

/// A dying process closes its sockets one by one, so the proof of its exit may follow the first refusal.
bool Leader::awaitsProofOfExits() {
  bool mayCome = false;
  for (const auto& [rank, state] : states_) {
    if (state.isInReach() || hasExited(rank, state)) continue;
    mayCome = state.link->outcome() == AcceptorLink::Outcome::Refused &&
              context_.exits.proofOf(rank) == ExitWatch::Proof::MayCome;
    if (!mayCome) return false;
  }
  if (mayCome && !proofs_) proofs_.emplace(context_.silenceLimit(ballot_.leader));
  return mayCome && !proofs_->passed();
}

/// Ranks that have not proposed accept it too, so that they can help no other proposal to a majority.
void Leader::propose() {
  const bool isFresh = proposedValues_.empty();
  for (auto& [rank, state] : states_) {
    if (isFresh && state.isInFavour()) proposedValues_[rank] = *state.value;
    if (state.answer != Answer::Abstains) state.answer = state.hasAgreed() ? Answer::None : Answer::Missed;
  }
  Writer writer;
  writeValues(writer.put(ballot_), proposedValues_);
  const auto payload = std::make_shared<const Bytes>(writer.take());
  for (auto& [rank, state] : states_) {
    if (state.answer == Answer::None) state.link->send(PaxosFrame::Propose, payload);
  }
  hasProposed_ = true;
}

void Leader::decide(Decision decision) {
  if (context_.own.isOver()) return;
  sendToAll(PaxosFrame::Decided, serializeDecision(decision));
  context_.own.learn(std::move(decision));
}

void Leader::fail(const Fault& reason) {
  if (context_.own.isOver()) return;
  sendToAll(PaxosFrame::NoQuorum, Writer().put(ballot_).putFault(reason).take());
  context_.own.withdraw(reason);
}

std::vector<int> Leader::silentRanks() const {
  std::vector<int> ranks;
  for (const auto& [rank, state] : states_) {
    if (state.link->outcome() == AcceptorLink::Outcome::Silent) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace weft::detail
