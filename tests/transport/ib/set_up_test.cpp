// Choosing NICs, ports and GIDs, and what is said when there are none.

#include <sys/resource.h>

#include <climits>
#include <weft/port_channel.hpp>
#include <weft/semaphore.hpp>
#include <weft/utils.hpp>

#include "base/deadline.hpp"
#include "transport/ib/ib_endpoint.hpp"
#include "transport/ib/loop.hpp"
#include "transport/ib/verbs/ip_subnet.hpp"
#include "transport/ib/verbs/nic.hpp"
#include "transport/ib/verbs/queue_pair.hpp"

namespace weft::test {
namespace {

using Ib = EndpointConfig::Ib;

void expectRefusal(const Ib& ib, const std::vector<std::string>& words) {
  const auto context = Context::create();
  EXPECT_TRUE(failsWith([&] { context->createEndpoint({Transport::IB0, DeviceType::CPU, -1, ib}); }, words));

  // The other transports keep working, also for memory that is registered for all.
  std::array<uint64_t, 2> words64{7, 0};
  const RegisteredMemory memory = context->registerMemory(words64.data(), sizeof words64, AllTransports);
  const Endpoint end = context->createEndpoint({Transport::Ethernet, DeviceType::CPU});
  context->connect(end, end).write(memory, memory, {{8, 0, 8}}).wait();
  EXPECT_EQ(words64[1], 7U);
}

Ib with(int Ib::* field, int value) {
  Ib ib;
  ib.*field = value;
  return ib;
}

TEST(ModelSetUp, APeersPairNumberMustFitIn24Bits) {
  runWithNics(Rdma::Host, "", [] {
    const detail::ib::Port port = detail::ib::Port::open(0, "mlx5_0", detail::ib::Options({}));
    EXPECT_FAILS(detail::ib::QueuePair(port, {}).connect(port.address, {1 << 24, 0}), "24 bits");
    EXPECT_FAILS(detail::ib::QueuePair(port, {}).connect(port.address, {1, 1 << 24}), "24 bits");
  });
}

TEST(ModelSetUp, WhatIsMissingIsNamedWithWhatToChange) {
  const auto check = [](Rdma rdma, const std::string& model, const Ib& ib, const std::vector<std::string>& words) {
    runWithNics(rdma, model, [&] { expectRefusal(ib, words); });
  };
  check(Rdma::Host, "nics=0", {}, {"no InfiniBand NIC for IB0", "/dev/infiniband", "Ethernet"});
  check(Rdma::Host, "", with(&Ib::deviceIndex, 9), {"IB9", "this host has mlx5_0, mlx5_1"});
  check(Rdma::Host, "down=1", {}, {"mlx5_0 port 1 is down", "cable", "WEFT_HCA_DEVICES"});
  check(Rdma::Host, "ports=2,down=2", {}, {"each port of mlx5_0 is down"});
  check(Rdma::Host, "ports=2,down=1", with(&Ib::port, 1), {"mlx5_0 port 1 is down"});
  check(Rdma::Host, "", with(&Ib::port, 2), {"no port 2"});
  check(Rdma::Host, "link=roce,gids=link-local", {}, {"no routable RoCE v2 GID", "IP address", "WEFT_IB_GID_INDEX"});
  check(Rdma::Host, "link=roce", with(&Ib::gidIndex, 9), {"no GID at index 9", "gidIndex"});
  check(Rdma::Host, "", with(&Ib::maxSendWr, 0), {"maxSendWr must be at least 1"});
  check(Rdma::Host, "", with(&Ib::maxCqSize, INT_MAX), {"maxCqSize", "mlx5_0 allows at most"});
  check(Rdma::Reliable, "mlx5=0", {}, {"needs an mlx5 NIC", "WEFT_IBV_MODE=host"});

  for (const auto& [setting, value, word] :
       {std::array{"WEFT_IBV_SO", "libnothing.so", "libnothing.so could not be loaded"},
        {"WEFT_HCA_DEVICES", "mlx5_7", "no NIC \"mlx5_7\""},
        {"WEFT_IBV_MODE", "fast", "WEFT_IBV_MODE"},
        {"WEFT_IB_QUEUE_DEPTH", "1000", "a power of two"},
        {"WEFT_IB_STRIPES", "9", "from 1 to 8"}}) {
    Environment environment;
    useNics(environment, Rdma::Host);
    environment.set(setting, value);
    runAlone([word = word] { expectRefusal({}, {word}); });
  }
}

TEST(ModelSetUp, ALowMemoryLockLimitIsNamedAtEitherEndAndIsNoFault) {
  runWithNics(Rdma::Host, "memlock=3000000", [] {
    const rlimit low{8 << 20, 8 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
    NicLoop loop;
    Bytes large(4 << 20);
    const RegisteredMemory memory = loop.context->registerMemory(large.data(), large.size(), AllTransports);
    EXPECT_FAILS(loop.client.write(loop.remote, 0, memory, 0, 8), "mlx5_0 could not register 4194304 bytes", "8192 KiB",
                 "ulimit -l");
    EXPECT_FAILS(loop.client.write(memory, 0, loop.local, 0, 8), "the peer", "mlx5_1 could not register", "ulimit -l");
    EXPECT_TRUE(loop.works());
  });
}

TEST(ModelSetUp, WhatANicCannotDoIsNamedOrAvoided) {
  runWithNics(Rdma::Dynamic, "dc=0", [] {
    NicLoop loop;
    const Semaphore semaphore{SemaphoreStub(loop.client), SemaphoreStub(loop.server)};
    EXPECT_FAILS(ProxyService().addSemaphore(semaphore), "dynamic connections", "WEFT_IB_CONNECTION=reliable");
    EXPECT_TRUE(loop.works());
  });
  runWithNics(Rdma::Host, "atomics=0,max_inline=0", [] {
    EXPECT_FAILS(NicLoop(), "mlx5_0 has no atomics", "WEFT_IBV_MODE=host-no-atomic");
    unsetenv("WEFT_IBV_MODE");
    NicLoop loop;
    EXPECT_EQ(loop.client.fetchAdd(loop.remote, 0, 5).get(), 0U);
    EXPECT_EQ(loop.target[0], 5);
    EXPECT_TRUE(loop.works());
    EXPECT_EQ(model::counters().fetchAdds + model::counters().inlined, 0U);
  });
}

TEST(ModelSetUp, PicksTheFirstActivePortAndARoutableGid) {
  runWithNics(Rdma::Host, "link=roce,ports=3,down=1", [] {
    EXPECT_TRUE(NicLoop().works());
    EXPECT_EQ(model::counters().latestHostQp.port, 2U);
    EXPECT_EQ(model::counters().latestHostQp.gidIndex, 3U);
    setenv("MSCCLPP_IB_GID_INDEX", "1", 1);
    EXPECT_TRUE(NicLoop().works());
    EXPECT_EQ(model::counters().latestHostQp.gidIndex, 1U);
  });
}

TEST(ModelSetUp, PicksAPartitionOfWhichThePortIsAFullMember) {
  runWithNics(Rdma::Host, "link=ib,pkeys=7fff:0:8005,retry_ms=1", [] {
    EXPECT_TRUE(NicLoop().works());
    EXPECT_EQ(model::counters().latestHostQp.pkeyIndex, 2U);
    setenv("WEFT_IB_PKEY_INDEX", "1", 1);
    EXPECT_FAILS(NicLoop(), "no partition key at index 1");
    setenv("WEFT_IB_PKEY_INDEX", "0", 1);
    EXPECT_FAILS(NicLoop(), "partition key 0x7fff", "WEFT_IB_PKEY_INDEX");
  });
}

TEST(ModelSetUp, AutoSendsFromTheNicOnThePeersRail) {
  const auto sendAcross = [](const char* rails, const char* railBits, size_t expectedNic) {
    Environment environment;
    useNics(environment, Rdma::Host, std::string("link=roce,nics=3,retry_ms=1,") + rails);
    environment.set("WEFT_IB_DISABLE", "off");
    environment.set("WEFT_IB_RAIL_BITS", railBits);
    runAlone([&] {
      NicLoop loop({}, 64 << 10, {Transport::Auto, Transport::IB2});
      EXPECT_TRUE(loop.works());
      EXPECT_EQ(model::counters().bytesByNic[expectedNic], 64U << 10U);
    });
  };
  sendAcross("rails=3", "16", 2);
  sendAcross("rails=1", "16", 0);
  sendAcross("rails=1", "0", 0);
}

TEST(IpSubnets, ComeFromTheInterfaceThatHasTheAddress) {
  using Ip = std::array<uint8_t, 4>;
  EXPECT_EQ(detail::ib::prefixLengthOf(Ip{127, 0, 0, 1}), 8);
  EXPECT_EQ(detail::ib::prefixLengthOf(Ip{127, 0, 0, 2}), 0);
  EXPECT_TRUE(detail::ib::sharePrefix(Ip{10, 0, 16, 1}, Ip{10, 0, 31, 9}, 20));
  EXPECT_FALSE(detail::ib::sharePrefix(Ip{10, 0, 16, 1}, Ip{10, 0, 31, 9}, 21));
}

TEST(ModelSetUp, ANicThatWasNamedStaysOnItsRailAndItsFaultSaysSo) {
  runWithNics(Rdma::Host, "link=roce,rails=2,retry_ms=1", [] {
    setenv("WEFT_IB_RAIL_BITS", "16", 1);
    EXPECT_FAILS(NicLoop().works(), "transport retries exceeded", "rails", "WEFT_IB_RAIL_BITS");
  });
}

TEST(ModelSetUp, NcclsListChoosesNics) {
  runWithNics(Rdma::Host, "nics=11,ports=2", [] {
    const auto numbersUnder = [](const char* list) {
      setenv("NCCL_IB_HCA", list, 1);
      std::string numbers;
      for (const std::string& name : detail::rdmaTransport().nicNames()) numbers += name.substr(name.find('_'));
      return numbers;
    };
    EXPECT_EQ(numbersUnder("mlx5_1"), "_1_10");
    EXPECT_EQ(numbersUnder("=mlx5_3,mlx5_1,,mlx4"), "_1_3");
    EXPECT_EQ(numbersUnder("^mlx5_1,mlx5_0"), "_2_3_4_5_6_7_8_9");
    EXPECT_EQ(numbersUnder("^=mlx5_1,mlx5_0"), "_2_3_4_5_6_7_8_9_10");
    EXPECT_EQ(numbersUnder("=mlx5_0:1,mlx5_1:2:0,mlx5_2:3,mlx5_3:"), "_0_1_3");
    EXPECT_EQ(numbersUnder("^mlx5:1,mlx5_1:2"), "_0_2_3_4_5_6_7_8_9");
    EXPECT_EQ(numbersUnder("="), numbersUnder("mlx5"));

    EXPECT_EQ(numbersUnder("^mlx"), "");
    EXPECT_FAILS(getIBDeviceName(Transport::IB0), "NCCL_IB_HCA allows none");
    unsetenv("WEFT_IB_DISABLE");
    EXPECT_NO_THROW(Context::create()->createEndpoint({Transport::Auto, DeviceType::CPU}));
    setenv("WEFT_HCA_DEVICES", "mlx5_4", 1);
    EXPECT_EQ(numbersUnder("^mlx"), "_4");
  });
}

TEST(ModelSetUp, NcclsListChoosesPorts) {
  runWithNics(Rdma::Host, "ports=3,down=1", [] {
    const auto portUnder = [](const char* list, const Ib& ib = {}) {
      setenv("NCCL_IB_HCA", list, 1);
      EXPECT_TRUE(NicLoop(ib).works());
      return model::counters().latestHostQp.port;
    };
    EXPECT_EQ(portUnder("mlx5:3"), 3U);
    EXPECT_EQ(portUnder("^mlx5:2"), 3U);
    EXPECT_EQ(portUnder("mlx5:3", with(&Ib::port, 2)), 2U);
    setenv("NCCL_IB_HCA", "mlx5:1", 1);
    EXPECT_FAILS(NicLoop(), "mlx5_0 port 1 is down");
  });
}

TEST(ModelSetUp, NcclsVariablesReachTheQueuePair) {
  runWithNics(Rdma::Host, "link=roce", [] {
    setenv("NCCL_IB_GID_INDEX", "1", 1);
    setenv("NCCL_IB_TC", "0x6a", 1);
    setenv("NCCL_IB_SL", "5", 1);
    setenv("NCCL_IB_TIMEOUT", "22", 1);
    setenv("NCCL_IB_RETRY_CNT", "4", 1);
    setenv("NCCL_IB_PKEY", "2", 1);
    EXPECT_TRUE(NicLoop().works());
    const auto made = model::counters().latestHostQp;
    EXPECT_EQ(std::tuple(made.gidIndex, made.trafficClass, made.serviceLevel), std::tuple(1U, 106U, 5U));
    EXPECT_EQ(std::tuple(made.timeout, made.retries, made.pkeyIndex), std::tuple(22U, 4U, 2U));
    setenv("NCCL_IB_PKEY", "9", 1);
    EXPECT_FAILS(NicLoop(), "no partition key at index 9", "NCCL_IB_PKEY");
  });
  runWithNics(Rdma::Host, "link=ib", [] {
    setenv("NCCL_IB_GID_INDEX", "3", 1);
    EXPECT_TRUE(NicLoop().works());
  });
}

TEST(ModelSetUp, EveryFieldAndSettingTakesEffect) {
  runWithNics(Rdma::Host, "link=roce,nics=10,ports=2", [] {
    setenv("WEFT_IB_SERVICE_LEVEL", "3", 1);
    setenv("WEFT_IB_TRAFFIC_CLASS", "104", 1);
    setenv("WEFT_IB_TIMEOUT", "20", 1);
    const Ib ib(9, 2, 2, 50, 7, 40, 3, 5, Ib::Mode::HostNoAtomic);
    model::pause(true);
    NicLoop loop(ib);
    std::vector<Segment> segments;
    for (uint64_t at = 0; at < 2000; at += 2) segments.push_back({at, at, 1});
    const Request request = loop.client.write(loop.remote, loop.local, segments);
    EXPECT_EQ(model::counters().mostOutstanding, 40U);
    model::pause(false);
    request.wait();
    EXPECT_EQ(loop.client.fetchAdd(loop.remote, 4096, 1).get(), 0U);

    const NicModelCounters counted = model::counters();
    EXPECT_GE(counted.bytesByNic[9], 1000U);
    EXPECT_EQ(counted.bytesByNic[0], 0U);
    EXPECT_EQ(counted.longestChain, 5U);
    EXPECT_EQ(counted.fetchAdds, 0U);
    EXPECT_GT(counted.writesWithImmediate, 0U);
    const auto& made = counted.latestHostQp;
    EXPECT_EQ(std::tuple(made.port, made.gidIndex, made.maxRecvWr), std::tuple(2U, 2U, 3U));
    EXPECT_EQ(std::tuple(made.serviceLevel, made.trafficClass, made.timeout), std::tuple(3U, 104U, 20U));
  });
  runWithNics(Rdma::Host, "", [] {
    NicLoop loop({-1, -1, -1, 12, 7});
    EXPECT_TRUE(loop.works());
    model::pause(true);
    for (size_t at = 0; at < 240; at += 8) loop.client.write(loop.remote, at, loop.local, 0, 8);
    EXPECT_EQ(model::counters().mostOutstanding, 12U);
    EXPECT_EQ(model::counters().largestPoll, 7U);
    model::pause(false);
  });
}

TEST(ModelSetUp, AutoTakesANicBetweenHostsIfBothEndsHaveOne) {
  const auto connectWith = [](const char* modelOfRank1, Transport expected) {
    Environment environment;
    useNics(environment, Rdma::Host, "link=ib");
    environment.set("WEFT_IB_DISABLE", "off");
    const UniqueId id = randomId();
    const std::string address = "127.0.0.1:" + std::to_string(20'000 + getpid() % 10'000);
    environment.set("WEFT_COMM_ID", address);
    runProcesses(2, [&](int index) {
      setenv("WEFT_HOSTID", index == 0 ? "left" : "right", 1);
      if (index == 1) setenv("NIC_MODEL", modelOfRank1, 1);
      Rank self{index, 2, DeviceType::CPU, meet(id, index, 2), nullptr};
      Pair pair(self, Transport::Auto);
      EXPECT_EQ(pair.connection.transport(), expected);
      const Block block = Block::plain(self, 16);
      block.write(noise(8, index));
      const auto [local, remote] = pair.exchange(block);
      pair.connection.write(remote, local, {{8, 0, 8}}).wait();
      self.settle();
      EXPECT_TRUE(sameBytes(block.read(8, 8), noise(8, pair.peer)));
    });
  };
  // The second is a full member of another partition only, but a limited one of rank 0's.
  for (const char* other : {"link=ib", "link=ib,pkeys=7fff:8005"}) connectWith(other, Transport::IB0);
  for (const char* other : {"nics=0", "down=1", "link=roce", "link=ib,pkeys=8005"})
    connectWith(other, Transport::Ethernet);
}

TEST(ModelSetUp, AutoTakesAFastNicAndTheLinkLayerWithTheMostBandwidth) {
  for (const auto& [model, expected] : {std::pair("link=ib,nics=3,speeds=25:400:400", Transport::IB1),
                                        {"link=ib,nics=2,roce_nics=1", Transport::IB1},
                                        {"link=ib,nics=3,roce_nics=6", Transport::IB1}}) {
    runWithNics(Rdma::Host, model, [&] { EXPECT_EQ(getIBTransportNearest(DeviceType::CPU), expected) << model; });
  }
}

TEST(ModelSetUp, DataHasRelaxedOrderingUnlessThatIsTurnedOffAndSemaphoresNever) {
  runWithNics(Rdma::Host, "", [] {
    NicLoop loop;
    const SemaphoreStub theirs(loop.server);
    Host2HostSemaphore(Semaphore(SemaphoreStub(loop.client), SemaphoreStub::deserialize(theirs.serialize()))).signal();
    EXPECT_TRUE(loop.works());
    EXPECT_EQ(model::counters().relaxedRegistrations, 2U);
    setenv("NCCL_IB_PCI_RELAXED_ORDERING", "0", 1);
    EXPECT_TRUE(NicLoop().works());
    EXPECT_EQ(model::counters().relaxedRegistrations, 2U);
  });
}

TEST(ModelSetUp, WhatCannotBePinnedIsPagedOnDemandOnlyWhereNothingCouldStageIt) {
  for (const Rdma rdma : {Rdma::Reliable, Rdma::Host}) {
    runWithNics(rdma, "odp=1,unpinnable=7777", [&] {
      EXPECT_TRUE(NicLoop({}, 7777).works());
      EXPECT_EQ(model::counters().onDemandRegistrations, rdma == Rdma::Reliable ? 2U : 0U);
    });
  }
}

TEST(ModelSetUp, ConnectionsAndMemoriesThatComeAndGoLeaveNothingBehind) {
  runWithNics(Rdma::NoAtomic, "", [] {
    const auto round = [] {
      NicLoop loop;
      EXPECT_TRUE(loop.works());
      loop.client.fetchAdd(loop.remote, 0, 1).get();
      const uint64_t regions = model::counters().liveRegions;
      for (int count = 0; count < 20; ++count) {
        const RegisteredMemory passing = loop.context->registerMemory(loop.target.data(), 100, Transport::IB0);
        loop.client.write(RegisteredMemory::deserialize(passing.serialize()), loop.local, {{0, 0, 100}}).wait();
      }
      EXPECT_EQ(model::counters().liveRegions, regions);
    };
    round();
    const auto count = [] { return std::pair(countInProc("fd"), countInProc("task")); };
    const auto before = count();
    for (int repeat = 0; repeat < 10; ++repeat) round();
    EXPECT_TRUE(detail::Deadline(std::chrono::seconds(10)).poll([&] { return count() <= before; }));
    const NicModelCounters left = model::counters();
    EXPECT_EQ(left.liveQps + left.liveCqs + left.liveRegions, 0U);
  });
}

}  // namespace
}  // namespace weft::test
