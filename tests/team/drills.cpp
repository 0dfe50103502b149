#include "team/drills.hpp"

#include <cmath>
#include <thread>

#include "base/deadline.hpp"
#include "base/serialization.hpp"
#include "base/settings.hpp"

namespace weft::test {

namespace {

/// Room for the gaps of an `allToAllV`, and for counts that were rounded up.
size_t capacityFor(size_t bytes, const Rank& self) { return bytes + size_t{32} * self.size; }

}  // namespace

Inventor::Inventor(const Rank& rank, uint64_t seed)
    : rank_(rank), random_(seed * 1000 + rank.size + detail::hashOf(detail::environment("WEFT_TEST_SEED"))) {}

Problem Inventor::invent(Call call, size_t bytes, Style style) {
  Problem problem{.count = 0,
                  .type = allTypes()[random_() % allTypes().size()],
                  .op = random_() % 2 == 0 ? ReduceOp::Sum : allOps()[random_() % allOps().size()],
                  .inPlace = style == Style::InPlace,
                  .seed = random_() % 1'000'000,
                  .call = call,
                  .root = static_cast<int>(random_() % rank_.size)};
  const size_t width = sizeOf(problem.type);
  const size_t partBytes = bytes / problem.parts(rank_.size);
  problem.count = (partBytes + 15) / 16 * 16 / width;
  if (style == Style::Ragged) {
    problem.count = bytes == 0 ? 0 : partBytes / width | 1U;
    const size_t step = std::array<size_t, 3>{1, width, 16}[random_() % 3];
    problem.inOffset = step * ((random_() + rank_.rank) % 3);
    problem.outOffset = step * ((random_() + rank_.rank) % 2);
    problem.inPlace = (random_() + rank_.rank) % 3 == 0;
  }
  if (call >= Call::AllToAllV) problem.inPlace = false;
  return problem;
}

std::vector<Problem> Inventor::everyCall(const std::vector<size_t>& sizes) {
  std::vector<Problem> problems;
  for (const size_t bytes : sizes) {
    for (const Call call : allCalls()) problems.push_back(invent(call, bytes));
  }
  return problems;
}

std::vector<Problem> Inventor::mixture(size_t length, size_t mostBytes) {
  std::uniform_real_distribution<double> exponent(0, 1);
  std::vector<Problem> problems;
  while (problems.size() < length) {
    const auto bytes = static_cast<size_t>(std::pow(static_cast<double>(mostBytes), std::sqrt(exponent(random_))));
    // Runs of one call let a rank that only sends get far ahead.
    const Problem problem = invent(allCalls()[random_() % allCalls().size()], random_() % 16 == 0 ? 0 : bytes);
    for (size_t run = random_() % 8 == 0 ? 5 : 1; run > 0; --run) {
      problems.push_back(problem);
      problems.back().seed += run;
    }
  }
  return problems;
}

void drillSizes(const Rank& self, const Team& team, const std::vector<size_t>& sizes, Workbench::Memory memory) {
  Workbench bench(self, team, capacityFor(std::ranges::max(sizes), self), memory);
  Inventor inventor(self, static_cast<uint64_t>(memory));
  for (const size_t bytes : sizes) {
    // Where it is slow, the calls take turns at the styles.
    const bool everyStyle = self.stream != nullptr ? bytes < 8'000'000 : bytes < 100'000 && self.size <= 8;
    for (const Call call : allCalls()) {
      for (int style = 0; style < (everyStyle ? 3 : 1); ++style) {
        EXPECT_TRUE(bench.solve(everyStyle ? inventor.invent(call, bytes, static_cast<Inventor::Style>(style))
                                           : inventor.invent(call, bytes)));
      }
    }
  }
}

void drillRoots(const Rank& self, const Team& team) {
  constexpr size_t kLarger = 150'000;
  Workbench bench(self, team, capacityFor(kLarger, self));
  Inventor inventor(self, 3);
  for (const Call call : {Call::Reduce, Call::Broadcast, Call::Gather, Call::Scatter, Call::Shift, Call::Send}) {
    for (int root = 0; root < self.size; ++root) {
      for (const size_t bytes : {size_t{200}, kLarger}) {
        Problem problem = inventor.invent(call, bytes);
        problem.root = root;
        EXPECT_TRUE(bench.solve(problem));
      }
    }
  }
}

void drillTypes(const Rank& self, const Team& team, size_t bytes) {
  Workbench bench(self, team, capacityFor(bytes, self));
  int root = 0;
  for (const DataType type : allTypes()) {
    for (const ReduceOp op : allOps()) {
      // The three have the same inputs, so they are held to the same bits.
      const size_t count = bytes / sizeOf(type) / self.size;
      root = (root + 1) % self.size;
      EXPECT_TRUE(bench.solve({count * self.size, type, op}));
      EXPECT_TRUE(bench.solve({.count = count, .type = type, .op = op, .call = Call::ReduceScatter}));
      EXPECT_TRUE(
          bench.solve({.count = count * self.size, .type = type, .op = op, .call = Call::Reduce, .root = root}));
    }
  }
}

void drillMixture(const Rank& self, const Team& team, size_t length, size_t mostBytes, Workbench::Memory memory) {
  Sequence sequence(self, team, Inventor(self, 4 + static_cast<uint64_t>(memory)).mixture(length, mostBytes), memory);
  std::mt19937 random(self.rank);
  sequence.prepare();
  self.settle();
  sequence.start([&] {
    if (random() % (size_t{4} * self.size) == 0)
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
  });
  EXPECT_TRUE(sequence.verify());
}

void drillBarrier(const Rank& self, Team team) {
  using Clock = std::chrono::steady_clock;  // All processes of a machine read the same one.
  for (const int late : {0, self.size / 2, self.size - 1}) {
    if (self.rank == late) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::vector<Clock::time_point> arrivals(self.size, Clock::now());
    team.barrier(self.stream);
    self.finish();
    const Clock::time_point left = Clock::now();
    self.bootstrap->allGather(arrivals.data(), sizeof left);
    EXPECT_TRUE(left >= std::ranges::max(arrivals)) << "it did not wait for rank " << late;
  }
}

Rank amongMembers(const Rank& self, const std::vector<int>& members) {
  Rank member = self;
  member.rank = static_cast<int>(std::ranges::find(members, self.rank) - members.begin());
  member.size = static_cast<int>(members.size());
  member.hosts.clear();
  for (const int rank : members) member.hosts.push_back(self.hosts.empty() ? 0 : self.hosts[rank]);
  return member;
}

void expectWorking(const Rank& member, const Team& team) {
  ASSERT_TRUE(static_cast<bool>(team));
  ASSERT_EQ(std::pair(team.rank(), team.size()), std::pair(member.rank, member.size));
  EXPECT_EQ(team.device().type, member.device.type);
  EXPECT_TRUE(Sequence(member, team, Inventor(member, 0).everyCall({100, 200'000})).solve());
}

std::string faultAfter(const Rank& self, const Team& team, const std::function<void()>& calls, ErrorCode code) {
  const detail::Deadline deadline(std::chrono::seconds(10));
  try {
    calls();
    self.finish();
    deadline.poll([&] { return team.check(), false; });
  } catch (const Error& error) {
    self.finish();
    EXPECT_EQ(errorToString(error.getErrorCode()), errorToString(code)) << error.what();
    EXPECT_FALSE(deadline.passed()) << error.what();
    return error.what();
  }
  return "";
}

testing::AssertionResult mentions(const std::string& text, const std::vector<std::string>& words) {
  return failsWith([&] { throw Error(text, ErrorCode::InternalError); }, words);
}

}  // namespace weft::test
