// NCCL's variables.

#include <filesystem>
#include <fstream>

#include "base/settings.hpp"
#include "bootstrap/meetings.hpp"
#include "frontends/nccl/session.hpp"

namespace weft::test {
namespace {

TEST(NcclVariables, RanksMayEachMakeTheirOwnIdUnderCommId) {
  const HiddenGpus hidden;
  for (const char* variable : {"NCCL_COMM_ID", "WEFT_COMM_ID"}) {
    const std::string address = "127.0.0.1:" + freePort();
    runProcesses(3, [&](int rank) {
      setenv(variable, address.c_str(), 1);
      for (int round = 0; round < 2; ++round) {
        Id id{};
        Comm comm = nullptr;
        EXPECT_NCCL(ncclGetUniqueId(&id));
        ASSERT_TRUE(gives(ncclCommInitRank(&comm, 3, id, rank), Result::Success));
        EXPECT_EQ(placeIn(comm), std::pair(rank, 3));
        EXPECT_NCCL(ncclCommDestroy(comm));
      }
    });
  }
}

TEST(NcclVariables, TheLibrarysOwnAlsoComeFromTheConfigurationFile) {
  const HiddenGpus hidden;
  runAlone([] {
    const std::string folder = detail::environment("XDG_CONFIG_HOME");
    std::filesystem::create_directories(folder);
    std::ofstream(folder + "/nccl.conf") << "NCCL_COMM_BLOCKING=0\nNCCL_IB_TC=106\n";
    setenv("NCCL_CONF_FILE", (folder + "/nccl.conf").c_str(), 1);
    const char* value = "";
    int length = 0;
    EXPECT_NCCL(ncclParamGetParameter("NCCL_IB_TC", &value, &length));
    EXPECT_STREQ(value, "106");
    Id id{};
    Comm comm = nullptr;
    EXPECT_NCCL(ncclGetUniqueId(&id));
    EXPECT_EQ(ncclCommInitRank(&comm, 1, id, 0), Result::InProgress);
    EXPECT_NCCL(awaitState(comm));
    EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace weft::test
