// Averages at both ends of each type's range, against known answers instead of the oracle.

#include "team/workbench.hpp"

namespace weft::test {
namespace {

struct Range {
  DataType type;
  double smallest;
  double large;  ///< Twice it is beyond the largest.
  double largest;
};

constexpr std::array kRanges{
    Range{DataType::Float8E4M3, 0x1p-9, 256, 448},
    Range{DataType::Float8E5M2, 0x1p-16, 32768, 57344},
    Range{DataType::Float16, 0x1p-24, 40000, 65504},
    Range{DataType::BFloat16, 0x1p-133, 0x1p127, 0x1.fep127},
    Range{DataType::Float32, 0x1p-149, 0x1p127, 0x1.fffffep127},
    Range{DataType::Float64, 0x1p-1074, 0x1p1023, 0x1.fffffffffffffp1023},
};

std::vector<double> repeated(const std::vector<double>& values, size_t count) {
  std::vector<double> all(count);
  for (size_t i = 0; i < count; ++i) all[i] = values[i % values.size()];
  return all;
}

/// In each collective that reduces, with a small message and a large one.
void expectAverages(const Rank& self, Team& team, DataType type, const std::vector<double>& own,
                    const std::vector<double>& averages) {
  for (const size_t count : {own.size() * 8, own.size() * 4000}) {
    const Bytes expected = floatsOf(repeated(averages, count), type);
    const Block in = Block::plain(self, expected.size() * self.size);
    const Block out = Block::plain(self, expected.size());
    const Bytes part = floatsOf(repeated(own, count), type);
    for (int rank = 0; rank < self.size; ++rank) in.write(part, rank * part.size());
    for (const Call call : {Call::AllReduce, Call::ReduceScatter, Call::Reduce}) {
      const Problem problem{.count = count, .type = type, .op = ReduceOp::Average, .call = call, .root = 1};
      out.write(noise(out.size(), 1));
      makeCall(team, problem, in.data(), out.data(), self.stream);
      self.settle();
      if (call == Call::Reduce && self.rank != problem.root) continue;
      EXPECT_TRUE(sameBytes(out.read(), expected)) << problem;
    }
  }
}

class Average : public LayoutTest {
 protected:
  static void runOn(const std::vector<int>& hosts, const std::function<void(Rank&, Team&, const Range&)>& body) {
    SCOPED_TRACE("on hosts " + testing::PrintToString(hosts));
    runOnHosts(GetParam().device, hosts, [&](Rank& self) {
      Team team = teamOf(self);
      for (const Range& range : kRanges) body(self, team, range);
    });
  }
};
WEFT_INSTANTIATE(Average, kCpuHosts, kGpuHosts);

LABELLED_TEST_P(Average, OfEqualValuesIsThatValue, "no-tsan") {
  for (const std::vector<int>& hosts : {std::vector{0, 0}, {0, 0, 0}, {0, 0, 1, 1}, {0, 1, 2}, {0, 1, 2, 3, 4}}) {
    runOn(hosts, [](Rank& self, Team& team, const Range& range) {
      const std::vector values{range.large, -range.large, range.smallest, -3 * range.smallest, 1.0};
      expectAverages(self, team, range.type, values, values);
    });
  }
}

LABELLED_TEST_P(Average, OfTheLargestValuesIsFinite, "no-tsan") {
  for (const std::vector<int>& hosts : {std::vector{0, 0, 0, 0}, {0, 0, 1, 1}, {0, 0, 0, 1}}) {
    runOn(hosts, [](Rank& self, Team& team, const Range& range) {
      const double mostlyLarge = self.rank < 3 ? range.large : -range.large;
      const std::vector own{range.largest, -range.largest, mostlyLarge};
      expectAverages(self, team, range.type, own, {range.largest, -range.largest, range.large / 2});
    });
  }
}

TEST_P(Average, WeighsUnevenHostsByTheirRanks) {
  runOn({0, 0, 0, 1, 2, 2}, [](Rank& self, Team& team, const Range& range) {
    const std::vector own{self.rank == 3 ? 12.0 : 0, self.rank < 3 ? range.large : 0};
    expectAverages(self, team, range.type, own, {2, range.large / 2});
  });
}

}  // namespace
}  // namespace weft::test
