// What a process's service and its clients parse, from a peer that has the key.

#include <weft/buffer.hpp>

#include "fuzz/links.hpp"
#include "memory/import.hpp"
#include "platform/shared_memory.hpp"
#include "transport/peer.hpp"
#include "transport/tcp/responder.hpp"

namespace weft::fuzz {
namespace {

using namespace std::chrono_literals;
using detail::EndpointPair;
using detail::EndpointServer;
using detail::ServiceFrame;

struct Served {
  std::shared_ptr<EndpointServer> server = EndpointServer::shared();
  std::shared_ptr<const detail::Share> share = detail::Share::allocate(DeviceType::CPU, 4096);
};

std::vector<Bytes> serviceScripts() {
  const EndpointPair pair{standIn(0), standIn(2)};
  const Bytes watch = frameOf(ServiceFrame::Watch, Writer().put(pair));
  const Bytes stripe = frameOf(ServiceFrame::Stream, Writer().put(pair).put<uint32_t>(0));
  return {
      step(0, joined({frameOf(ServiceFrame::Fetch, Writer().put(standIn(1))), recordFarewell()})),
      joined({step(0, watch), step(1, stripe), step(1, Bytes(64))}),
      joined({step(0, watch), step(0, frameOf(ServiceFrame::SetupRequest, Writer().put(pair).put<uint64_t>(1)))}),
      step(0,
           frameOf(ServiceFrame::TimeoutReport,
                   Writer().put(pair).putRaw(detail::TimeoutReport{1, std::chrono::seconds(1), "late"}.serialize()))),
      step(0, frameOf(ServiceFrame::Ping)),
      step(0, frameOf(ServiceFrame::Socket, Writer().put(pair).put<uint32_t>(1)))};
}

void serveRequests(ByteView script) {
  const auto& [server, share] = detail::perProcess<Served>();
  const Token endpoint = server->openEndpoint(std::make_unique<detail::Responders>());
  server->notify({endpoint, standIn(2)}, {ErrorCode::Aborted, "a fault that waits for its watcher"});
  play(withNames(script, {endpoint, share->id()}), Address::local(server->service().address().name),
       server->service().address().key);
  server->closeEndpoint(endpoint);
}

std::vector<Bytes> peerAnswers() {
  const detail::Fault fault{ErrorCode::RemoteError, "rank 1 died"};
  return {
      joined({frameOf(ServiceFrame::Done, Writer().put<uint64_t>(1)), frameOf(ServiceFrame::Pong), recordFarewell()}),
      joined({frameOf(ServiceFrame::Refused, Writer().putFault(fault)),
              frameOf(ServiceFrame::Notice, Writer().putFault(fault))})};
}

void watchImpostor(ByteView answer) {
  const Impostor remote(answer);
  const auto domain = std::make_shared<detail::FaultDomain>(detail::FaultDomain::Options{"rank 0", 60s, {}});
  EndpointServer& server = *detail::perProcess<Served>().server;
  detail::Peer peer(domain, DeviceType::CPU, "rank 1", 1, server, standIn(0), {{remote.name, kKey}, {}, {}}, true);
  const std::shared_future<Bytes> answered = peer.ask({});
  expect(detail::Deadline(5s).poll([&] { return remote.hasAnswered && peer.process() == 0; }));
  if (answered.wait_for(0s) == std::future_status::ready) answered.get();
  domain->check();
}

std::vector<Bytes> fetchAnswers() {
  return {joined({frameOf(ServiceFrame::Piece, Writer().put<uint64_t>(4096)), frameOf(ServiceFrame::Done)}),
          frameOf(ServiceFrame::Refused)};
}

void fetchFromImpostor(ByteView answer) {
  const Impostor owner(answer);
  detail::importShare({owner.name, kKey}, standIn(0), 1, DeviceType::CPU);
  expect(false);  // No file came with the answer.
}

}  // namespace

const Parser kServiceRequests{serviceScripts, serveRequests};
const Parser kPeerAnswers{peerAnswers, watchImpostor};
const Parser kFetchAnswers{fetchAnswers, fetchFromImpostor};

}  // namespace weft::fuzz
