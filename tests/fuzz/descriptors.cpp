// Inputs are descriptors' bodies, which are sealed here so that the checksum does not hide their parsers.
// Those that name this process's memory mean something only in the run that made them.

#include <weft/buffer.hpp>

#include "bootstrap/unique_id.hpp"
#include "core/state.hpp"
#include "core/transport_choice.hpp"
#include "fuzz/parser.hpp"
#include "platform/cells.hpp"
#include "platform/identity.hpp"

namespace weft::fuzz {
namespace {

using detail::Descriptor;
using detail::inside;

/// What descriptors can name.
struct Belongings {
  std::shared_ptr<Context> context = Context::create();
  Endpoint endpoint = context->createEndpoint({Transport::Auto, DeviceType::CPU});
  Buffer buffer{DeviceType::CPU, 4096};
  Bytes plain = Bytes(detail::kCellBytes);
  std::vector<RegisteredMemory> memories{context->registerMemory(buffer.data(), detail::kCellBytes, Transport::Auto),
                                         context->registerMemory(plain.data(), plain.size(), AllTransports),
                                         context->registerMemory(nullptr, 0, Transport::Ethernet)};
};

const Belongings& belongings() { return detail::perProcess<Belongings>(); }

Bytes bodyOf(Descriptor type, const Bytes& sealed) { return Writer().putRaw(unseal(type, sealed).rest()).take(); }

template <class Handle>
void expectToSurviveATrip(const Handle& handle) {
  const Bytes sealed = handle.serialize();
  expect(accepts([&] { expect(Handle::deserialize(sealed).serialize() == sealed); }));
}

std::vector<Bytes> endpointBodies() {
  std::vector<Bytes> seeds;
  for (const Transport transport : {Transport::SharedMemory, Transport::Ethernet, Transport::IB1, Transport::Auto}) {
    const Endpoint endpoint = belongings().context->createEndpoint({transport, DeviceType::CPU});
    seeds.push_back(bodyOf(Descriptor::Endpoint, endpoint.serialize()));
  }
  return seeds;
}

void parseEndpoint(ByteView body) {
  const Endpoint endpoint = Endpoint::deserialize(seal(Descriptor::Endpoint, body));
  expectToSurviveATrip(endpoint);
  const Transport chosen = detail::chooseTransport(belongings().endpoint, endpoint, "the peer");
  expect(AllTransports.has(chosen) && AllTransports.has(detail::transportOfPeer(chosen, endpoint)));
}

/// A memory's body starts with its host, its process and its service.
constexpr size_t kProcessAt = sizeof(uint64_t);
constexpr size_t kServiceAt = 2 * sizeof(uint64_t);

std::vector<Bytes> memoryBodies() {
  std::vector<Bytes> seeds;
  for (const RegisteredMemory& memory : belongings().memories) {
    Bytes body = bodyOf(Descriptor::Memory, memory.serialize());
    seeds.push_back(body);
    body[kProcessAt] ^= 1;  // Another process of this host, whose memory must be fetched and mapped.
    seeds.push_back(body);
  }
  return seeds;
}

/// Reading a memory dials its service, so that is always this process's own.
Bytes sealMemory(ByteView input) {
  const Bytes own = Writer().put(inside(belongings().endpoint).address.service).take();
  static const Bytes kGenuine = bodyOf(Descriptor::Memory, belongings().memories.front().serialize());
  expect(std::ranges::equal(own, ByteView(kGenuine).subspan(kServiceAt, own.size())));
  Bytes body(input.begin(), input.end());
  if (body.size() >= kServiceAt + own.size()) std::ranges::copy(own, body.begin() + kServiceAt);
  return seal(Descriptor::Memory, body);
}

void examine(const RegisteredMemory& memory) {
  if (memory.data() == nullptr || memory.size() == 0) return;
  if (inside(memory).ownerProcess() == detail::processHash() && !inside(memory).tryAccess()) return;
  // Operations are checked against the size alone, so all of it must be there.
  const auto* bytes = static_cast<const volatile char*>(memory.data());
  expect(bytes[0] == 0 && bytes[memory.size() - 1] == 0);
}

void parseMemory(ByteView body) {
  const RegisteredMemory memory = RegisteredMemory::deserialize(sealMemory(body));
  expectToSurviveATrip(memory);
  examine(memory);
}

void parseStub(ByteView body) {
  const SemaphoreStub stub = SemaphoreStub::deserialize(seal(Descriptor::SemaphoreStub, sealMemory(body)));
  expect(stub.memory().size() == detail::kCellBytes);
  expectToSurviveATrip(stub);
  examine(stub.memory());
}

std::vector<Bytes> envelopes() {
  return {belongings().endpoint.serialize(), belongings().memories.front().serialize(), seal(Descriptor::Refusal, {})};
}

void parseEnvelope(ByteView sealed) {
  const Descriptor type = detail::typeOfSealed(sealed).value_or(Descriptor::Memory);
  expect(std::ranges::equal(seal(type, unseal(type, sealed).rest()), sealed));
}

std::vector<Bytes> uniqueIds() {
  const UniqueId opened = TcpBootstrap::createUniqueId();
  TcpBootstrap(0, 1).initialize(opened);  // Closes its rendezvous.
  return {Writer().put(opened).take(), Writer().put(detail::hostLocalId("job")).take()};
}

void parseUniqueId(ByteView input) {
  const detail::RendezvousInfo meeting = detail::RendezvousInfo::underId(Reader(input, "id").get<UniqueId>());
  expect(meeting.addresses.size() == 1 && !meeting.addresses.front().toString().empty());
}

}  // namespace

const Parser kEndpoint{endpointBodies, parseEndpoint};
const Parser kMemory{memoryBodies, parseMemory};
const Parser kSemaphoreStub{memoryBodies, parseStub};
const Parser kEnvelope{envelopes, parseEnvelope};
const Parser kUniqueId{uniqueIds, parseUniqueId};

}  // namespace weft::fuzz
