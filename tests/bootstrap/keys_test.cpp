// Who gets into a job without WEFT_SECRET.

#include <filesystem>
#include <fstream>

#include "base/key.hpp"
#include "base/settings.hpp"
#include "bootstrap/meetings.hpp"
#include "bootstrap/mesh.hpp"
#include "support/network.hpp"

namespace weft::test {
namespace {

constexpr uid_t kOtherUser = 54321;

void useHome(const std::string& name) {
  setenv("XDG_CONFIG_HOME", (detail::environment("XDG_CONFIG_HOME") + "/" + name).c_str(), 1);
}

void useNoHome() { setenv("XDG_CONFIG_HOME", "/dev/null", 1); }

class Keys : public InOwnNetwork {};

TEST(KeyFile, IsMadeOnceByRanksThatRaceForIt) {
  runAlone([] {
    useHome("race");
    std::vector<detail::Key> keys(16);
    runThreads(16, [&](int rank) { keys[rank] = detail::Secret::load().key; });
    EXPECT_EQ(std::ranges::count(keys, keys[0]), 16);
    namespace fs = std::filesystem;
    const fs::path path = detail::configFolder() + "/secret";
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), {}), 1);

    fs::permissions(path, fs::perms::others_read, fs::perm_options::add);
    EXPECT_NE(detail::Secret::load().key, keys[0]);
    EXPECT_NE(detail::Secret::load().advice.find("chmod 600"), std::string::npos);
    std::string contents;
    std::ifstream(path) >> contents;
    setenv("WEFT_SECRET", contents.c_str(), 1);
    EXPECT_EQ(detail::Secret::load().key, keys[0]);
  });
}

TEST(OneHost, OnlyTheJobsOwnUserGetsIn) {
  if (!succeedsAlone([] { return setuid(kOtherUser) == 0; })) GTEST_SKIP() << "skipped: it needs a second user";
  runAlone([] {
    useNoHome();
    const auto expectOwnUserOnly = [](const auto& place) {
      runProcesses(2, [&](int rank) {
        if (rank == 1) {
          runAlone([&] {
            ASSERT_EQ(setuid(kOtherUser), 0);
            EXPECT_FAILS(TcpBootstrap(1, 2).initialize(place, 60), "belongs to another user");
          });
        }
        setenv("WEFT_HOSTID", std::to_string(rank).c_str(), 1);
        meetAndWork(place, rank, 2);
      });
    };
    expectOwnUserOnly(detail::hostLocalId(detail::text("a job of torchrun {}", getpid())));
    expectOwnUserOnly("127.0.0.1:" + freePort());
  });
}

TEST(OneHost, TheLinksBetweenRanksDoNotTakeTheKeyThatAnyoneCanKnow) {
  runAlone([] {
    const detail::RendezvousInfo meeting = detail::RendezvousInfo::atAddress("127.0.0.1:" + freePort());
    std::set<detail::Key> keys{meeting.key};
    const auto note = [&](const detail::Key& key) {
      keys.insert(key);
      return detail::Contact{};
    };
    for (int job = 0; job < 2; ++job) join(meeting, {0, 1, note, {}}, detail::Deadline(std::chrono::seconds(60)));
    EXPECT_EQ(keys.size(), 3U);
  });
}

TEST(OneHost, APublicIdAdmitsTheOwnUserWithoutAHomeAndOtherHostsOnlyWithTheKey) {
  const bool hasOtherUser = succeedsAlone([] { return setuid(kOtherUser) == 0; });
  const std::array<Postbox<UniqueId>, 2> postboxes;
  runProcesses(2, [&](int rank) {
    useNoHome();
    const UniqueId id = passId(postboxes[0], rank == 0, detail::createSharedPublicId);
    if (rank == 1 && hasOtherUser) {
      runAlone([&] {
        ASSERT_EQ(setuid(kOtherUser), 0);
        EXPECT_FAILS(TcpBootstrap(1, 2).initialize(id), "belongs to another user");
      });
    }
    if (rank == 1) {
      runAlone([&] {
        setenv("WEFT_HOSTID", "another", 1);
        EXPECT_FAILS(TcpBootstrap(1, 2).initialize(id), "WEFT_SECRET", "/dev/null/weft/secret cannot be made");
      });
    }
    meetAndWork(id, rank, 2);
  });
  runProcesses(2, [&](int rank) {
    setenv("WEFT_HOSTID", std::to_string(rank).c_str(), 1);
    meetAndWork(passId(postboxes[1], rank == 0, detail::createSharedPublicId), rank, 2);
  });
  EXPECT_FAILS(detail::readPublicId(detail::asText(randomId())), "PyTorch's store");
}

TEST_F(Keys, RanksOffLoopbackShareTheKeyFile) {
  run([] {
    useHome("shared");
    runProcesses(3, [](int rank) { meetAndWork(std::string("10.0.0.1:5000"), rank, 3); });
    EXPECT_TRUE(std::filesystem::exists(detail::configFolder() + "/secret"));
  });
}

TEST_F(Keys, IfKeysDifferEveryRankIsSoonToldWhatToSet) {
  run([] {
    setenv("WEFT_HEARTBEAT_TIMEOUT", "6", 1);
    runProcesses(4, [](int rank) {
      if (rank < 3) {
        useHome(rank == 2 ? "right" : "left");
      } else {
        useNoHome();
      }
      EXPECT_FAILS(TcpBootstrap(rank, 4).initialize("10.0.0.1:5000", -1), "the same random WEFT_SECRET",
                   rank < 3 ? "copy the key file" : "cannot be made");
    });
  });
}

TEST_F(Keys, ARandomIdNeedsNoSharedKeyEvenUnderCommId) {
  run([] {
    setenv("NCCL_COMM_ID", "10.0.0.1:5000", 1);
    const Postbox<UniqueId> postbox;
    runProcesses(3, [&](int rank) {
      useNoHome();
      setenv("WEFT_HOSTID", std::to_string(rank).c_str(), 1);
      meetAndWork(passId(postbox, rank == 0, TcpBootstrap::createUniqueId), rank, 3);
    });
  });
}

}  // namespace
}  // namespace weft::test
