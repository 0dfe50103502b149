// Teams, channels and heaps on hosts with several GPUs.

#include <numeric>
#include <thread>
#include <weft/buffer.hpp>
#include <weft/internal/diagnosis.hpp>
#include <weft/memory_channel.hpp>
#include <weft/port_channel.hpp>
#include <weft/symmetric_heap.hpp>

#include "experts/layer.hpp"
#include "gpu_model/hosts.hpp"
#include "gpu_model/runtime.hpp"
#include "platform/cuda/driver.hpp"
#include "platform/gpu.hpp"
#include "support/log_file.hpp"
#include "support/network.hpp"
#include "team/norm_call.hpp"

namespace weft::test {
namespace {

using HostRanks = ModelHost::Ranks;

constexpr ModelHost kDropsAcrossSockets{"DropsAcrossSockets", 4, 2, Link::Pcie, Link::Dropping};
constexpr std::array kModelHosts{ModelHost{"NvSwitch", 8, 8, Link::NvLink, Link::NvLink},
                                 ModelHost{"NvLinkPairs", 4, 2, Link::NvLink, Link::Pcie},
                                 ModelHost{"TwoSockets", 4, 2, Link::Pcie, Link::None},
                                 ModelHost{"NoPeerAccess", 3, 1, Link::None, Link::None},
                                 ModelHost{"OneVisible", 4, 2, Link::NvLink, Link::Pcie, HostRanks::SeeOne},
                                 ModelHost{"OneVisibleIsolated", 2, 2, Link::NvLink, Link::NvLink, HostRanks::Isolated},
                                 ModelHost{"OneProcess", 4, 2, Link::NvLink, Link::Pcie, HostRanks::OneProcess},
                                 ModelHost{"OneProcessTwoSockets", 4, 2, Link::Pcie, Link::None, HostRanks::OneProcess},
                                 kDropsAcrossSockets,
                                 ModelHost{"OneProcessDrops", 4, 2, Link::Pcie, Link::Dropping, HostRanks::OneProcess},
                                 ModelHost{"OlderDriver", 2, 2, Link::NvLink, Link::NvLink, HostRanks::SeeAll, 12020}};

class Topologies : public testing::TestWithParam<ModelHost> {};
INSTANTIATE_TEST_SUITE_P(, Topologies, testing::ValuesIn(kModelHosts),
                         [](const auto& each) { return each.param.name; });

/// A lost write would else show only after two minutes.
Team formOnModel(const Rank& self) { return Team(self.bootstrap, {self.device, std::chrono::seconds(20)}); }

void expectSums(const Rank& self, Team& team, void* memory, size_t count) {
  const std::span numbers(static_cast<int*>(memory), count);
  std::iota(numbers.begin(), numbers.end(), self.rank);
  team.allReduce(memory, memory, count, DataType::Int32);
  team.synchronize();
  int expected = self.size * (self.size - 1) / 2 - self.size;
  EXPECT_TRUE(std::ranges::all_of(numbers, [&](int sum) { return sum == (expected += self.size); })) << count;
}

TEST_P(Topologies, ATeamMapsWhatCarriesDataAndSumsRight) {
  GetParam().run([](Rank& self) {
    constexpr size_t kMost = 300'000;
    Team team = formOnModel(self);
    for (int peer = 0; peer < self.size; ++peer) {
      if (peer == self.rank) continue;
      using Kind = detail::PairTransport::Kind;
      EXPECT_EQ(detail::transportTo(team, peer).kind,
                GetParam().maps(0, self.size - 1) ? Kind::CudaIpc : Kind::HostMemory)
          << peer;
    }
    const Buffer plain(self.device, kMost * sizeof(int));
    for (const size_t count : {size_t{3}, size_t{20'000}, kMost}) expectSums(self, team, plain.data(), count);
    const TeamBuffer registered = team.allocate(kMost * sizeof(int));
    expectSums(self, team, registered.data(), kMost);
  });
}

TEST(OneProcessForTwoDevices, GrantsItsScratchAgainAfterASuspension) {
  ModelHost{"", 2, 2, Link::Pcie, Link::Pcie, HostRanks::OneProcess}.run([](Rank& self) {
    Team team = formOnModel(self);
    team.suspend();
    team.resume();
    expectSums(self, team, Buffer(self.device, sizeof(int)).data(), 1);
  });
}

/// Never freed.
void* allocateOnModel(const Rank& self, size_t bytes, bool isPooled) {
  const detail::cuda::DeviceScope scope(self.device.id);
  CUdeviceptr address = 0;
  EXPECT_EQ(isPooled ? WEFT_MODEL_CALL(cuMemAllocAsync)(&address, bytes, nullptr)
                     : WEFT_MODEL_CALL(cuMemAlloc)(&address, bytes),
            CUDA_SUCCESS);
  return detail::cuda::hostPointer(address);
}

/// Each rank with its neighbour in its group, and then with one in another.
void forEachPartner(const ModelHost& host, const std::function<void(Rank&, Communicator&, const Connection&)>& body) {
  host.run([&](Rank& self) {
    detail::requireGpu().makeCurrent(self.device.id);
    Communicator communicator(self.bootstrap);
    for (const int distance : {1, 2}) {
      const int peer = self.rank ^ distance;
      if (peer < self.size)
        body(self, communicator, communicator.connect({Transport::CudaIpc, self.device}, peer).get());
      self.bootstrap->barrier();
    }
  });
}

TEST_P(Topologies, APortChannelReachesEveryKindOfMemoryOfEveryPeer) {
  forEachPartner(GetParam(), [](Rank& self, Communicator& communicator, const Connection& connection) {
    constexpr size_t kWords = 1000;
    constexpr size_t kBytes = kWords * sizeof(int);
    const int peer = communicator.remoteRankOf(connection);
    const Buffer buffer(self.device, 2 * kBytes);
    for (void* memory :
         {buffer.data(), allocateOnModel(self, 2 * kBytes, false), allocateOnModel(self, 2 * kBytes, true)}) {
      auto* words = static_cast<int*>(memory);
      std::fill_n(words, kWords, self.rank + 1);
      const RegisteredMemory own = communicator.registerMemory(memory, 2 * kBytes, Transport::CudaIpc);
      communicator.sendMemory(own, peer);
      ProxyService proxy;
      const MemoryId theirs = proxy.addMemory(communicator.recvMemory(peer).get());
      const MemoryId ours = proxy.addMemory(own);
      const PortChannel channel = proxy.portChannel(proxy.buildAndAddSemaphore(communicator, connection), theirs, ours);
      proxy.startProxy();
      EXPECT_TRUE(channel.deviceHandle().putWithSignalAndFlush(kBytes, 0, kBytes) && channel.deviceHandle().wait());
      proxy.stopProxy();
      EXPECT_EQ(std::count(words + kWords, words + 2 * kWords, peer + 1), kWords);
    }
  });
}

TEST(ModelCopies, WithinOneDeviceAreExactAndInOrderAtAnyLength) {
  kModelHosts[0].run([](Rank& self) {
    constexpr size_t kPart = 512;
    detail::requireGpu().makeCurrent(self.device.id);
    const auto context = Context::create();
    const Endpoint one = context->createEndpoint({Transport::CudaIpc, self.device});
    const Endpoint other = context->createEndpoint({Transport::CudaIpc, self.device});
    const Connection connection = context->connect(one, other);
    const Buffer buffer(self.device, 4 * kPart);
    auto* bytes = static_cast<char*>(buffer.data());
    std::fill_n(bytes, kPart, 1);
    const RegisteredMemory memory = context->registerMemory(bytes, 4 * kPart, Transport::CudaIpc);
    connection.write(memory, kPart, memory, 0, 256);
    connection.write(memory, 2 * kPart, memory, kPart, 257);
    connection.write(memory, 3 * kPart, memory, 2 * kPart + 3, 5);
    connection.flush();
    EXPECT_EQ(std::count(bytes + kPart, bytes + 4 * kPart, 1), 256 + 256 + 5);
  });
}

TEST_P(Topologies, AMemoryChannelCountsEverySignalOrSaysThatItCannotMap) {
  forEachPartner(GetParam(), [](Rank& self, Communicator& communicator, const Connection& connection) {
    constexpr int kThreads = 3;
    constexpr int kSignals = 500;
    const ModelHost& host = GetParam();
    const int peer = communicator.remoteRankOf(connection);
    const Semaphore semaphore = communicator.buildSemaphore(connection, peer).get();
    if (!host.maps(self.rank, peer)) {
      if (host.link(self.rank, peer) == Link::Pcie) return;  // This direction works.
      EXPECT_FAILS(BaseMemoryChannel{semaphore}, host.across == Link::Dropping ? "lost data" : "");
      return;
    }
    const BaseMemoryChannel channel(semaphore);
    const BaseMemoryChannelDeviceHandle handle = channel.deviceHandle();
    const bool hasAtomics = host.link(self.rank, peer) == Link::NvLink;
    EXPECT_EQ(handle.semaphore_.sent_ == nullptr, hasAtomics);
    runThreads(kThreads, [&](int) {
      for (int count = 0; count < kSignals; ++count) handle.signal();
    });
    for (int count = 0; count < kThreads * kSignals; ++count) ASSERT_TRUE(handle.wait());
    EXPECT_FALSE(handle.semaphore_.poll());
  });
}

TEST_P(Topologies, AHeapLeavesAtomicsToTheOwnerWhereTheLinkHasNone) {
  GetParam().run([](Rank& self) {
    constexpr uint64_t kRounds = 5;
    const ModelHost& host = GetParam();
    SymmetricHeap heap(formOnModel(self), 1 << 20);
    uint64_t* counts = heap.allocate<uint64_t>(3);
    uint64_t* inbox = heap.allocate<uint64_t>(self.size);
    const SymmetricHeapDeviceHandle handle = heap.deviceHandle();
    const uint64_t own = self.rank + 1;
    for (int peer = 0; peer < self.size; ++peer) {
      for (uint64_t round = 0; round < kRounds; ++round) handle.fetchUpdate<AtomicOp::Add>(counts, 1, peer);
      EXPECT_TRUE(handle.putWithSignal(inbox + self.rank, &own, 1, counts + 1, 1, SignalOp::Add, peer));
      EXPECT_TRUE(handle.signal(counts + 2, 1, SignalOp::Set, peer));
    }
    EXPECT_TRUE(handle.waitUntil(counts + 1, Comparison::Equal, self.size));
    for (int peer = 0; peer < self.size; ++peer) EXPECT_EQ(inbox[peer], peer + 1);
    EXPECT_TRUE(handle.barrier());
    for (int peer = 0; peer < self.size; ++peer) EXPECT_GE(handle.load(counts, peer), kRounds * self.size);
    heap.barrier();
    EXPECT_EQ(counts[0], kRounds * self.size);

    uint64_t asked = 0;
    for (int owner = 0; owner < self.size; ++owner) {
      if (owner != self.rank && host.ranks != HostRanks::OneProcess) continue;
      for (int peer = 0; peer < self.size; ++peer) {
        if (peer != owner && !(host.maps(peer, owner) && host.link(peer, owner) == Link::NvLink)) asked += kRounds + 1;
      }
    }
    EXPECT_EQ(gpu_model::atomicsForPeers(), asked);
  });
}

TEST_P(Topologies, ExpertsGetTheirRowsAndSumsOverWhatIsMapped) {
  GetParam().run([](Rank& self) {
    const ExpertOptions options{6, 4200, 3, 9, 1, true};
    const Team team = formOnModel(self);
    const ExpertBuffer buffer(team, options);
    for (uint64_t seed = 0; seed < 3; ++seed) {
      Layer layer(self, buffer, options, randomShape(seed, self.size, options));
      layer.finish = [&] { team.synchronize(); };
      layer.expectRight();
    }
  });
}

TEST_P(Topologies, AnRmsNormIsRightByTheAlgorithmsForSmallAndLargeCalls) {
  GetParam().run([](Rank& self) {
    Team team = formOnModel(self);
    for (const size_t tokens : {1, 20, 300}) {
      const NormCall call(self, {.tokens = tokens,
                                 .hidden = 2560,
                                 .type = DataType::Float32,
                                 .fp8Scales = tokens == 1 ? Fp8Scales::PerGroup : Fp8Scales::None});
      call.make(team);
      team.synchronize();
      call.expectRight();
    }
  });
}

TEST(MappingOfAnAllocation, ForTheWrongDeviceIsAnErrorOrTakesTheOwnersHelp) {
  ModelHost{"", 2, 2, Link::NvLink, Link::NvLink}.run([](Rank& self) {
    const int peer = 1 - self.rank;
    auto* words = static_cast<int*>(allocateOnModel(self, 2 * sizeof(int), false));
    words[0] = self.rank + 1;
    Communicator communicator(self.bootstrap);
    const Connection connection = communicator.connect({Transport::CudaIpc, self.device}, peer).get();
    const RegisteredMemory own = communicator.registerMemory(words, 2 * sizeof(int), Transport::CudaIpc);
    communicator.sendMemory(own, peer);
    const RegisteredMemory theirs = communicator.recvMemory(peer).get();  // This thread has chosen no GPU.
    const Semaphore semaphore = communicator.buildSemaphore(connection, peer).get();
    if (self.rank == 1) {
      EXPECT_FAILS(MemoryChannel(semaphore, theirs, own), "mapped for GPU 0", "cudaSetDevice");
    }
    connection.write(theirs, sizeof(int), own, 0, sizeof(int));
    connection.flush();
    self.bootstrap->barrier();
    EXPECT_EQ(words[1], peer + 1);
  });
}

TEST(OneProcessForTwoDevices, GrantsAPeersMemoryAsItIsReceived) {
  ModelHost{"", 2, 2, Link::NvLink, Link::NvLink, HostRanks::OneProcess}.run([](Rank& self) {
    const int peer = 1 - self.rank;
    detail::requireGpu().makeCurrent(self.device.id);
    const Buffer buffer(self.device, sizeof peer);
    Communicator communicator(self.bootstrap);
    const RegisteredMemory own = communicator.registerMemory(buffer.data(), buffer.size(), Transport::CudaIpc);
    communicator.sendMemory(own, peer);
    detail::copyWith(self.device, communicator.recvMemory(peer).get().data(), &self.rank, sizeof self.rank);
    self.bootstrap->barrier();
    EXPECT_EQ(*static_cast<int*>(buffer.data()), peer);
  });
}

TEST(MappingProof, AlsoCoversMemoryThatWasMappedBeforeTheConnection) {
  ModelHost{"", 2, 1, Link::Pcie, Link::Dropping}.run([](Rank& self) {
    const int peer = 1 - self.rank;
    detail::requireGpu().makeCurrent(self.device.id);
    const Buffer buffer(self.device, 2 * sizeof(int));
    auto* words = static_cast<int*>(buffer.data());
    words[0] = self.rank + 1;
    Communicator communicator(self.bootstrap);
    const RegisteredMemory own = communicator.registerMemory(words, buffer.size(), Transport::CudaIpc);
    communicator.sendMemory(own, peer);
    const RegisteredMemory theirs = communicator.recvMemory(peer).get();
    const Connection connection = communicator.connect({Transport::CudaIpc, self.device}, peer).get();
    connection.write(theirs, sizeof(int), own, 0, sizeof(int));
    connection.flush();
    self.bootstrap->barrier();
    EXPECT_EQ(words[1], peer + 1);
  });
}

TEST(MappingProof, CoversMemoryOnAGpuThatIsNoEndOfTheConnection) {
  for (const HostRanks ranks : {HostRanks::SeeAll, HostRanks::OneProcess}) {
    ModelHost{"", 4, 2, Link::Pcie, Link::Dropping, ranks}.run([](Rank& self) {
      const int peer = self.rank ^ 1;
      detail::requireGpu().makeCurrent(self.device.id);
      const Buffer near(self.device, sizeof(int));
      const Buffer far({DeviceType::GPU, self.device.id ^ 2}, sizeof(int));
      *static_cast<int*>(near.data()) = self.rank + 1;
      Communicator communicator(self.bootstrap);
      const Connection connection = communicator.connect({Transport::CudaIpc, self.device}, peer).get();
      const RegisteredMemory source = communicator.registerMemory(near.data(), near.size(), Transport::CudaIpc);
      const RegisteredMemory target = communicator.registerMemory(far.data(), far.size(), Transport::CudaIpc);
      communicator.sendMemory(target, peer);
      connection.write(communicator.recvMemory(peer).get(), 0, source, 0, sizeof(int));
      connection.flush();
      self.bootstrap->barrier();
      EXPECT_EQ(*static_cast<int*>(far.data()), peer + 1);
    });
  }
}

TEST(MappingProof, SaysWhichRanksLostDataAndWhatToChange) {
  const LogFile log;
  kDropsAcrossSockets.run([&](Rank& self) {
    log.use();
    const Team team = formOnModel(self);
    for (const Team& each : {team, formOnModel(self)}) {
      const detail::PairTransport across = detail::transportTo(each, self.rank ^ 2);
      EXPECT_NE(across.reason.find("lost data"), std::string::npos) << across.reason;
      EXPECT_NE(across.remedy.find("ACS"), std::string::npos) << across.remedy;
    }
  });
  EXPECT_TRUE(log.has("rank 0 reaches rank 2 through shared host memory")) << log.read();
  EXPECT_TRUE(log.has("lost data")) << log.read();
}

class Containers : public InOwnNetwork {};

TEST_F(Containers, StartWithOneHostIdAndSayThatNvLinkGoesUnused) {
  const LogFile log;
  run([&] {
    const std::string first = std::to_string(getpid());
    runProcesses(2, [&](int rank) {
      if (rank == 1) {
        ASSERT_EQ(unshare(CLONE_NEWNET), 0);
        shell("set -e; ip link set lo up; ip link add pod type veth peer name pod netns " + first +
              "; ip address add 10.2.0.2/24 dev pod; ip link set pod up");
      } else {
        shell(
            "timeout 20 sh -c 'until ip address add 10.2.0.1/24 dev pod 2>/dev/null; do sleep 0.01; done' && "
            "ip link set pod up");
      }
      log.use();
      setenv("NCCL_HOSTID", "machine", 1);
      setenv("WEFT_SOCKET_IFNAME", "=pod", 1);
      setenv("WEFT_SECRET", "of the two containers", 1);
      const int device = ModelHost{"", 2, 2, Link::NvLink, Link::NvLink}.enter(rank);
      const Rank self{rank, 2, {DeviceType::GPU, device}, std::make_shared<TcpBootstrap>(rank, 2), nullptr};
      self.bootstrap->initialize("10.2.0.1:29500", 20);
      Team team = formOnModel(self);
      expectSums(self, team, Buffer(self.device, sizeof(int)).data(), 1);
      EXPECT_NE(detail::transportTo(team, 1 - rank).remedy.find("one network namespace"), std::string::npos);
    });
  });
  EXPECT_TRUE(log.has("different containers of one machine")) << log.read();
}

}  // namespace
}  // namespace weft::test
