// A rank that froze in the middle of a call, and goes on after the others have failed.

#include <sys/mman.h>

#include <csignal>
#include <thread>

#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

std::span<char> trappedPage;

/// This process stops when it first touches that page.
void freezeAt(char* page) {
  trappedPage = {page, static_cast<size_t>(getpagesize())};
  static_cast<void>(std::signal(SIGSEGV, [](int) {
    mprotect(trappedPage.data(), trappedPage.size(), PROT_READ | PROT_WRITE);
    static_cast<void>(std::raise(SIGSTOP));
  }));
  ASSERT_EQ(mprotect(page, trappedPage.size(), PROT_NONE), 0);
}

TEST(CpuTeams, KeepAThawedRankOutOfTheOthersRegisteredMemory) {
  for (const bool inPlace : {false, true}) {
    runRanks(kCpuProcesses, 2, [&](Rank& self) {
      constexpr size_t kBytes = 2 << 20;
      const Freezer freezer(self);
      Team team(self.bootstrap, {self.device, 10s});
      const TeamBuffer buffer = team.allocate(2 * kBytes);
      const Block block = Block::of(self, buffer);
      block.write(Bytes(2 * kBytes, 1));
      const size_t outAt = inPlace ? 0 : kBytes;
      const auto call = [&] { team.allReduce(block.data(), block.data() + outAt, kBytes, DataType::Int8); };
      if (self.rank == 1) freezeAt(block.data() + kBytes - getpagesize());  // In the last slice, which it reduces.
      self.settle();

      if (self.rank == 0) {
        const std::jthread aborter([&] {
          freezer.awaitFrozen(1);
          team.abort();
        });
        EXPECT_FAILS(call(), "aborted");
        EXPECT_TRUE(sameBytes(block.read(outAt, kBytes), Bytes(kBytes, 0xff)));
        block.write(Bytes(2 * kBytes, 7));
        freezer.thaw(1);
      } else {
        EXPECT_FAILS(call(), "aborted");
        EXPECT_TRUE(sameBytes(block.read(outAt, kBytes), Bytes(kBytes, 0xff)));
      }
      self.settle();
      EXPECT_TRUE(self.rank == 1 || sameBytes(block.read(), Bytes(2 * kBytes, 7)));
    });
  }
}

}  // namespace
}  // namespace weft::test
