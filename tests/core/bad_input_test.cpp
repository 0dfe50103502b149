// Crowds of strangers at a job's ports, and input past the limits of docs/security.md.

#include <climits>
#include <weft/buffer.hpp>

#include "bootstrap/mesh.hpp"
#include "bootstrap/rendezvous.hpp"
#include "bootstrap/torchrun.hpp"
#include "core/state.hpp"
#include "support/memory.hpp"
#include "support/postbox.hpp"
#include "support/raw_socket.hpp"

namespace weft::test {
namespace {

using detail::Address;
using detail::Descriptor;
using detail::Writer;

Bytes bodyOf(Descriptor type, const Bytes& sealed) { return Writer().putRaw(unseal(type, sealed).rest()).take(); }

/// Where a process listens.
struct Ports {
  std::array<Address, 16> addresses;
  size_t count = 0;
};

Ports ownPorts() {
  Ports ports;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    int listens = 0;
    sockaddr_storage address{};
    socklen_t size = sizeof listens;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
    // One that came from whatever started the tests would not be closed by an exec.
    if (listens == 0 || fcntl(descriptor, F_GETFD) != FD_CLOEXEC) continue;
    size = sizeof address;
    getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
    ports.addresses.at(ports.count++) = {reinterpret_cast<sockaddr*>(&address), size};
  }
  return ports;
}

/// A thousand for each port. Half say too little, and the others nothing or nonsense.
std::vector<RawSocket> crowdAt(const Ports& ports) {
  std::vector<RawSocket> crowd;
  for (const Address& address : std::span(ports.addresses).first(ports.count)) {
    EXPECT_TRUE(address.isLoopback());
    for (int index = 0; index < 1000; ++index) {
      const RawSocket& stranger = crowd.emplace_back(RawSocket::dial(address));
      if (index % 4 == 0) stranger.send(noise(index % 100, index));
      if (index % 2 == 1) stranger.send(clientsOpening());
    }
  }
  return crowd;
}

TEST(BadInput, AThousandStrangersAtEachPortStopNoJobThatHasFewDescriptors) {
  const Postbox<UniqueId> id;
  const Postbox<Ports> rendezvous;
  const Postbox<Ports> meshAndService;
  runProcesses(4, [&](int rank) {
    setenv("WEFT_HEARTBEAT_TIMEOUT", "3600", 1);  // So that waiting for the silent ones would fail the test.
    setenv("WEFT_HOSTID", rank % 2 == 0 ? "a" : "b", 1);
    if (rank == 0) {
      capDescriptors(1024);
      const UniqueId made = TcpBootstrap::createUniqueId();
      rendezvous.put(ownPorts());
      id.put(made);
    }
    const std::shared_ptr<Context> context = Context::create();  // Raises the soft limit on descriptors.
    std::vector<RawSocket> crowd = rank == 3 ? crowdAt(rendezvous.await()) : std::vector<RawSocket>();
    const std::shared_ptr<TcpBootstrap> bootstrap = meet(id.await(), rank, 4);
    crowd.clear();

    const Endpoint listening = context->createEndpoint({Transport::Ethernet, DeviceType::CPU});
    if (rank == 0) meshAndService.put(ownPorts());
    if (rank == 3) crowd = crowdAt(meshAndService.await());
    EXPECT_GE(rendezvous.await().count + meshAndService.await().count, 6U);
    // Ranks 0 and 3 are no neighbours in the tree, so this needs a new link.
    if (rank == 3) bootstrap->send(Bytes(1), 0, 0);
    bootstrap->barrier();
    if (Bytes message; rank == 0) bootstrap->recv(message, 3, 0);

    Team team(bootstrap, {DeviceType::CPU});
    int sum = rank;
    team.allReduce(&sum, &sum, 1, DataType::Int32);
    EXPECT_EQ(sum, 6);
    bootstrap->barrier();
  });
}

TEST(BadInput, AFramePastItsLimitEndsItsLinkAtItsHeader) {
  runAlone([] {
    setenv("WEFT_HEARTBEAT_TIMEOUT", "3600", 1);
    const std::shared_ptr<detail::Service> service = detail::Service::shared();
    const detail::Key& key = service->address().key;
    const Address rendezvous = detail::openRendezvous({Address::loopback()}, key).front();
    capMemoryAndTime();
    for (const auto& [address, limit] :
         {std::pair(rendezvous, 160U << 20), std::pair(Address::local(service->address().name), 8U << 10)}) {
      for (const uint64_t header : {limit + 1, UINT32_MAX}) {
        const RawSocket socket = RawSocket::dial(address);
        ASSERT_TRUE(socket.prove(key));
        socket.send(Writer().put(header).take());
        EXPECT_TRUE(socket.isClosed()) << header;
      }
    }
    EXPECT_EQ(
        detail::joinMesh({key, {rendezvous}, false, ""}, 0, 1, detail::Deadline(std::chrono::seconds(60)))->size(), 1);
  });
}

TEST(BadInput, HostMemoryThatClaimsToBeAGpusAllocationIsRefused) {
  runAlone([] {
    constexpr size_t kRouteAt =
        2 * sizeof(uint64_t) + sizeof(detail::ServiceAddress) + 3 * sizeof(uint64_t) + sizeof(uint32_t);
    char byte = 0;
    const RegisteredMemory memory = Context::create()->registerMemory(&byte, 1, Transport::Auto);
    const Bytes body = patched(bodyOf(Descriptor::Memory, memory.serialize()), kRouteAt, {2});
    EXPECT_FAILS(RegisteredMemory::deserialize(seal(Descriptor::Memory, body)), "makes no sense");
  });
}

TEST(BadInput, ALengthPastItsLimitIsRefusedBeforeItTakesMemory) {
  runAlone([] {
    const std::shared_ptr<TcpBootstrap> bootstrap = meet(randomId(), 0, 1);
    capMemoryAndTime();
    EXPECT_FAILS(TcpBootstrap(0, (1 << 20) + 1), "from 1 to 1048576 ranks");

    uint64_t length = uint64_t{INT_MAX} + 1;
    bootstrap->send(&length, sizeof length, 0, 0);
    Bytes message;
    EXPECT_FAILS(bootstrap->recv(message, 0, 0), "limit of 2 GiB");

    // An endpoint ends with the number of its NICs, and a fault with its text.
    Bytes body = bodyOf(Descriptor::Endpoint, Context::create()->createEndpoint({Transport::SharedMemory}).serialize());
    body = patched(body, body.size() - sizeof(uint32_t), Bytes(sizeof(uint32_t), -1));
    EXPECT_FAILS(Endpoint::deserialize(seal(Descriptor::Endpoint, body)), "makes no sense");
    const Bytes empty = Writer().putFault({ErrorCode::Aborted, ""}).take();
    const Bytes wordy = Writer().putRaw(slice(empty, 0, empty.size() - sizeof(uint32_t))).putBytes(Bytes(4097)).take();
    EXPECT_FAILS(detail::Reader(wordy, "fault").getFault(), "makes no sense");

    const detail::File listener = detail::listenAt(Address::loopback());
    detail::TorchStore store(detail::AddressText::parse(boundAddress(listener).toString()));
    detail::File accepted;
    ASSERT_TRUE(
        detail::Deadline(std::chrono::seconds(60)).poll([&] { return bool{accepted = acceptClient(listener)}; }));
    const RawSocket server(std::move(accepted));
    server.send(Writer().put<uint8_t>(0).put(length).take());
    EXPECT_FAILS(store.find("key"), "which Weft did not write");
  });
}

TEST(BadInput, ADescriptorOfOwnMemoryReachesNoFurtherThanThatMemory) {
  runAlone([] {
    const std::shared_ptr<Context> context = Context::create();
    const Buffer buffer(DeviceType::CPU, 1000);
    Bytes plain(1000);
    for (void* start : {buffer.data(), static_cast<void*>(plain.data())}) {
      const RegisteredMemory memory = context->registerMemory(start, 1000, Transport::Auto);
      const Bytes body = bodyOf(Descriptor::Memory, memory.serialize());
      const auto range = [&](uint64_t offset, uint64_t bytes) {
        return Writer().put(reinterpret_cast<uint64_t>(start) + offset).put(bytes).take();
      };
      const size_t at = std::ranges::search(body, range(0, 1000)).begin() - body.begin();
      const auto addressWith = [&](const Bytes& claim) {
        return RegisteredMemory::deserialize(seal(Descriptor::Memory, patched(body, at, claim))).data();
      };
      EXPECT_EQ(addressWith(range(0, 1000)), start);
      for (const Bytes& claim : {range(0, 1001), range(1, 1000), range(-1, 1000)})
        EXPECT_EQ(addressWith(claim), nullptr);
    }
  });
}

}  // namespace
}  // namespace weft::test
