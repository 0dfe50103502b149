#pragma once

// How the ranks of a team agree on who is left. It is one round of Paxos, whose value is the ranks that take part, each
// with a value of its own, and whose quorum is a majority of the whole team. Exited ranks are left out of the count
// only if all others answer. models/agreement.pml is its model.

#include <map>

#include "base/deadline.hpp"
#include "base/serialization.hpp"
#include "control/service.hpp"
#include "net/heartbeat_link.hpp"

namespace weft::detail {

/// One rank's input to a round of consensus.
struct Proposal {
  uint64_t id;                 ///< The same on all acceptors, and never used again in this team.
  std::vector<int> acceptors;  ///< In rising order.
  bool needsAll;               ///< Instead of a majority.
  Bytes value;
  /// How long a rank that is alive has to make its own proposal.
  Duration timeout;
  /// The team's fault. The rank that it blames is waited for only briefly.
  std::optional<Fault> cause;
};

/// The members' values, by rank.
using RankValues = std::map<int, Bytes>;

struct Decision {
  RankValues values;
  /// No rank that may be alive could come to another decision if all the others were gone.
  bool isKnownToAll;
};

struct Ballot {
  uint32_t attempt;
  int32_t leader;

  auto operator<=>(const Ballot&) const = default;
};

enum class PaxosFrame : uint16_t {
  // From a leader.
  Invite,    ///< A `Ballot`.
  Propose,   ///< A `Ballot` and `RankValues`.
  NoQuorum,  ///< A `Ballot` and a `Fault`.
  // From an acceptor.
  Ready,     ///< The `Ballot` and `RankValues` that it last accepted. Once its caller has come, the same and its value.
  Accepted,  ///< The proposal.
  Outbid,    ///< The higher `Ballot` that it follows.
  Abstains,  ///< It takes no further part, and counts against.
  MovedOn,   ///< There was a decision, and its team is gone.
  // From either.
  Decided,  ///< A `Decision`.
};

/// Room for the values of the largest team.
inline constexpr uint32_t kMaxPaxosBytes = 256 << 20;

void writeValues(Writer& writer, const RankValues& values);
RankValues readValues(Reader& reader);
Bytes serializeDecision(const Decision& decision);
Decision readDecision(Reader& reader);

/// Whether `inFavour` is more than half of `counted`, or half and has its lowest rank. Both are in rising order.
bool isMajority(const std::vector<int>& inFavour, const std::vector<int>& counted);

/// Where a rank's `Membership` accepts links.
struct MemberAddress {
  uint64_t host;
  ServiceAddress service;
  Token handlerId;
  Address tcp;             ///< Empty unless the team spans hosts.
  Token exitWatchHandler;  ///< Of its process's `ExitWatches`.

  Address addressFrom(const MemberAddress& own) const { return host == own.host ? Address::local(service.name) : tcp; }
  void write(Writer& writer) const {
    tcp.write(writer.put(host).put(service).put(handlerId));
    writer.put(exitWatchHandler);
  }
  static MemberAddress read(Reader& reader) {
    return {reader.get<uint64_t>(), reader.get<ServiceAddress>(), reader.get<Token>(), Address::read(reader),
            reader.get<Token>()};
  }
  /// The payload of `ServiceFrame::ToHandler`.
  Bytes requestFor(uint64_t topic) const { return Writer().put(handlerId).put(topic).take(); }
};

/// Every other topic is a proposal's id.
inline constexpr uint64_t kStatusTopic = 0;

/// A Paxos acceptor for one proposal. It answers leaders on the service thread, even before this rank proposes.
class Acceptor final : public Link::Owner {
 public:
  ~Acceptor() override;

  /// Takes over a leader's link.
  void accept(Link& link);
  void setValue(Bytes value);
  /// These two do nothing once it is over.
  void learn(Decision decision);
  void withdraw(const Fault& reason);

  const Ballot& promised() const { return promised_; }
  bool hasLeader() const { return leader_ != nullptr; }
  const std::set<int>& lostLeaders() const { return lostLeaders_; }
  const std::optional<Decision>& decision() const { return decision_; }
  const std::optional<Fault>& withdrawal() const { return withdrawal_; }
  bool isOver() const { return decision_ || withdrawal_; }
  /// What late ranks must still be told once the team is gone, so that they do not count this rank as exited.
  std::optional<PaxosFrame> tombstoneFrame() const;

  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;

 private:
  void sendReady();
  void sendOutcome(Link& link) const;

  std::set<std::shared_ptr<Link>> clients_;
  std::optional<Bytes> value_;
  Ballot promised_{};
  Link* leader_ = nullptr;
  std::set<int> lostLeaders_;
  Ballot acceptedIn_{};
  RankValues accepted_;
  std::optional<Decision> decision_;
  std::optional<Fault> withdrawal_;
};

}  // namespace weft::detail
