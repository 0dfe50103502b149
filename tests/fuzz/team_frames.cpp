// What the ranks of a team parse when they regroup, and what they and `weft status` parse of each other.

#include <weft/team.hpp>

#include "diagnostics/status/messages.hpp"
#include "fuzz/links.hpp"
#include "team/setup/team_links.hpp"

namespace weft::fuzz {
namespace {

using namespace std::chrono_literals;
using detail::Ballot;
using detail::Membership;
using detail::PaxosFrame;
using detail::RankStatus;
using detail::StatusFrame;

const detail::RankValues kWords{{0, {'a'}}, {1, {'b'}}};

Bytes wordsFrame(PaxosFrame type, Writer& start) { return detail::writeValues(start, kWords), frameOf(type, start); }

Bytes decisionFrame() {
  return frameOf(PaxosFrame::Decided, Writer().putRaw(detail::serializeDecision({kWords, true})));
}

std::vector<Bytes> leaderScripts() {
  const Bytes requestFor = frameOf(detail::ServiceFrame::ToHandler, Writer().put(standIn(0)).put<uint64_t>(1));
  const auto invitation = [](int leader) { return frameOf(PaxosFrame::Invite, Writer().put(Ballot{1, leader})); };
  const Bytes defeat = frameOf(PaxosFrame::NoQuorum, Writer().put(Ballot{1, 2}).putFault({ErrorCode::Timeout, "late"}));
  return {step(0, joined({requestFor, invitation(1), wordsFrame(PaxosFrame::Propose, Writer().put(Ballot{1, 1})),
                          decisionFrame(), recordFarewell()})),
          joined({step(0, joined({requestFor, invitation(2)})), step(1, joined({requestFor, invitation(1)})),
                  step(0, defeat)})};
}

void serveLeaders(ByteView script) {
  const Membership membership(kKey, {});
  const detail::MemberAddress& member = membership.ownAddress();
  play(withNames(script, {member.handlerId}), Address::local(member.service.name), member.service.key);
}

std::vector<Bytes> voterAnswers() {
  Writer ready;
  detail::writeValues(ready.put(Ballot{1, 1}), kWords);
  return {
      joined({frameOf(PaxosFrame::Ready, ready.putBytes(Bytes{'b'})), frameOf(PaxosFrame::Accepted), recordFarewell()}),
      frameOf(PaxosFrame::Outbid, Writer().put(Ballot{5, 1})),
      joined({frameOf(PaxosFrame::Abstains), frameOf(PaxosFrame::MovedOn)}), decisionFrame()};
}

void leadImpostor(ByteView answer) {
  const Impostor acceptor(answer);
  Membership membership(kKey, {});
  membership.setRanks(0, {membership.ownAddress(), {membership.ownAddress().host, {acceptor.name, kKey}, {}, {}, {}}});
  detail::Proposal proposal = membership.nextByMajority();
  proposal.timeout = 60s;
  int turnsLeft = 5;
  const auto findFault = [&]() -> std::optional<detail::Fault> {
    if (!acceptor.hasAnswered || --turnsLeft > 0) return std::nullopt;
    return detail::Fault{ErrorCode::Aborted, "it has had its say"};
  };
  expect(membership.decide(proposal, findFault).contains(0));
}

struct LoneTeam {
  Team team = Team::fromEnvironment({DeviceType::CPU});
};

std::vector<Bytes> statusScripts() {
  return {
      joined({step(0, frameOf(StatusFrame::List)), step(1, frameOf(StatusFrame::Survey, Writer().put(uint32_t{})))})};
}

void serveStatus(ByteView script) {
  const Team& team = detail::perProcess<LoneTeam>().team;
  play(script, detail::statusAddress(getpid()), detail::statusOptions().key);
  team.check();
}

std::vector<Bytes> statusReports() {
  const auto waitingFor = [](int peer, const std::string& call) {
    const RankStatus::Wait wait{peer, 2, "its part", call};
    return detail::serializeReport({{}, 0, "host", 7, "", 3, true, false, {{3, -1, call}}, {wait}});
  };
  return {joined({waitingFor(1, "allReduce(count 1)"), waitingFor(0, "recv(count 1)")}),
          joined({waitingFor(1, "barrier()"), waitingFor(2, ""), detail::serializeReport({})})};
}

void judgeReports(ByteView reports) {
  std::vector<detail::TeamStatus> teams(2);
  Reader reader(reports, "reports");
  do {
    teams[0].ranks.push_back(readReport(reader));
  } while (!reader.rest().empty());
  teams[1].ranks.assign(teams[0].ranks.rbegin(), teams[0].ranks.rend());
  diagnoseTeams(teams);
  for (const detail::TeamStatus& team : teams) expect(!team.verdict.empty());
}

std::vector<Bytes> teamContacts() {
  return {detail::PendingTeam(kKey, {}, {}).contact(), detail::PendingTeam(kKey, Address::loopback(), {}).contact()};
}

void parseTeamContact(ByteView contact) {
  Reader reader(contact, "contact");
  const detail::MemberAddress member = detail::MemberAddress::read(reader);
  detail::Contact::read(reader);
  expect(!member.addressFrom(member).toString().empty());
}

}  // namespace

const Parser kLeaderRequests{leaderScripts, serveLeaders};
const Parser kVoterAnswers{voterAnswers, leadImpostor};
const Parser kStatusRequests{statusScripts, serveStatus};
const Parser kStatusReports{statusReports, judgeReports};
const Parser kCard{teamContacts, parseTeamContact};

}  // namespace weft::fuzz
