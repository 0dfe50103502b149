#include "base/settings.hpp"

#include <filesystem>
#include <fstream>

#include "base/log.hpp"
#include "base/name_filter.hpp"
#include "base/nccl_settings.hpp"
#include "net/address.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
namespace settings = detail::settings;

TEST(Settings, AcceptSpacesCaseAndSynonyms) {
  runAlone([] {
    for (const char* value : {"info", "INFO", "  Info\t"}) {
      setenv("WEFT_LOG_LEVEL", value, 1);
      EXPECT_EQ(settings::kLogLevel.choice(), static_cast<int>(detail::LogLevel::Info)) << value;
    }
    const auto flagOf = [](const char* value) {
      setenv("WEFT_CROSS_MEMORY_ATTACH", value, 1);
      return settings::kCrossMemoryAttach.flag();
    };
    for (const char* value : {"1", "true", "on", " ON ", "Yes"}) EXPECT_TRUE(flagOf(value)) << value;
    for (const char* value : {"0", "False", "off", "no "}) EXPECT_FALSE(flagOf(value)) << value;
    setenv("WEFT_TIMEOUT", " 2.5 ", 1);
    EXPECT_EQ(settings::kTimeout.seconds(), 2500ms);
    setenv("WEFT_TIMEOUT", "1e30", 1);
    EXPECT_EQ(settings::kTimeout.seconds(), detail::kForever);
    setenv("WEFT_TIMEOUT", " ", 1);
    EXPECT_EQ(settings::kTimeout.seconds(), 600s);
  });
}

TEST(Settings, NonsenseGetsAnErrorThatNamesTheSetting) {
  runAlone([] {
    for (const char* value : {"soon", "-1", "0", "5 minutes", "nan"}) {
      setenv("WEFT_TIMEOUT", value, 1);
      EXPECT_FAILS(Communicator(std::make_shared<TcpBootstrap>(0, 1)), "WEFT_TIMEOUT", value);
    }
    setenv("WEFT_CROSS_MEMORY_ATTACH", "maybe", 1);
    EXPECT_FAILS(settings::kCrossMemoryAttach.flag(), "WEFT_CROSS_MEMORY_ATTACH", "maybe");
    setenv("WEFT_SOCKET_IFNAME", "nosuchinterface", 1);
    EXPECT_FAILS(TcpBootstrap::createUniqueId(), "WEFT_SOCKET_IFNAME", "nosuchinterface");
    setenv("WEFT_LOG_FILE", "/proc/no/such/file", 1);
    EXPECT_FAILS(Context::create(), "WEFT_LOG_FILE");
    setenv("WEFT_LOG_LEVEL", "loud\x1b", 1);
    EXPECT_FAILS(Context::create(), "WEFT_LOG_LEVEL", "\"loud?\"", "info");
  });
}

TEST(Settings, SomeAreAlsoReadUnderMscclppsNames) {
  runAlone([] {
    setenv("MSCCLPP_HOSTID", "theirs", 1);
    EXPECT_EQ(settings::kHostId.string(), "theirs");
    setenv("WEFT_HOSTID", "ours", 1);
    EXPECT_EQ(settings::kHostId.string(), "ours");
    setenv("MSCCLPP_SOCKET_FAMILY", "ipx", 1);
    EXPECT_FAILS(settings::kSocketFamily.choice(), "MSCCLPP_SOCKET_FAMILY");
  });
}

TEST(Settings, NcclsVariablesComeLast) {
  runAlone([] {
    setenv("NCCL_HOSTID", "last", 1);
    EXPECT_EQ(settings::kHostId.string(), "last");
    setenv("MSCCLPP_HOSTID", "theirs", 1);
    EXPECT_EQ(settings::kHostId.string(), "theirs");

    setenv("NCCL_SOCKET_IFNAME", "nosuchinterface", 1);
    EXPECT_TRUE(detail::outwardAddress().isLoopback());
    unsetenv("WEFT_SOCKET_IFNAME");
    EXPECT_FAILS(detail::outwardAddress(), "NCCL_SOCKET_IFNAME", "nosuchinterface");
    setenv("NCCL_SOCKET_IFNAME", "=nosuchinterface:2,lo:1", 1);
    EXPECT_EQ(settings::kSocketInterface.string(), "=nosuchinterface,lo");
  });
}

TEST(Settings, NothingThatNcclTakesIsAnError) {
  runAlone([] {
    unsetenv("WEFT_LOG_LEVEL");
    using enum detail::LogLevel;
    for (const auto& [value, level] : {std::pair{"VERSION", Warning},
                                       {"warn", Warning},
                                       {"Info", Info},
                                       {"ABORT", Info},
                                       {"tRACE", Debug},
                                       {"NONE", None},
                                       {"loud", Warning}}) {
      setenv("NCCL_DEBUG", value, 1);
      EXPECT_EQ(settings::kLogLevel.choice(), static_cast<int>(level)) << value;
    }
    unsetenv("WEFT_IB_DISABLE");
    for (const auto& [value, disabled] :
         {std::pair{"1", true}, {"2", true}, {"0x1", true}, {"-1", true}, {"0", false}, {"true", false}, {"", false}}) {
      setenv("NCCL_IB_DISABLE", value, 1);
      EXPECT_EQ(settings::kIbDisable.flag(), disabled) << value;
    }
  });
}

TEST(Settings, NcclsValuesAreReadAsNcclReadsThem) {
  runAlone([] {
    const auto read = [](const detail::Setting& setting, const char* variable, const char* value) {
      setenv(variable, value, 1);
      std::string result = setting.string();
      unsetenv(variable);
      return result;
    };
    EXPECT_EQ(read(settings::kIbRetries, "NCCL_IB_RETRY_CNT", "13"), "7");
    EXPECT_EQ(read(settings::kIbTimeout, "NCCL_IB_TIMEOUT", "0"), "31");
    EXPECT_EQ(read(settings::kIbTrafficClass, "NCCL_IB_TC", "-1"), "0");
    EXPECT_EQ(read(settings::kPeerMapping, "NCCL_P2P_DISABLE", "0"), "on");
    EXPECT_EQ(read(settings::kPeerMapping, "NCCL_P2P_LEVEL", "0"), "off");
    EXPECT_EQ(read(settings::kPeerMapping, "NCCL_P2P_LEVEL", "NVL"), "on");
    EXPECT_EQ(read(settings::kPeerLevel, "NCCL_P2P_LEVEL", "NVL"), "nvl");
    EXPECT_EQ(read(settings::kPeerLevel, "NCCL_P2P_LEVEL", "2"), "pxb");
    EXPECT_EQ(read(settings::kPeerLevel, "NCCL_P2P_LEVEL", "5"), "sys");
    setenv("NCCL_SOCKET_FAMILY", "AF_INET6", 1);
    EXPECT_EQ(detail::Address::loopback().family(), AF_INET6);
  });
}

TEST(Settings, NcclsFileComesAfterItsVariables) {
  runAlone([] {
    const std::string home = detail::environment("XDG_CONFIG_HOME");
    std::filesystem::create_directories(home);
    std::ofstream(home + "/.nccl.conf") << "NCCL_HOSTID=home\nNCCL_IB_SL=2\n";
    std::ofstream(home + "/named.conf") << "NCCL_HOSTID=named\n";
    setenv("HOME", home.c_str(), 1);
    unsetenv("NCCL_CONF_FILE");
    EXPECT_EQ(settings::kHostId.string(), "home");
    setenv("NCCL_CONF_FILE", (home + "/named.conf").c_str(), 1);
    EXPECT_EQ(settings::kHostId.string(), "named");
    EXPECT_EQ(settings::kIbServiceLevel.string(), "0");
    setenv("NCCL_HOSTID", "given", 1);
    EXPECT_EQ(settings::kHostId.string(), "given");
    setenv("NCCL_CONF_FILE", home.c_str(), 1);
    EXPECT_EQ(detail::ncclConf().problems.size(), 1U);
  });
}

TEST(Settings, NcclsFileIsReadAsPeopleTypeIt) {
  const std::map<std::string, std::string> expected{{"NCCL_IB_HCA", "=mlx5_0:1"}, {"NCCL_IB_TC", "106"}};
  for (const char* contents : {"NCCL_IB_HCA==mlx5_0:1\nNCCL_IB_TC=106\nNCCL_IB_TC=1",
                               "\xEF\xBB\xBFNCCL_IB_HCA==mlx5_0:1\r\n\r\nNCCL_IB_TC=106\r\n",
                               "# a note\r  NCCL_IB_HCA = =mlx5_0:1 \rNCCL_IB_TC\t=106 # lossless",
                               "export NCCL_IB_HCA=\"=mlx5_0:1\" # ours\n #NCCL_IB_TC=1\nNCCL_IB_TC='106'\n"}) {
    detail::NcclConf conf;
    conf.add(contents, "nccl.conf");
    EXPECT_EQ(conf.values, expected) << contents;
    EXPECT_TRUE(conf.problems.empty()) << contents;
  }
}

TEST(Settings, AnInterfaceMayHaveAColonInItsName) {
  EXPECT_TRUE(detail::NameFilter("=eth0:1").allows("eth0:1"));
  EXPECT_FALSE(detail::NameFilter("=eth0:1").allows("eth0"));
}

TEST(Settings, TheManualHasTheTable) {
  constexpr const char* kPath = WEFT_SOURCE_DIR "/docs/settings.md";
  std::string manual;
  std::getline(std::ifstream(kPath), manual, '\0');
  const size_t begin = manual.find("| setting |");
  const size_t length = manual.find("\n\n", begin) + 1 - begin;
  if (!detail::environment("WEFT_TEST_REWRITE").empty()) {
    ASSERT_TRUE(std::ofstream(kPath) << manual.replace(begin, length, settings::markdownTable()));
    return;
  }
  EXPECT_EQ(manual.substr(begin, length), settings::markdownTable()) << "./dev reference rewrites it";
}

}  // namespace
}  // namespace weft::test
