// What the ranks of a team parse when they regroup, and what they and `weft status` parse of each other.

#include <weft/team.hpp>

#include "diagnostics/status/messages.hpp"
#include "diagnostics/status/verdict.hpp"
#include "fuzz/links.hpp"
#include "team/setup/team_links.hpp"

namespace weft::fuzz {
namespace {

using namespace std::chrono_literals;
using detail::Ballot;
using detail::Council;
using detail::MotionFrame;
using detail::RankStatus;
using detail::StatusFrame;

const detail::Words kWords{{0, {'a'}}, {1, {'b'}}};

Bytes wordsFrame(MotionFrame type, Writer& start) { return detail::writeWords(start, kWords), frameOf(type, start); }

Bytes decisionFrame() {
  return frameOf(MotionFrame::Decided, Writer().putRaw(detail::serializeDecision({kWords, true})));
}

std::vector<Bytes> leaderScripts() {
  const Bytes visit = frameOf(detail::ServiceFrame::Visit, Writer().put(standIn(0)).put<uint64_t>(1));
  const auto invitation = [](int leader) { return frameOf(MotionFrame::Invite, Writer().put(Ballot{1, leader})); };
  const Bytes defeat =
      frameOf(MotionFrame::NoQuorum, Writer().put(Ballot{1, 2}).putFault({ErrorCode::Timeout, "late"}));
  return {step(0, joined({visit, invitation(1), wordsFrame(MotionFrame::Propose, Writer().put(Ballot{1, 1})),
                          decisionFrame(), recordFarewell()})),
          joined({step(0, joined({visit, invitation(2)})), step(1, joined({visit, invitation(1)})), step(0, defeat)})};
}

void serveLeaders(ByteView script) {
  const Council council(kKey, {});
  const detail::Seat& seat = council.ownSeat();
  play(withNames(script, {seat.desk}), Address::local(seat.service.name), seat.service.key);
}

std::vector<Bytes> voterAnswers() {
  Writer ready;
  detail::writeWords(ready.put(Ballot{1, 1}), kWords);
  return {joined({frameOf(MotionFrame::Ready, ready.putBytes(Bytes{'b'})), frameOf(MotionFrame::Accepted),
                  recordFarewell()}),
          frameOf(MotionFrame::Outbid, Writer().put(Ballot{5, 1})),
          joined({frameOf(MotionFrame::Abstains), frameOf(MotionFrame::MovedOn)}), decisionFrame()};
}

void leadImpostor(ByteView answer) {
  const Impostor voter(answer);
  Council council(kKey, {});
  council.seat(0, {council.ownSeat(), {council.ownSeat().host, {voter.name, kKey}, {}, {}, {}}});
  detail::Motion motion = council.nextByMajority();
  motion.timeout = 60s;
  int turnsLeft = 5;
  const auto findFault = [&]() -> std::optional<detail::Fault> {
    if (!voter.hasAnswered || --turnsLeft > 0) return std::nullopt;
    return detail::Fault{ErrorCode::Aborted, "it has had its say"};
  };
  expect(council.decide(motion, findFault).contains(0));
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
    return detail::serializeReport({{}, "host", 7, "", 3, true, false, {{3, -1, call}}, {wait}});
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
  judge(teams);
  for (const detail::TeamStatus& team : teams) expect(!team.verdict.empty());
}

std::vector<Bytes> cards() {
  return {detail::Opening(kKey, {}).card(), detail::Opening(kKey, Address::loopback()).card()};
}

void parseCard(ByteView card) {
  Reader reader(card, "card");
  const detail::Seat seat = detail::Seat::read(reader);
  detail::Contact::read(reader);
  expect(!seat.addressFrom(seat).toString().empty());
}

}  // namespace

const Parser kLeaderRequests{leaderScripts, serveLeaders};
const Parser kVoterAnswers{voterAnswers, leadImpostor};
const Parser kStatusRequests{statusScripts, serveStatus};
const Parser kStatusReports{statusReports, judgeReports};
const Parser kCard{cards, parseCard};

}  // namespace weft::fuzz
