// What the ends of the bootstrap's links parse, from a peer that has the key.

#include <future>

#include "bootstrap/mesh.hpp"
#include "fuzz/links.hpp"
#include "platform/identity.hpp"

namespace weft::fuzz {
namespace {

using namespace std::chrono_literals;
using detail::Contact;
using detail::Deadline;
using detail::RendezvousFrame;

Bytes joinFrame(int32_t rank, int32_t count, uint64_t host, detail::Duration waitLimit = 60s) {
  Writer request;
  Contact{host, standIn(0), {}}.write(request.put(rank).put(count).put<int64_t>(waitLimit.count()));
  return frameOf(RendezvousFrame::Join, request);
}

std::vector<Bytes> rendezvousScripts() {
  Writer address;
  Address::loopback().write(address);
  const Bytes outward = frameOf(RendezvousFrame::Outward, address);
  return {joined({step(0, joinFrame(0, 2, 1)), step(1, joinFrame(1, 2, 1))}),
          joined({step(0, joinFrame(0, 2, 1)), step(1, joinFrame(1, 2, 2)), step(0, outward), step(1, outward)}),
          joined({step(0, joinFrame(1, 3, 1)), step(1, joinFrame(1, 30, 1, 0s)), step(0, recordFarewell())})};
}

void serveRendezvous(ByteView script) {
  static const Bytes kLastGuest = step(0, joinFrame(0, 1, 1, 0s));
  const Address address = Address::local(detail::makeRandom<Token>());
  detail::openRendezvous({address}, kKey);
  play(script, address, kKey);
  play(kLastGuest, address, kKey);  // It has no patience, which closes the rendezvous.
}

std::vector<Bytes> rendezvousAnswers() {
  Writer roster;
  for (const Address& outward : {Address(), Address::loopback()}) Contact{1, standIn(0), outward}.write(roster);
  return {
      joined({frameOf(RendezvousFrame::SpansHosts), frameOf(RendezvousFrame::AllContacts, roster), recordFarewell()}),
      frameOf(RendezvousFrame::Failure, Writer().putFault({ErrorCode::Timeout, "rank 0 is late"}))};
}

void joinImpostor(ByteView answer) {
  const Impostor rendezvous(answer);
  const detail::JoiningRank joiner{1, 2, [](const detail::Key&) { return Contact{}; },
                                   [](const Address& address) { return address; }};
  expect(join({kKey, {Address::local(rendezvous.name)}, false, ""}, joiner, Deadline(60s)).size() == 2);
}

std::vector<Bytes> meshScripts() {
  const Bytes hello = recordFrame(0, Writer().put<int32_t>(1).take());
  const Bytes message = recordFrame(1, Writer().put(detail::Mesh::Tag{0}).putRaw(bytesOf("a message")).take());
  const Bytes fault = recordFrame(2, Writer().putFault({ErrorCode::RemoteError, "rank 1 died"}).take());
  return {step(0, joined({hello, message, recordFarewell()})),
          joined({step(0, hello), step(1, hello), step(0, fault)})};
}

/// Rank 1 only comes to learn where rank 0 listens.
void serveMesh(ByteView script) {
  const detail::RendezvousInfo meeting{kKey, {Address::local(detail::makeRandom<Token>())}, false, ""};
  detail::openRendezvous(meeting.addresses, kKey);
  auto met = std::async(std::launch::async, [&] { return joinMesh(meeting, 0, 2, Deadline(60s)); });
  Contact own{detail::hostHash(), detail::makeRandom<Token>(), {}};
  const Contact contact = join(meeting, {1, 2, [&](const detail::Key&) { return own; }, {}}, Deadline(60s)).front();
  const std::unique_ptr<detail::Mesh> mesh = met.get();
  play(script, Address::local(contact.localName), kKey);
  mesh->check();
}

}  // namespace

const Parser kRendezvousRequests{rendezvousScripts, serveRendezvous};
const Parser kRendezvousAnswers{rendezvousAnswers, joinImpostor};
const Parser kMeshMessages{meshScripts, serveMesh};

}  // namespace weft::fuzz
