#include "team/drills.hpp"

namespace weft::test {
namespace {

class Arguments : public LayoutTest {};
WEFT_INSTANTIATE(Arguments, kCpuThreads, kCpuHosts, kGpuHosts);

/// For the calls that take a count, on ranks that all play the same part. The block has 4096 bytes.
void expectRefusals(const Rank& self, Team& team, char* data, Call call) {
  SCOPED_TRACE(nameOf(call));
  const Problem good{.count = 8, .type = DataType::Float32, .call = call, .root = self.rank};
  const auto make = [&](const Problem& problem, const void* in, void* out) {
    makeCall(team, problem, in, out, self.stream);
  };
  const auto makeWith = [&](auto field, auto value) {
    Problem problem = good;
    problem.*field = value;
    make(problem, data, data + 2048);
  };
  EXPECT_FAILS(make(good, nullptr, data), "input is a null pointer");
  EXPECT_FAILS(make(good, data, nullptr), "output is a null pointer");
  EXPECT_FAILS(make(good, data + 1024, data + 1028), "overlap");
  EXPECT_FAILS(makeWith(&Problem::count, SIZE_MAX / 4 + 2), "count", "out of range");
  // NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_FAILS(makeWith(&Problem::type, static_cast<DataType>(12)), "12 is not a DataType");
  if (good.reduces()) {
    EXPECT_FAILS(makeWith(&Problem::op, static_cast<ReduceOp>(8)), "8 is not a ReduceOp");
  }
  // NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)
  if (good.hasRoot()) {
    EXPECT_FAILS(makeWith(&Problem::root, -1), "-1");
    EXPECT_FAILS(makeWith(&Problem::root, 2), "2");
  }
  if (self.stream != nullptr) {
    std::array<float, 16> host{};
    EXPECT_FAILS(make(good, host.data(), data), "input is a host pointer");
    EXPECT_FAILS(make(good, data, host.data()), "output is a host pointer");
  }
}

TEST_P(Arguments, ThatAreBadChangeNothingAndAreNoFault) {
  run(2, [](Rank& self) {
    Team team = teamOf(self);
    const Block block = Block::plain(self, 4096);
    block.write(noise(4096, 1));
    char* data = block.data();
    Stream stream = self.stream;
    constexpr DataType kType = DataType::Int8;
    for (const Call call : allCalls()) {
      if (call < Call::AllToAllV) expectRefusals(self, team, data, call);
    }

    // In place, but in another rank's part.
    char* wrongPart = data + size_t{8} * (1 - self.rank);
    EXPECT_FAILS(team.allGather(wrongPart, data, 8, kType, stream), "overlap");
    EXPECT_FAILS(team.reduceScatter(data, wrongPart, 8, kType, ReduceOp::Sum, stream), "overlap");

    EXPECT_FAILS(team.send(data, 1, kType, 2, stream), "2");
    EXPECT_FAILS(team.recv(data, 1, kType, -1, stream), "-1");
    EXPECT_FAILS(team.send(nullptr, 1, kType, 1 - self.rank, stream), "null pointer");
    EXPECT_FAILS(team.recv(nullptr, 1, kType, 1 - self.rank, stream), "null pointer");
    EXPECT_FAILS(team.send(data, 1, kType, self.rank, stream), "itself");
    EXPECT_FAILS(team.recv(data, 1, kType, self.rank, stream), "itself");
    const auto toSelf = [&] {
      team.send(data, 3, kType, self.rank, stream), team.recv(data + 8, 4, kType, self.rank, stream);
    };
    EXPECT_FAILS(team.batch(toSelf), "count 3", "count 4");
    const auto swapInPlace = [&] {
      team.send(data, 8, kType, 1 - self.rank, stream), team.recv(data + 7, 8, kType, 1 - self.rank, stream);
    };
    EXPECT_FAILS(team.batch(swapInPlace), "overlaps");

    const std::vector<ElementRange> parts{{0, 8}, {8, 8}};
    EXPECT_FAILS(team.allToAllV(data, {{0, 8}}, data + 64, parts, kType, stream), "each rank");
    EXPECT_FAILS(team.allToAllV(data, parts, data + 64, {}, kType, stream), "each rank");
    EXPECT_FAILS(team.allToAllV(data, parts, nullptr, parts, kType, stream), "null pointer");
    EXPECT_FAILS(team.allToAllV(data, parts, data, parts, kType, stream), "overlap");
    EXPECT_FAILS(team.allToAllV(data, {{SIZE_MAX - 3, 8}, {SIZE_MAX - 3, 8}}, data + 64, parts, kType, stream),
                 "range");

    EXPECT_TRUE(sameBytes(block.read(), noise(4096, 1)));
    EXPECT_TRUE(Sequence(self, team, Inventor(self, 0).everyCall({100})).solve());
  });
}

}  // namespace
}  // namespace weft::test
