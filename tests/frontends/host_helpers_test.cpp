#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <mscclpp/numa.hpp>
#include <mscclpp/utils.hpp>

#include "support/nics.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

TEST(HostHelpers, TheHostsNameIsCutAtItsDelimiterAndLength) {
  std::array<char, 256> buffer{};
  ASSERT_EQ(gethostname(buffer.data(), buffer.size()), 0);
  const std::string name = buffer.data();
  EXPECT_EQ(mscclpp::getHostName(1024, '\0'), name);
  EXPECT_EQ(mscclpp::getHostName(1024, name.back()), name.substr(0, name.find(name.back())));
  EXPECT_EQ(mscclpp::getHostName(2, '\0'), name.substr(0, 1));
  EXPECT_FAILS(mscclpp::getHostName(0, '.'), "not 0");
}

TEST(HostHelpers, TheModelsNicsAreSortedByTheirNumbers) {
  runAlone([] {
    unsetenv("MSCCLPP_HCA_DEVICES");
    Environment environment;
    useNics(environment, Rdma::Host, "nics=11");
    EXPECT_EQ(mscclpp::getIBDeviceCount(), 11);
    EXPECT_EQ(mscclpp::getIBDeviceName(Transport::IB2), "mlx5_2");
    EXPECT_FAILS(mscclpp::getIBTransportByDeviceName("nosuchnic"), "nosuchnic", "this host has");
  });
}

TEST(HostHelpers, ASettingChoosesAndOrdersTheNics) {
  runAlone([] {
    unsetenv("WEFT_HCA_DEVICES");
    setenv("MSCCLPP_HCA_DEVICES", "mlx5_3, mlx5_1", 1);
    EXPECT_EQ(mscclpp::getIBDeviceCount(), 2);
    EXPECT_EQ(mscclpp::getIBDeviceName(Transport::IB1), "mlx5_1");
    EXPECT_EQ(mscclpp::getIBTransportByDeviceName("mlx5_3"), Transport::IB0);
    EXPECT_FAILS(mscclpp::getIBDeviceName(Transport::IB2), "IB2", "HCA_DEVICES lists mlx5_3, mlx5_1");
    EXPECT_FAILS(mscclpp::getIBDeviceName(Transport::Ethernet), "Ethernet is not");

    setenv("WEFT_HCA_DEVICES", "a,b,c,d,e,f,g,h,i", 1);
    EXPECT_EQ(mscclpp::getIBTransportByDeviceName("h"), Transport::IB7);
    EXPECT_FAILS(mscclpp::getIBTransportByDeviceName("i"), "end at IB7");
    for (const char* nonsense : {"a,,b", "a,"}) {
      setenv("WEFT_HCA_DEVICES", nonsense, 1);
      EXPECT_FAILS(mscclpp::getIBDeviceCount(), "WEFT_HCA_DEVICES", nonsense);
    }
  });
}

LABELLED_TEST(HostHelpers, BindingMovesTheThreadToTheCoresOfANode, "no-qemu") {
  const fs::path node = "/sys/devices/system/node/node0";
  if (!fs::exists(node / "cpu0")) GTEST_SKIP() << "skipped: this host does not list the cores of its NUMA nodes";
  runAlone([&] {
    const auto allowedCores = [] {
      cpu_set_t set;
      EXPECT_EQ(sched_getaffinity(0, sizeof set, &set), 0);
      std::vector<int> cores;
      for (int core = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &set)) cores.push_back(core);
      }
      return cores;
    };
    const std::vector<int> all = allowedCores();
    std::vector<int> near = all;
    std::erase_if(near, [&](int core) { return !fs::exists(node / ("cpu" + std::to_string(core))); });
    if (near.empty()) return;

    cpu_set_t one{};
    CPU_SET(all.back(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    mscclpp::numaBind(-1);
    EXPECT_EQ(allowedCores(), std::vector{all.back()});
    mscclpp::numaBind(0);
    EXPECT_TRUE(std::ranges::includes(allowedCores(), near));
    for (const int core : allowedCores()) EXPECT_TRUE(fs::exists(node / ("cpu" + std::to_string(core)))) << core;
  });
}

TEST(HostHelpers, NodesAndDevicesThatDoNotExistAreNamed) {
  runAlone([] {
    EXPECT_FAILS(mscclpp::numaBind(100'000), "no NUMA node 100000");
    EXPECT_FAILS(mscclpp::numaBind(-2), "no NUMA node -2");
    EXPECT_FAILS(mscclpp::getDeviceNumaNode(1000), "there is no GPU");
  });
}

}  // namespace
}  // namespace weft::test
