#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <mscclpp/env.hpp>
#include <mscclpp/numa.hpp>
#include <mscclpp/utils.hpp>
#include <set>

#include "base/errors.hpp"
#include "support/nics.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

static_assert(mscclpp::detail::TransportFlagsSize == static_cast<size_t>(Transport::NumTransports) &&
              std::is_same_v<mscclpp::detail::TransportFlagsBase, decltype(NoTransports.toBitset())>);
static_assert(std::is_class_v<mscclpp::BaseConnection>);
static_assert(mscclpp::operator|(Transport::IB0, Transport::IB1).has(Transport::IB1) &&
              mscclpp::operator&(Transport::IB0, Transport::IB1).none() &&
              mscclpp::operator^(Transport::IB0, Transport::IB0).none());
static_assert(static_cast<int>(mscclpp::DataType::FLOAT8_E4M3B15) == 8 &&
              static_cast<int>(mscclpp::DataType::AUTO) == 255);

/// The test program undoes what the headers do at its start. test_install.py checks that they do it.
void runWithMscclppTexts(const std::function<void()>& body) {
  runAlone([&] {
    detail::useMscclppTexts(true);
    body();
  });
}

struct OwnError : mscclpp::BaseError {
  explicit OwnError(int code) : BaseError(code) { message_ = "own " + std::to_string(errorCode_); }
  OwnError(const std::string& message, int code) : BaseError(message, code) { message_ += "!"; }
};

TEST(HostHelpers, ErrorsAndValuesPrintInMscclppsForm) {
  runWithMscclppTexts([] {
    EXPECT_STREQ(mscclpp::Error("late", ErrorCode::Timeout).what(), "late (mscclpp failure: Timeout)");
    EXPECT_STREQ(mscclpp::SysError("open", EMFILE).what(), "open (System failure: Too many open files)");
    EXPECT_STREQ(mscclpp::IbError("post", EINVAL).what(), "post (Ib failure: Invalid argument)");
    EXPECT_STREQ(mscclpp::BaseError("plain", 3).what(), "plain");
    EXPECT_STREQ(mscclpp::BaseError(3).what(), "");
    EXPECT_STREQ(mscclpp::BaseError(OwnError(3)).what(), "own 3");
    EXPECT_STREQ(OwnError("given", 3).what(), "given!");
    EXPECT_EQ(OwnError(3).getErrorCode(), 3);

    std::ostringstream out;
    for (int index = 0; index <= static_cast<int>(Transport::NumTransports); ++index) {
      mscclpp::operator<<(out, static_cast<Transport>(index)) << ' ';
    }
    out << Device(DeviceType::GPU, 0) << ' ' << Device(DeviceType::CPU);
    EXPECT_EQ(
        out.str(),
        "UNK IPC IB0 IB1 IB2 IB3 IB4 IB5 IB6 IB7 ETH SHM AUTO NUM Device(type=GPU, id=0) Device(type=CPU, id=-1)");
  });
}

TEST(HostHelpers, AnErrorThatTheLibraryPassesOnNamesItsKindOnce) {
  runWithMscclppTexts([] {
    try {
      detail::Fault::of(mscclpp::Error("late", ErrorCode::Timeout)).raise();
    } catch (const std::exception& error) {
      EXPECT_STREQ(error.what(), "late (mscclpp failure: Timeout)");
    }
    EXPECT_STREQ(detail::messageOf(OwnError(3)), "own 3");
    EXPECT_FAILS(mscclpp::getHostName(0, '.'), "not 0 (mscclpp failure: InvalidUsage)");
  });
}

TEST(HostHelpers, TheEnvironmentIsReadOnce) {
  runAlone([] {
    clearenv();
    setenv("HOME", "/home/user", 1);
    setenv("MSCCLPP_NCCL_LIB_PATH", "libnccl.so", 1);
    setenv("MSCCLPP_SOCKET_IFNAME", "lo", 1);
    setenv("MSCCLPP_CUDAIPC_USE_DEFAULT_STREAM", "", 1);
    setenv("MSCCLPP_FORCE_DISABLE_NVLS", "0", 1);
    setenv("MSCCLPP_IB_GID_INDEX", "3x", 1);
    EXPECT_FAILS(mscclpp::env(), "MSCCLPP_IB_GID_INDEX", "3x");
    setenv("MSCCLPP_IB_GID_INDEX", " 3 ", 1);
    const std::shared_ptr<mscclpp::Env> env = mscclpp::env();
    setenv("MSCCLPP_DEBUG", "INFO", 1);
    EXPECT_EQ(mscclpp::env(), env);
    EXPECT_EQ((std::vector{env->debug, env->ncclSharedLibPath, env->socketIfname, env->logLevel, env->logSubsys,
                           env->ibvMode, env->cacheDir}),
              (std::vector<std::string>{"", "libnccl.so", "lo", "ERROR", "ALL", "host", "/home/user/.cache/mscclpp"}));
    EXPECT_TRUE(env->cudaIpcUseDefaultStream);
    EXPECT_FALSE(env->forceDisableNvls || env->forceDisableGdr || env->ncclSymmetricMemory);
    EXPECT_EQ(env->ibGidIndex, 3);
  });
}

TEST(HostHelpers, CombinedHashesTellPairsApart) {
  std::set<size_t> hashes;
  for (int pair = 0; pair < 10'000; ++pair) {
    size_t seed = 0;
    mscclpp::detail::hashCombine(seed, pair / 100);
    mscclpp::detail::hashCombine(seed, pair % 100);
    hashes.insert(seed);
  }
  EXPECT_EQ(hashes.size(), 10'000U);
}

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
