// CPU ranks that read each other's plain buffers.

#include <sys/mman.h>

#include "team/drills.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLoanBytes = 5 << 20;  // More than a pipe holds.

class Loans : public LayoutTest {};
WEFT_INSTANTIATE(Loans, kCpuThreads, kCpuProcesses);

TEST_P(Loans, AreNotNeeded) {
  Environment environment;
  environment.set("WEFT_CROSS_MEMORY_ATTACH", "off");
  run(3, [](Rank& self) { drillSizes(self, teamOf(self), {200'000, 1'200'000}); });
}

TEST_P(Loans, ThatTheSenderHasTakenBackGiveNoWrongData) {
  run(2, [](Rank& self) {
    Team team(self.bootstrap, {self.device, 50ms});
    Bytes buffer(kLoanBytes, 1);
    if (self.rank == 0) {
      EXPECT_FAILS(team.send(buffer.data(), kLoanBytes, DataType::Int8, 1), "rank 1 is late");
      std::ranges::fill(buffer, 2);
    }
    self.settle();
    if (self.rank == 1) {
      EXPECT_FAILS(team.recv(buffer.data(), kLoanBytes, DataType::Int8, 0), "rank 1 is late");
      EXPECT_TRUE(sameBytes(buffer, Bytes(kLoanBytes, 0xff)));
    }
    self.settle();
  });
}

// Threads, because a host may forbid processes to read each other.
LABELLED_TEST(LoansOfThreads, ThatCannotBeReadAreAFaultThatSaysSo, "no-qemu") {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    Team team = teamOf(self);
    void* hidden = mmap(nullptr, kLoanBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Bytes out(kLoanBytes, 1);
    const auto call = [&] {
      self.rank == 0 ? team.send(hidden, kLoanBytes, DataType::Int8, 1)
                     : team.recv(out.data(), kLoanBytes, DataType::Int8, 0);
    };
    EXPECT_TRUE(mentions(faultAfter(self, team, call, ErrorCode::SystemError), {"buffer of rank 0", "Bad address"}));
    EXPECT_TRUE(self.rank == 0 || sameBytes(out, Bytes(kLoanBytes, 0xff)));
    munmap(hidden, kLoanBytes);
  });
}

}  // namespace
}  // namespace weft::test
