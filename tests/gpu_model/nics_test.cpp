// GPUs on the model of the CUDA driver, with the model of a NIC. Together they show what needs two kinds of memory.

#include "support/nics.hpp"

#include <numeric>
#include <weft/buffer.hpp>

#include "gpu_model/hosts.hpp"
#include "transport/rdma.hpp"

namespace weft::test {
namespace {

constexpr ModelHost kTwoLoneDevices{"TwoLoneDevices", 2, 1, Link::None, Link::None};

/// Sums across two hosts, and gives `check` the counters of each.
void sumAcrossHosts(Rdma rdma, const std::function<void(const NicModelCounters&)>& check) {
  Environment environment;
  useNics(environment, rdma, "link=ib");
  environment.set("WEFT_IB_DISABLE", "off");
  environment.set("WEFT_COMM_ID", "127.0.0.1:" + std::to_string(20'000 + getpid() % 10'000));
  const UniqueId id = randomId();
  runProcesses(2, [&](int rank) {
    constexpr size_t kCount = 700'000;
    setenv("WEFT_HOSTID", rank == 0 ? "left" : "right", 1);
    const Device device{DeviceType::GPU, kTwoLoneDevices.enter(rank)};
    Team team(meet(id, rank, 2), {device, std::chrono::seconds(60)});
    const Buffer buffer(device, kCount * sizeof(int));
    const std::span numbers(static_cast<int*>(buffer.data()), kCount);
    std::iota(numbers.begin(), numbers.end(), rank);
    team.allReduce(buffer.data(), buffer.data(), kCount, DataType::Int32);
    team.synchronize();
    int expected = -1;
    EXPECT_TRUE(std::ranges::all_of(numbers, [&](int sum) { return sum == (expected += 2); }));
    check(model::counters());
  });
}

TEST(TeamsOnBothModels, SendSlotsToDeviceMemoryWithNoFenceOrRead) {
  sumAcrossHosts(Rdma::Host, [](const NicModelCounters& counted) {
    EXPECT_GT(counted.peerMemoryRegistrations, 0U);
    EXPECT_EQ(std::tuple(counted.fenced, counted.reads, counted.writesWithImmediate), std::tuple(0U, 0U, 0U));
  });
}

TEST(TeamsOnBothModels, ReadBehindEachSlotWhereSignalsAreNoAtomics) {
  sumAcrossHosts(Rdma::NoAtomic, [](const NicModelCounters& counted) {
    EXPECT_GT(counted.reads, 0U);
    EXPECT_EQ(counted.fetchAdds, 0U);
  });
}

TEST(TeamsOnBothModels, KeepTheirSlotsInHostMemoryWhereTheNicCannotReachTheDevice) {
  sumAcrossHosts(Rdma::Staged, [](const NicModelCounters& counted) {
    EXPECT_EQ(std::tuple(counted.peerMemoryRegistrations, counted.fenced, counted.writesWithImmediate),
              std::tuple(0U, 0U, 0U));
  });
}

TEST(NicReportsOnBothModels, SayWhetherTheNicCanRegisterDeviceMemory) {
  for (const bool can : {true, false}) {
    Environment environment;
    useNics(environment, Rdma::Host, can ? "" : "peermem=0");
    environment.set("WEFT_IB_DISABLE", "off");
    runAlone([&] {
      const Device device{DeviceType::GPU, kTwoLoneDevices.enter(0)};
      const detail::NicReport chosen = detail::rdmaTransport().explainNicChoice(device).front();
      EXPECT_EQ(std::tuple(chosen.isChosen, chosen.usesGpuDirect, chosen.advice.empty()), std::tuple(true, can, can));
    });
  }
}

}  // namespace
}  // namespace weft::test
