// What every transport promises, on every kind of memory that it carries.

#include <random>
#include <weft/semaphore.hpp>

#include "base/deadline.hpp"
#include "support/memory.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

enum class Kind { Buffer, Plain, PlainWithoutAttach, Piece, Mappings, Pinned, Managed, Heap };

struct Case {
  Layout layout;
  Kind kind;

  std::string name() const {
    constexpr std::array kNames{"Buffer",  "Plain", "PlainWithoutAttach", "Piece", "Mappings", "Pinned",
                                "Managed", "Heap"};
    return layout.name() + kNames[static_cast<size_t>(kind)];
  }
};

std::ostream& operator<<(std::ostream& out, const Case& each) { return out << each.name(); }

std::vector<Case> allCases() {
  std::vector<Case> cases;
  for (const Mode mode : {Mode::Threads, Mode::Processes}) {
    for (const Kind kind : {Kind::Buffer, Kind::Plain, Kind::PlainWithoutAttach, Kind::Piece}) {
      cases.push_back({{DeviceType::CPU, mode}, kind});
    }
    for (const Kind kind : {Kind::Buffer, Kind::Plain, Kind::Piece, Kind::Mappings}) {
      cases.push_back({{DeviceType::GPU, mode}, kind});
    }
  }
  for (const Kind kind : {Kind::Pinned, Kind::Managed, Kind::Heap}) cases.push_back({kGpuProcesses, kind});
  return cases;
}

constexpr size_t kBytes = 5 << 20;

class Conformance : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    if (GetParam().layout.onGpu()) {
      WEFT_NEEDS_GPU();
    }
    if (GetParam().kind == Kind::PlainWithoutAttach) setenv("WEFT_CROSS_MEMORY_ATTACH", "off", 1);
  }
  void TearDown() override { unsetenv("WEFT_CROSS_MEMORY_ATTACH"); }

  static Block allocate(const Rank& rank) {
    constexpr size_t kMargin = (1 << 20) + 8;
    const auto pieceOf = [&](const Block& whole) {
      return Block(rank, {std::make_shared<Block>(whole), whole.data() + kMargin}, kBytes);
    };
    const auto from = [&](gpu::Allocator allocator, size_t bytes) {
      return Block(rank, gpu::allocate(allocator, bytes), bytes);
    };
    switch (GetParam().kind) {
      case Kind::Buffer:
        return Block::buffer(rank, kBytes);
      case Kind::Piece:
        return pieceOf((rank.stream != nullptr ? Block::plain : Block::buffer)(rank, kBytes + 2 * kMargin));
      case Kind::Mappings:
        return pieceOf(from(gpu::Allocator::Mappings, kBytes + 2 * kMargin));
      case Kind::Pinned:
        return from(gpu::Allocator::Pinned, kBytes);
      case Kind::Managed:
        return from(gpu::Allocator::Managed, kBytes);
      case Kind::Heap:
        return Block::plain({rank.rank, rank.size, DeviceType::CPU, nullptr, nullptr}, kBytes);
      default:
        return Block::plain(rank, kBytes);
    }
  }

  /// Each rank has a source and a target, filled with different noise.
  struct Ends : Pair {
    explicit Ends(const Rank& rank) : Pair(rank), source(allocate(rank)), target(allocate(rank)) {
      source.write(noise(kBytes, rank.rank));
      target.write(untouched());
      local = communicator.registerMemory(source.data(), kBytes, transport);
      std::tie(exposed, remote) = exchange(target);
    }
    static Bytes untouched() { return noise(kBytes, 99); }

    Block source;
    Block target;
    RegisteredMemory local;
    RegisteredMemory exposed;
    RegisteredMemory remote;
  };

  static void run(const std::function<void(Rank&, Ends&)>& body) {
    runRanks(GetParam().layout, 2, [&](Rank& self) {
      Ends ends(self);
      body(self, ends);
      self.settle();
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(allCases()),
                         [](const auto& each) { return each.param.name(); });

TEST_P(Conformance, FlushedWritesChangeExactlyTheirBytes) {
  run([](Rank& self, Ends& ends) {
    EXPECT_EQ(ends.remote.size(), kBytes);
    EXPECT_EQ(ends.remote.transports(), ends.transport);
    const Bytes theirs = noise(kBytes, ends.peer);
    Bytes expected = Ends::untouched();
    std::mt19937_64 random(1);  // The same on both ranks.
    for (const size_t size :
         {kBytes - 4096, size_t{0}, size_t{1}, size_t{7}, size_t{4097}, kBytes / 2 + 3, size_t{64}}) {
      const size_t to = random() % (kBytes - size + 1);
      const size_t from = random() % (kBytes - size + 1);
      ends.connection.write(ends.remote, to, ends.local, from, size);
      expected = patched(std::move(expected), to, slice(theirs, from, size));
    }
    ends.connection.flush();
    self.bootstrap->barrier();
    EXPECT_TRUE(sameBytes(ends.target.read(), expected));
  });
}

TEST_P(Conformance, ASignalComesAfterTheWritesBeforeIt) {
  run([](Rank& self, Ends& ends) {
    // The word is watched in the target itself, with no flush in between.
    constexpr size_t kSize = 1 << 20;
    const Bytes theirs = noise(kBytes, ends.peer);
    const auto word = [&] {
      if (self.stream == nullptr || GetParam().kind == Kind::Heap) {
        return detail::loadAcquire(reinterpret_cast<uint64_t*>(ends.target.data()));
      }
      return *reinterpret_cast<const uint64_t*>(ends.target.read(0, 8).data());
    };
    uint64_t sent = 0;
    const uint64_t rounds = GetParam().kind == Kind::Managed ? 300 : 20;  // Its pages move under the writes.
    for (uint64_t round = 1; round <= rounds; ++round) {
      const uint64_t value = round << 40U | round;
      ends.connection.write(ends.remote, 8, ends.local, round * 1001, kSize);
      ends.connection.updateAndSync(ends.remote, 0, &sent, value);
      EXPECT_EQ(sent, value);
      ASSERT_TRUE(detail::Deadline(60s).poll([&] { return word() == value; }));
      EXPECT_TRUE(sameBytes(ends.target.read(8 + kSize - 64, 64), slice(theirs, round * 1001 + kSize - 64, 64)));
      EXPECT_TRUE(sameBytes(ends.target.read(8, kSize), slice(theirs, round * 1001, kSize)));
      self.bootstrap->barrier();
    }
  });
}

TEST_P(Conformance, BadRangesChangeNothing) {
  run([](Rank& self, Ends& ends) {
    const Connection& link = ends.connection;
    uint64_t sent = 5;
    EXPECT_FAILS(link.write(ends.remote, kBytes - 7, ends.local, 0, 8), "destination range", "outside");
    EXPECT_FAILS(link.write(ends.remote, 0, ends.local, 1, kBytes), "source range", "outside");
    EXPECT_FAILS(link.write(ends.remote, UINT64_MAX - 3, ends.local, 0, 8), "outside");
    EXPECT_FAILS(link.write(ends.remote, 8, ends.local, 8, UINT64_MAX - 3), "outside");
    EXPECT_FAILS(link.updateAndSync(ends.remote, kBytes, &sent, 1), "outside");
    EXPECT_FAILS(link.updateAndSync(ends.remote, 4, &sent, 1), "aligned");
    EXPECT_FAILS(link.write({}, 0, ends.local, 0, 8), "RegisteredMemory is empty");
    const RegisteredMemory other = ends.communicator.registerMemory(ends.source.data(), 8, Transport::IB0);
    EXPECT_FAILS(link.write(ends.remote, 0, other, 0, 8), "not registered for");
    link.flush();
    self.bootstrap->barrier();
    EXPECT_EQ(sent, 5U);
    EXPECT_TRUE(sameBytes(ends.target.read(), Ends::untouched()));
  });
}

TEST_P(Conformance, NewMemoryAtAnOldAddressIsNotTakenForTheOld) {
  run([](Rank& self, Ends& ends) {
    std::vector<RegisteredMemory> stale;
    for (size_t round = 0; round < 4; ++round) {
      const Block fresh = allocate(self);
      const auto [exposed, remote] = ends.exchange(fresh);
      if (round % 2 == 1) stale.push_back(remote);
      ends.connection.write(remote, 0, ends.local, round, 4096);
      ends.connection.flush();
      self.bootstrap->barrier();
      EXPECT_TRUE(sameBytes(fresh.read(0, 4096), slice(noise(8192, ends.peer), round, 4096))) << "round " << round;
    }
  });
}

}  // namespace
}  // namespace weft::test
