#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "algorithms/tuning_table.hpp"
#include "support/nics.hpp"
#include "team/workbench.hpp"

namespace weft::test {
namespace {

std::string algorithmFor(const Team& team, size_t bytes) {
  return team.algorithmFor({.collective = Collective::AllReduce, .count = bytes, .type = DataType::UInt8});
}

constexpr const char* kSavedTable =
    "weft-tuning 1\ncpu 3 1K one-shot\ncpu 3 4K auto\ncpu 3 64K two-shot\ngpu 8 1M bulk\n";

std::string meaningOf(const std::string& table) {
  return detail::replaceTuningRows("weft-tuning 1", "", detail::parseTuning(table, "my.table"), "");
}

TEST(TuningText, MeansTheSameHoweverItIsWritten) {
  const std::string meaning =
      "weft-tuning 1\ncpu  3    1K one-shot\ncpu  3    4K auto\ncpu  3   64K two-shot\ngpu  8    1M bulk\n";
  for (const char* table : {
           kSavedTable,
           "\xef\xbb\xbfweft-tuning 1\r\ncpu 3 1K one-shot\r\ncpu 3 4K auto\r\ncpu 3 64K two-shot\r\ngpu 8 1M bulk",
           "WEFT-TUNING\t1\r CPU 3 1k One-Shot \rcpu\t3\t4096\tAUTO\r\rcpu\u00a03 64KiB two-shot\rGpu 8 1024kb bulk\r",
           "# \u00e9\n\nweft-tuning 1 # a\ngpu 8 1M bulk#b\ncpu 3 64K two-shot\n \ncpu 3 4K auto\ncpu 3 1K one-shot\n",
           ("weft-tuning 1\ncpu 3 16 one-shot\ncpu 3 1K one-shot\ncpu 3 4K auto\ncpu 3 64K two-shot\ncpu 3 1M auto\n"
            "weft-tuning 1\ngpu 8 1M bulk\ngpu 8 1M bulk\ngpu 2 1M auto\n"),
       }) {
    EXPECT_EQ(meaningOf(table), meaning) << table;
  }
  EXPECT_TRUE(detail::parseTuning("# nothing yet\n", "").empty());
}

TEST(TuningText, NamesTheLineAtFault) {
  for (const auto& [row, words] : std::vector<std::pair<std::string, std::string>>{
           {"cpu 2 4K", "4 words"},
           {"cpu,2,4K,bulk", "4 words"},
           {"tpu 2 4K bulk", "\"tpu\""},
           {"cpu 1 4K bulk", "from 2 to 16"},
           {"cpu 17 4K bulk", "from 2 to 16"},
           {"cpu 2 1.5K bulk", "\"1.5K\" is not a size"},
           {"cpu 2 0 bulk", "not a size"},
           {"cpu 2 -4 bulk", "not a size"},
           {"cpu 2 99999999999G bulk", "not a size"},
           {"cpu 2 4K ring\x1b", "\"ring?\" is not the name"},
           {"gpu 2 4K mirror", "mirror cannot carry 4K among 2 gpu ranks"},
           {"cpu 4 1M one-shot", "cannot carry"},
           {"cpu 2 1024 bulk", "line 3 gives this size another"},
           {"weft-tuning 2 and more", "version 2, and this Weft reads only 1"},
           {std::string("c\0p\0u\0", 6), "not UTF-8"}}) {
    EXPECT_FAILS(meaningOf("weft-tuning 1\r\n\r\ncpu 2 1K mirror\r\n" + row), "my.table, line 4: ", words);
  }
  for (const char* start : {"cpu 2 4K bulk", "weft-tuning", "weft-tuning 0", "weft-tuning 1 1"}) {
    EXPECT_FAILS(meaningOf(start), "line 1: expected the version");
  }
}

TEST(TuningText, KeepsAllButTheRowsThatAreReplaced) {
  const std::vector<detail::TuningRow> rows{{false, 2, 512, "bulk"}, {false, 2, 2048, "auto"}};
  EXPECT_EQ(
      detail::replaceTuningRows("# mine\r\nweft-tuning 1\r\nCPU 2 4K mirror # old\r\ngpu 2 4K bulk\r\ncpu 4 8 bulk", "",
                                rows, "a\nnote"),
      "# mine\nweft-tuning 1\ngpu 2 4K bulk\ncpu 4 8 bulk\ncpu  2   512 bulk  # a?note\ncpu  2    2K auto\n");
  EXPECT_EQ(detail::parseTuning(detail::replaceTuningRows("", "", rows, ""), "").size(), 1);
}

class TuningFile : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string write(const std::string& name, const std::string& contents) const {
    const std::filesystem::path path = folder + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents;
    return path;
  }

  std::string folder = std::filesystem::temp_directory_path() / "weft-tuning-XXXXXX";
  Environment environment;
};

TEST_F(TuningFile, IsLookedForInTheUsersConfiguration) {
  environment.set("WEFT_TUNING", "");
  environment.set("XDG_CONFIG_HOME", "relative");
  environment.set("HOME", folder);
  EXPECT_EQ(detail::Tuning::load().path, "");
  const std::string atHome = write(".config/weft/tuning", kSavedTable);
  EXPECT_EQ(detail::Tuning::load().path, atHome);
  environment.set("XDG_CONFIG_HOME", folder);
  EXPECT_EQ(detail::Tuning::load().path, "");
  write("weft/tuning", kSavedTable);
  EXPECT_EQ(detail::Tuning::load().rows.size(), 4);
  environment.set("WEFT_TUNING", " None ");
  EXPECT_EQ(detail::Tuning::load().path, "");
}

TEST_F(TuningFile, ThatIsNamedMustBeASmallFile) {
  ASSERT_EQ(mkfifo((folder + "/pipe").c_str(), 0600), 0);
  write("large", std::string(300'000, '\n'));
  for (const auto& [name, words] : std::map<std::string, std::string>{
           {"missing", "a file that exists"}, {"", "not a regular"}, {"pipe", "not a regular"}, {"large", "256K"}}) {
    environment.set("WEFT_TUNING", folder + "/" + name);
    EXPECT_FAILS(detail::Tuning::load(), folder, words);
  }
}

TEST_F(TuningFile, PicksTheAlgorithmsOfItsTeamsAndChangesNoBit) {
  environment.set("WEFT_TUNING", write("table", std::string(kSavedTable) + "cpu 3 1M mirror\ncpu 2 1M bulk\n"));
  runRanks(kCpuThreads, 3, [](Rank& self) {
    const Team team = teamOf(self);
    Workbench bench(self, team, 2 << 20);
    for (const auto& [bytes, algorithm] : std::map<size_t, std::string>{{2, "one-shot"},
                                                                        {1024, "one-shot"},
                                                                        {1026, "mirror"},
                                                                        {4098, "two-shot"},
                                                                        {1 << 20, "mirror"},
                                                                        {(1 << 20) + 2, "bulk"}}) {
      EXPECT_EQ(algorithmFor(team, bytes), algorithm) << bytes;
      EXPECT_TRUE(bench.solve({bytes / 2, DataType::BFloat16}));
    }
    detail::preferAlgorithm(team, "bulk");
    EXPECT_EQ(algorithmFor(team, 1024), "bulk");
  });
}

TEST_F(TuningFile, IsNotUsedAcrossHosts) {
  environment.set("WEFT_TUNING", write("table", "weft-tuning 1\ncpu 2 1K two-shot\ncpu 3 1K bulk\n"));
  runOnHosts(DeviceType::CPU, {0, 0, 1}, [](Rank& self) {
    const Team team = teamOf(self);
    EXPECT_EQ(algorithmFor(team, 64), "hierarchical");
    EXPECT_TRUE(Workbench(self, team, 64).solve({32}));
  });
}

TEST_F(TuningFile, IsNotReadAgainByTheTeamsThatComeOfATeam) {
  const std::string path = write("table", "weft-tuning 1\ncpu 2 1K bulk\n");
  environment.set("WEFT_TUNING", path);
  runRanks(kCpuThreads, 2, [&](Rank& self) {
    Team team = teamOf(self);
    if (self.rank == 0) std::filesystem::remove(path);
    EXPECT_EQ(algorithmFor(team.split(0, 0), 64), "bulk");
    EXPECT_EQ(algorithmFor(team.shrink(), 64), "bulk");
  });
}

TEST_F(TuningFile, MustMeanTheSameOnEveryRank) {
  const std::string saved = write("saved", kSavedTable);
  const std::string same = write("same", std::string("# a copy\r\n") + kSavedTable + "CPU 3 512 One-Shot");
  const std::string other = write("other", std::string(kSavedTable) + "cpu 3 512 bulk");
  const std::string bad = write("bad", std::string(kSavedTable) + "cpu 3 512");
  runRanks(kCpuProcesses, 2, [&](Rank& self) {
    const auto form = [&](const std::string& second) {
      setenv("WEFT_TUNING", (self.rank == 0 ? saved : second).c_str(), 1);
      return teamOf(self).size();
    };
    EXPECT_EQ(form(same), 2);
    EXPECT_FAILS(form(other), "rank 0 and rank 1 have different tuning tables", self.rank == 0 ? saved : other);
    EXPECT_FAILS(form("none"), "different tuning tables");
    EXPECT_FAILS(form(bad), "rank 1 cannot join", bad + ", line 6");
  });
}

}  // namespace
}  // namespace weft::test
