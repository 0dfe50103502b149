// What every transport promises, on every kind of memory that it carries.

#include <random>
#include <weft/semaphore.hpp>

#include "base/deadline.hpp"
#include "support/memory.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

enum class Kind { Buffer, Plain, PlainWithoutAttach, Piece, Mappings, Pinned, Managed, Pool, Heap };

struct Case {
  Layout layout;
  Kind kind;
  Transport transport = Transport::Unknown;
  Rdma rdma = Rdma::None;

  std::string name() const {
    constexpr std::array kNames{"Buffer", "Plain", "PlainWithoutAttach", "Piece", "Mappings", "Pinned", "Managed",
                                "Pool",   "Heap"};
    return layout.name() + kNames[static_cast<size_t>(kind)] +
           (transport == Transport::Ethernet ? "OverTcp" : nameOf(rdma));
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
    for (const DeviceType device : {DeviceType::CPU, DeviceType::GPU}) {
      cases.push_back({{device, mode}, Kind::Plain, Transport::Ethernet});
    }
  }
  for (const Kind kind : {Kind::Pinned, Kind::Managed, Kind::Pool, Kind::Heap}) cases.push_back({kGpuProcesses, kind});
  cases.push_back({kCpuProcesses, Kind::Piece, Transport::Ethernet});
  cases.push_back({kGpuProcesses, Kind::Managed, Transport::Ethernet});
  for (const Rdma rdma : {Rdma::Host, Rdma::NoAtomic, Rdma::Staged}) {
    for (const Layout layout : {kCpuThreads, kCpuProcesses, kGpuProcesses}) {
      cases.push_back({layout, Kind::Plain, Transport::IB0, rdma});
    }
  }
  for (const Layout layout : {kCpuThreads, kCpuProcesses})
    cases.push_back({layout, Kind::Piece, Transport::IB0, Rdma::Striped});
  cases.push_back({kCpuProcesses, Kind::Buffer, Transport::IB0, Rdma::Reliable});
  for (const Kind kind : {Kind::Mappings, Kind::Managed})
    cases.push_back({kGpuProcesses, kind, Transport::IB0, Rdma::Host});
  return cases;
}

constexpr size_t kBytes = 5 << 20;

class Conformance : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    if (GetParam().layout.onGpu()) {
      WEFT_NEEDS_GPU();
    }
    if (GetParam().kind == Kind::PlainWithoutAttach) environment_.set("WEFT_CROSS_MEMORY_ATTACH", "off");
    environment_.set("WEFT_TCP_STREAMS", "2");
    useNics(environment_, GetParam().rdma,
            GetParam().rdma == Rdma::Staged ? "unpinnable=" + std::to_string(kBytes) : "");
  }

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
      case Kind::Pool:
        return from(gpu::Allocator::Pool, kBytes);
      case Kind::Heap:
        return Block::plain({rank.rank, rank.size, DeviceType::CPU, nullptr, nullptr}, kBytes);
      default:
        return Block::plain(rank, kBytes);
    }
  }

  /// Each rank has a source and a target, filled with different noise.
  struct Ends : Pair {
    explicit Ends(const Rank& rank) : Pair(rank, GetParam().transport), source(allocate(rank)), target(allocate(rank)) {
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

 private:
  Environment environment_;
};

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(allCases()),
                         [](const auto& each) { return each.param.name(); });

TEST_P(Conformance, FlushedWritesChangeExactlyTheirBytes) {
  run([](Rank& self, Ends& ends) {
    EXPECT_EQ(ends.remote.size(), kBytes);
    EXPECT_EQ(ends.remote.transports(), ends.connection.remoteTransport());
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
      ends.connection.check();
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
    // Large enough to be spread over streams.
    ends.connection.write(ends.remote, 8, ends.local, 0, kBytes - 8);
    ends.connection.updateAndSync(ends.remote, 0, &sent, 1);
    ASSERT_TRUE(detail::Deadline(60s).poll([&] { return word() == 1; }));
    EXPECT_TRUE(sameBytes(ends.target.read(8, kBytes - 8), slice(theirs, 0, kBytes - 8)));
  });
}

/// Scattered, of mixed sizes, and with `overlapping` also onto each other.
std::vector<Segment> scatteredSegments(size_t count, bool overlapping) {
  std::mt19937_64 random(count);
  const size_t room = kBytes / count;
  std::vector<Segment> segments;
  for (size_t index = 0; index < count; ++index) {
    const size_t size = index % 50 == 7 ? 0 : room - random() % (room / 8);
    segments.push_back({overlapping ? random() % (kBytes - size) : index * room, random() % (kBytes - size), size});
  }
  std::ranges::shuffle(segments, random);
  return segments;
}

Bytes afterSegments(Bytes target, const Bytes& source, const std::vector<Segment>& segments) {
  for (const Segment& each : segments) std::memcpy(&target[each.dstOffset], &source[each.srcOffset], each.size);
  return target;
}

LABELLED_TEST_P(Conformance, AListOfSegmentsIsOneRequestInWhichTheLaterWins, "no-tsan@nic") {
  run([](Rank& self, Ends& ends) {
    const Bytes own = noise(kBytes, self.rank);
    const Bytes theirs = noise(kBytes, ends.peer);
    for (const auto& [count, overlapping] : {std::pair(15'000, false), {300, true}, {3, false}}) {
      const std::vector<Segment> segments = scatteredSegments(count, overlapping);
      const Request writing = ends.connection.write(ends.remote, ends.local, segments);
      ASSERT_TRUE(detail::Deadline(60s).poll([&] { return writing.poll(); }));
      self.bootstrap->barrier();
      const Bytes theirTarget = afterSegments(Ends::untouched(), own, segments);
      EXPECT_TRUE(sameBytes(ends.target.read(), afterSegments(Ends::untouched(), theirs, segments))) << count;

      ends.connection.read(ends.local, ends.remote, segments).wait();
      EXPECT_TRUE(sameBytes(ends.source.read(), afterSegments(own, theirTarget, segments))) << count;
      self.bootstrap->barrier();
      ends.source.write(own);
      ends.target.write(Ends::untouched());
      self.bootstrap->barrier();
    }
    EXPECT_TRUE(ends.connection.write(ends.remote, ends.local, {}).poll());
  });
}

TEST_P(Conformance, AReadSeesTheWritesBeforeItAndNoneAfter) {
  run([](Rank& self, Ends& ends) {
    constexpr size_t kSize = kBytes / 3;
    const Bytes own = noise(kBytes, self.rank);
    ends.connection.write(ends.remote, 5, ends.local, 0, kSize);
    const Request reading = ends.connection.read(ends.local, 2 * kSize, ends.remote, 5, kSize);
    ends.connection.write(ends.remote, 5, ends.local, kSize, kSize);
    reading.wait();
    EXPECT_TRUE(reading.poll());
    EXPECT_TRUE(sameBytes(ends.source.read(), patched(own, 2 * kSize, slice(own, 0, kSize))));
    ends.connection.flush();
  });
}

TEST_P(Conformance, AtomicsFromSeveralConnectionsTakeTurns) {
  run([](Rank& self, Ends& ends) {
    constexpr uint64_t kEach = 200;
    constexpr uint64_t kStep = (uint64_t{1} << 33U) + 1;
    const std::array connections{ends.connection,
                                 ends.communicator.connect({ends.transport, self.device}, ends.peer).get()};
    const auto wordOf = [](const Bytes& bytes) { return *reinterpret_cast<const uint64_t*>(bytes.data()); };
    const uint64_t first = wordOf(noise(8, self.rank));
    ends.connection.write(ends.remote, 16, ends.local, 0, 8);
    EXPECT_EQ(ends.connection.compareAndSwap(ends.remote, 16, first + 1, 5).get(), first);
    EXPECT_EQ(ends.connection.compareAndSwap(ends.remote, 16, first, 0).get(), first);

    std::array<std::vector<uint64_t>, 2> seen;
    runThreads(2, [&](int index) {
      std::vector<AtomicRequest> requests(kEach);
      for (AtomicRequest& request : requests) request = connections[index].fetchAdd(ends.remote, 16, kStep);
      for (const AtomicRequest& request : requests) seen[index].push_back(request.get());
    });
    std::vector<uint64_t> all;
    std::ranges::merge(seen[0], seen[1], std::back_inserter(all));
    for (uint64_t index = 0; index < all.size(); ++index) ASSERT_EQ(all[index], index * kStep);
    self.bootstrap->barrier();
    EXPECT_TRUE(sameBytes(ends.target.read(), patched(Ends::untouched(), 16, bytesOf<uint64_t>({2 * kEach * kStep}))));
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
    EXPECT_FAILS(link.fetchAdd(ends.remote, 12, 1), "aligned");
    EXPECT_FAILS(link.compareAndSwap(ends.remote, kBytes, 0, 1), "outside");
    EXPECT_FAILS(link.read(ends.local, 0, ends.remote, kBytes, 1), "source range", "outside");
    EXPECT_FAILS(link.write(ends.remote, ends.local, {{0, 0, 8}, {kBytes, 0, 1}}), "destination range", "outside");
    EXPECT_FAILS(Request().wait(), "Request is empty");
    EXPECT_FAILS(link.write({}, 0, ends.local, 0, 8), "RegisteredMemory is empty");
    const RegisteredMemory other = ends.communicator.registerMemory(ends.source.data(), 8, NoTransports);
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
