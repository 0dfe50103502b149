// A log or a trace that takes no more holds up no fault, no heartbeat and no exit.

#include "base/log.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/deadline.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using detail::LogLevel;

/// Makes standard error a full pipe, and returns its reading end.
int blockStandardError() {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  const std::string filler(fcntl(ends[1], F_GETPIPE_SZ), '\n');
  EXPECT_EQ(write(ends[1], filler.data(), filler.size()), filler.size());
  dup2(ends[1], STDERR_FILENO);
  close(ends[1]);
  return ends[0];
}

/// From now on `pwrite` never returns in any thread, as on a file server that is down.
bool blockPwrite() {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pwrite64, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  constexpr int kFlags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, kFlags, &program) >= 0;
}

std::string scratchPath() { return std::filesystem::temp_directory_path() / ("weft-log-" + std::to_string(getpid())); }

/// Rank 2 dies. The others must learn of it, and still hear each other.
void expectSurvivorsToGoOn(const std::function<void()>& blockOutput) {
  const auto body = [&](Rank& self) {
    Team team(self.bootstrap, {DeviceType::CPU, 20s});
    blockOutput();
    self.settle();
    if (self.rank == 2) {
      std::this_thread::sleep_for(100ms);
      die();
    }
    alarm(30);
    EXPECT_FAILS(detail::Deadline(20s).poll([&] { return (team.check(), false); }), "rank 2");
    unsetenv("WEFT_TRACE");
    EXPECT_EQ(team.shrink().size(), 2);
  };
  runRanks(kCpuProcesses, 3, body, 2);
}

TEST(BlockedLog, OnStandardErrorLetsSurvivorsGoOn) {
  runAlone([] {
    setenv("WEFT_LOG_LEVEL", "debug", 1);
    std::ignore = freopen("/dev/null", "w", stderr);
    expectSurvivorsToGoOn(blockStandardError);
  });
}

TEST(BlockedLog, InAFifoWithNoReaderLetsSurvivorsGoOn) {
  const std::string path = scratchPath();
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  runAlone([&] {
    setenv("WEFT_LOG_LEVEL", "warn", 1);
    setenv("WEFT_LOG_FILE", path.c_str(), 1);
    expectSurvivorsToGoOn([] { detail::log(LogLevel::Error, std::string(1 << 20, 'x')); });
  });
  std::filesystem::remove(path);
}

TEST(BlockedLog, NorDoesABlockedTraceStopThem) {
  if (!succeedsAlone(blockPwrite)) GTEST_SKIP() << "skipped: it needs seccomp's notifications";
  const std::string path = scratchPath();
  runAlone([&] {
    setenv("WEFT_TRACE", path.c_str(), 1);
    expectSurvivorsToGoOn(blockPwrite);
  });
  std::filesystem::remove(path);
}

TEST(BlockedLog, KeepsItsNewestLinesAndWritesThemAtExit) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  std::array<int, 2> logged{};
  ASSERT_EQ(pipe(logged.data()), 0);
  runProcesses(2, [&](int index) {
    alarm(30);
    if (index == 0) {
      setenv("WEFT_LOG_LEVEL", "warn", 1);
      detail::configureLog();
      dup2(ends[1], STDERR_FILENO);
      for (int line = 1; line <= 8000; ++line) detail::log(LogLevel::Error, "line " + std::to_string(line));
      EXPECT_EQ(write(logged[1], "x", 1), 1);
      return;
    }
    std::array<char, 1 << 16> chunk{};
    ASSERT_EQ(read(logged[0], chunk.data(), 1), 1);
    std::string all;
    while (!all.ends_with("error: line 8000\n")) all.append(chunk.data(), read(ends[0], chunk.data(), chunk.size()));
    EXPECT_NE(all.find("lines were dropped"), std::string::npos);
  });
  for (const int end : {ends[0], ends[1], logged[0], logged[1]}) close(end);
}

TEST(BlockedLog, WhoseReaderHasGoneDoesNotEndTheProcess) {
  runAlone([] {
    setenv("WEFT_LOG_LEVEL", "warn", 1);
    detail::configureLog();
    close(blockStandardError());
    detail::log(LogLevel::Error, "this would raise SIGPIPE");
  });
}

}  // namespace
}  // namespace weft::test
