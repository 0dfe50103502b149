#include <weft/semaphore.hpp>

#include "support/memory.hpp"

namespace weft::test {
namespace {

class BareContext : public LayoutTest {};
WEFT_ON_PROCESSES(BareContext);

Bytes receive(const Rank& self, int peer) {
  Bytes bytes;
  self.bootstrap->recv(bytes, peer, 0);
  return bytes;
}

TEST_P(BareContext, ServesClientsThatComeAndGo) {
  run(3, [](Rank& self) {
    const auto context = Context::create();
    const Block block = Block::plain(self, 1000);
    block.write(noise(1000, self.rank));
    const RegisteredMemory memory = context->registerMemory(block.data(), 1000, Transport::Auto);
    if (self.rank != 0) {
      const Endpoint own = context->createEndpoint({Transport::Auto, self.device});
      self.bootstrap->send(own.serialize(), 0, 0);
      const Connection connection = context->connect(own, Endpoint::deserialize(receive(self, 0)));
      self.bootstrap->send(memory.serialize(), 0, 0);
      receive(self, 0);
      EXPECT_TRUE(sameBytes(block.read(), noise(1000, 0)));
      return;
    }
    for (const int client : {1, 2}) {
      const Endpoint theirs = Endpoint::deserialize(receive(self, client));
      const Endpoint own = context->createEndpoint({Transport::Auto, self.device, 1});
      self.bootstrap->send(own.serialize(), client, 0);
      const Connection connection = context->connect(own, theirs);
      EXPECT_EQ(connection.transport(), GetParam().transport());
      EXPECT_EQ(connection.remoteTransport(), GetParam().transport());
      EXPECT_EQ(connection.context(), context);
      EXPECT_EQ(connection.localDevice().type, self.device.type);
      EXPECT_EQ(connection.getMaxWriteQueueSize(), 1);
      const RegisteredMemory target = RegisteredMemory::deserialize(receive(self, client));
      for (size_t at = 0; at < 1000; at += 100) connection.write(target, at, memory, at, 100);
      connection.flush(60'000'000);
      self.bootstrap->send(Bytes(), client, 0);
    }
  });
}

TEST(BareConnections, FailOneByOne) {
  runAlone([] {
    setenv("WEFT_TIMEOUT", "0.05", 1);
    const auto context = Context::create();
    // One thread connects both ends in turn.
    const auto makePair = [&] {
      const Endpoint a = context->createEndpoint(Transport::SharedMemory);
      const Endpoint b = context->createEndpoint(Transport::SharedMemory);
      const SemaphoreStub left(context->connect(a, b));
      const SemaphoreStub right(context->connect(b, a));
      return std::array{Host2HostSemaphore(Semaphore(left, SemaphoreStub::deserialize(right.serialize()))),
                        Host2HostSemaphore(Semaphore(right, left))};
    };
    const auto failing = makePair();
    setenv("WEFT_TIMEOUT", "120", 1);
    const auto sound = makePair();
    EXPECT_FAILS(failing[0].wait(), "timed out");
    EXPECT_FAILS(failing[1].wait(-1), "timed out");
    sound[0].signal();
    EXPECT_TRUE(sound[1].poll());
  });
}

TEST(BareConnections, NeedMatchingEndpoints) {
  runAlone([] {
    const auto context = Context::create();
    const Endpoint own = context->createEndpoint(Transport::SharedMemory);
    EXPECT_FAILS(context->connect(Endpoint::deserialize(own.serialize()), own), "createEndpoint");
    EXPECT_FAILS(context->createEndpoint({}), "Unknown is not available");
    EXPECT_FAILS(context->createEndpoint({Transport::Auto, DeviceType::CPU, 0}), "maxWriteQueueSize");
    setenv("WEFT_HOSTID", "elsewhere", 1);
    EXPECT_FAILS(context->connect(own, context->createEndpoint(Transport::SharedMemory)), "another host");
  });
}

}  // namespace
}  // namespace weft::test
