#include <unordered_set>

#include "base/text.hpp"
#include "support/memory.hpp"

namespace weft::test {
namespace {

using detail::printed;

TEST(TransportFlags, AreASet) {
  static_assert(static_cast<int>(Transport::CudaIpc) == 1 && static_cast<int>(Transport::Ethernet) == 10);
  TransportFlags flags = Transport::CudaIpc | Transport::IB3;
  EXPECT_TRUE(flags.has(Transport::IB3) && !flags.has(Transport::IB2) && flags.any() && !flags.all());
  EXPECT_EQ(flags.toBitset().to_ulong(), 0b100010U);
  EXPECT_EQ(flags & AllIBTransports, Transport::IB3);
  EXPECT_EQ(flags ^ Transport::IB3, Transport::CudaIpc);
  EXPECT_TRUE((Transport::IB0 & Transport::IB1).none() && NoTransports.none() && (~NoTransports).all());
  EXPECT_EQ((Transport::IB0 ^ Transport::IB1).count(), 2U);
  ((flags |= Transport::Ethernet) &= ~TransportFlags(Transport::IB3)) ^= Transport::CudaIpc;
  EXPECT_EQ(flags, Transport::Ethernet);
  EXPECT_NE(flags, NoTransports);
  EXPECT_EQ(AllIBTransports.count(), 8U);
  EXPECT_EQ((std::unordered_set<TransportFlags>{flags, Transport::Ethernet, AllTransports}.size()), 2U);
}

TEST(Types, Print) {
  EXPECT_EQ(printed(Transport::IB7) + " " + printed(Transport::Auto), "IB7 Auto");
  EXPECT_EQ(printed(Device(DeviceType::GPU, 3)) + ", " + printed(Device(DeviceType::CPU)), "GPU 3, CPU");
  EXPECT_EQ(version(), detail::text("{}.{}.{}", WEFT_MAJOR, WEFT_MINOR, WEFT_PATCH));
}

TEST(Handles, ThatAreEmptyThrow) {
  EXPECT_FAILS(Endpoint().transport(), "Endpoint is empty");
  EXPECT_FAILS(RegisteredMemory().data(), "RegisteredMemory is empty");
  EXPECT_FAILS(Connection().flush(), "Connection is empty");
  EXPECT_FAILS(Semaphore().connection(), "Semaphore is empty");
  EXPECT_FAILS(SemaphoreStub{Connection()}, "Connection is empty");
  EXPECT_FAILS(TeamBuffer().data(), "TeamBuffer is empty");
}

TEST(Descriptors, KeepWhatTheyWereGiven) {
  runAlone([] {
    const EndpointConfig::Ib ib(9, 2, 3, 64, 4, 128, 8, 16, EndpointConfig::Ib::Mode::HostNoAtomic);
    const Endpoint made = Context::create()->createEndpoint({Transport::Auto, DeviceType::CPU, 5, ib});
    const Endpoint copy = Endpoint::deserialize(made.serialize());
    EXPECT_EQ(copy.transport(), Transport::Auto);
    EXPECT_EQ(copy.device().type, DeviceType::CPU);
    EXPECT_EQ(copy.maxWriteQueueSize(), 5);
    EXPECT_EQ(std::memcmp(&copy.config().ib, &ib, sizeof ib), 0);
    EXPECT_EQ(std::pair(copy.hostHash(), copy.pidHash()), std::pair(made.hostHash(), made.pidHash()));
  });
}

TEST(Descriptors, ThatAreCutOrForeignAreRejected) {
  runAlone([] {
    const auto context = Context::create();
    int word = 0;
    const Endpoint endpoint = context->createEndpoint(Transport::SharedMemory);
    const std::array<Bytes, 3> sealed{endpoint.serialize(),
                                      context->registerMemory(&word, 4, AllTransports).serialize(),
                                      SemaphoreStub(context->connect(endpoint, endpoint)).serialize()};
    const std::array<std::function<void(const Bytes&)>, 3> readers{Endpoint::deserialize, RegisteredMemory::deserialize,
                                                                   SemaphoreStub::deserialize};
    for (size_t kind = 0; kind < 3; ++kind) {
      const Bytes& whole = sealed[kind];
      for (size_t size = 0; size < whole.size(); ++size)
        EXPECT_FAILS(readers[kind](slice(whole, 0, size)), "cut short");
      EXPECT_FAILS(readers[kind](sealed[(kind + 1) % 3]), "these bytes are a serialized");
      EXPECT_FAILS(readers[kind](noise(whole.size(), kind)), "Weft did not write them");
      EXPECT_FAILS(readers[kind](patched(whole, 6, {9})), "version 9");
      EXPECT_FAILS(readers[kind](patched(whole, 30, noise(8, 0))), "damaged");
    }
  });
}

TEST(Transports, ThatTheHostLacksFailOnlyWhenUsed) {
  runAlone([] {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    const auto context = Context::create();
    int word = 0;
    EXPECT_EQ(context->registerMemory(&word, sizeof word, AllTransports).transports(), AllTransports);
    EXPECT_FAILS(context->createEndpoint(Transport::IB0), "no InfiniBand NIC for IB0");
    EXPECT_FAILS(context->createEndpoint(Transport::CudaIpc), "CudaIpc is not available", "no GPU");
    EXPECT_FAILS(Buffer({DeviceType::GPU, 0}, 8), "no GPU");
    const Endpoint endpoint = context->createEndpoint(Transport::Auto);
    EXPECT_EQ(endpoint.device().type, DeviceType::CPU);
    EXPECT_EQ(context->connect(endpoint, endpoint).transport(), Transport::SharedMemory);
  });
}

}  // namespace
}  // namespace weft::test
