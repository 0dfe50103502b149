#include <mscclpp.hpp>
#include <unordered_set>

#include "support/memory.hpp"

namespace weft::test {
namespace {

namespace old = mscclpp;

constexpr old::Transport kIpc = old::Transport::CudaIpc;

static_assert(std::array{MSCCLPP_MAJOR, MSCCLPP_MINOR, MSCCLPP_PATCH, MSCCLPP_VERSION} == std::array{0, 1, 0, 100});
static_assert(sizeof(old::UniqueId::internal) == MSCCLPP_UNIQUE_ID_BYTES && sizeof(old::UniqueId) == 128);
static_assert(static_cast<int>(old::Transport::IB7) == 9 && static_cast<int>(old::Transport::NumTransports) == 10);
static_assert(old::detail::TransportFlagsSize == 10 &&
              std::is_same_v<old::detail::TransportFlagsBase, decltype(old::NoTransports.toBitset())>);
static_assert(std::is_abstract_v<old::Connection> && std::has_virtual_destructor_v<old::Connection>);

/// A user's own bootstrap, which borrows the test's.
class Borrowed : public old::BaseBootstrap {
 public:
  explicit Borrowed(const Rank& rank) : inner_(*rank.bootstrap) {}

  int getRank() override { return inner_.getRank(); }
  int getNranks() override { return inner_.getNranks(); }
  void send(void* data, int size, int peer, int tag) override { inner_.send(data, size, peer, tag); }
  void recv(void* data, int size, int peer, int tag) override { inner_.recv(data, size, peer, tag); }
  void allGather(void* allData, int size) override { inner_.allGather(allData, size); }
  void barrier() override { inner_.barrier(); }

 private:
  Bootstrap& inner_;
};

/// Sends a word to the next rank, and notes the order of its halves.
struct Handshake : old::Setuppable {
  Handshake(char word, std::string& diary) : word(word), diary(diary) {}

  void beginSetup(std::shared_ptr<old::BaseBootstrap> bootstrap) override {
    diary += '(';
    bootstrap->send(Bytes{word}, (bootstrap->getRank() + 1) % bootstrap->getNranks(), 0);
  }
  void endSetup(std::shared_ptr<old::BaseBootstrap> bootstrap) override {
    Bytes heard;
    bootstrap->recv(heard, (bootstrap->getRank() + bootstrap->getNranks() - 1) % bootstrap->getNranks(), 0);
    diary.append(heard.begin(), heard.end());
  }

  char word;
  std::string& diary;
};

class FirstGeneration : public LayoutTest {};
WEFT_ON_EVERY_LAYOUT(FirstGeneration);

TEST_P(FirstGeneration, RanksWriteToEachOtherAfterOneSetup) {
  static constexpr int kRanks = 3;
  static constexpr size_t kShare = 1001;
  run(kRanks, [](Rank& self) {
    const auto bootstrap = std::make_shared<Borrowed>(self);
    old::Communicator communicator(bootstrap);
    EXPECT_EQ(communicator.bootstrapper(), bootstrap);
    const Block block = Block::plain(self, kRanks * kShare);
    block.write(noise(kShare, self.rank), self.rank * kShare);
    const old::TransportFlags transports = kIpc | old::Transport::IB3;
    const old::RegisteredMemory mine = communicator.registerMemory(block.data(), block.size(), transports);
    EXPECT_EQ(mine.data(), block.data());

    // The user's steps share the tag with the communicator's.
    std::string diary;
    communicator.addSetup(std::make_shared<Handshake>('a', diary));
    std::map<int, std::shared_ptr<old::Connection>> connections;
    std::map<int, old::NonblockingFuture<old::RegisteredMemory>> theirs;
    for (int peer = 0; peer < kRanks; ++peer) {
      if (peer == self.rank) continue;
      communicator.sendMemoryOnSetup(mine, peer, 0);
      theirs[peer] = communicator.recvMemoryOnSetup(peer, 0);
      connections[peer] = communicator.connectOnSetup(peer, 0, kIpc);
      EXPECT_FALSE(theirs[peer].ready());
      EXPECT_THROW(theirs[peer].get(), std::runtime_error);
      EXPECT_FAILS(connections[peer]->flush(), "setup()");
    }
    communicator.addSetup(std::make_shared<Handshake>('b', diary));
    communicator.setup();
    communicator.setup();
    EXPECT_EQ(diary, "((ab");

    for (const auto& [peer, connection] : connections) {
      ASSERT_TRUE(theirs[peer].ready());
      const old::RegisteredMemory remote = theirs[peer].get();
      EXPECT_EQ(remote.rank(), peer);
      EXPECT_EQ(remote.size(), block.size());
      EXPECT_EQ(remote.transports(), transports);
      EXPECT_EQ(connection->remoteRank(), peer);
      EXPECT_EQ(connection->transport(), kIpc);
      EXPECT_EQ(connection->remoteTransport(), kIpc);
      connection->write(remote, self.rank * kShare, mine, self.rank * kShare, kShare);
      connection->flush();
    }
    self.settle();
    for (int rank = 0; rank < kRanks; ++rank) {
      EXPECT_TRUE(sameBytes(block.read(rank * kShare, kShare), noise(kShare, rank)));
    }
    theirs.clear();
    self.settle();
  });
}

TEST(FirstGenerationSetup, AMemoryKeepsItsOwnersRankWhenItIsPassedOn) {
  runRanks(kCpuThreads, 2, [](Rank& self) {
    old::Communicator communicator(std::make_shared<Borrowed>(self));
    int word = 0;
    const old::RegisteredMemory mine = communicator.registerMemory(&word, sizeof word, old::AllTransports);
    old::RegisteredMemory passed = old::RegisteredMemory::deserialize(mine.serialize());
    for (int round = 0; round < 2; ++round) {
      communicator.sendMemoryOnSetup(passed, 1 - self.rank, 5);
      const auto future = communicator.recvMemoryOnSetup(1 - self.rank, 5);
      communicator.setup();
      passed = future.get();
    }
    EXPECT_EQ(passed.rank(), self.rank);
    EXPECT_EQ(passed.data(), &word);
    EXPECT_EQ(passed.transports(), old::AllTransports);
    self.settle();
  });
}

/// A user's own connection, which holds its writes back until a flush.
class Deferred : public old::Connection {
 public:
  explicit Deferred(std::shared_ptr<old::Connection> inner) : inner_(std::move(inner)) {}

  void write(old::RegisteredMemory dst, uint64_t dstOffset, old::RegisteredMemory src, uint64_t srcOffset,
             uint64_t size) override {
    writes_.emplace_back([=, this] { inner_->write(dst, dstOffset, src, srcOffset, size); });
  }
  void flush() override {
    for (const auto& write : std::exchange(writes_, {})) write();
    inner_->flush();
  }
  int remoteRank() override { return inner_->remoteRank(); }
  int tag() override { return inner_->tag() + 1; }
  old::Transport transport() override { return inner_->transport(); }
  old::Transport remoteTransport() override { return inner_->remoteTransport(); }

 private:
  std::shared_ptr<old::Connection> inner_;
  std::vector<std::function<void()>> writes_;
};

TEST(FirstGenerationSetup, AProgramSubclassesAConnection) {
  runRanks(kCpuThreads, 1, [](Rank& self) {
    old::Communicator communicator(std::make_shared<Borrowed>(self));
    std::array words{7, 0};
    const old::RegisteredMemory memory = communicator.registerMemory(words.data(), sizeof words, kIpc);
    const std::unique_ptr<old::Connection> own = std::make_unique<Deferred>(communicator.connectOnSetup(0, 4, kIpc));
    own->write(memory, sizeof(int), memory, 0, sizeof(int));
    communicator.setup();
    EXPECT_EQ(words[1], 0);
    own->flush();
    EXPECT_EQ(words[1], 7);
    EXPECT_EQ(own->tag(), 5);
  });
}

TEST(FirstGenerationSetup, MistakesGetErrorsThatNameThem) {
  runRanks(kCpuThreads, 1, [](Rank& self) {
    EXPECT_FAILS(old::Communicator(nullptr), "null");
    old::Communicator communicator(std::make_shared<Borrowed>(self));
    EXPECT_FAILS(communicator.addSetup(nullptr), "null");
    EXPECT_FAILS(communicator.recvMemoryOnSetup(1, 0), "rank 1");
    EXPECT_FAILS(communicator.connectOnSetup(0, 0, old::Transport::IB7), "IB7");
    EXPECT_FAILS(communicator.connectOnSetup(0, 0, old::Transport::NumTransports), "Unknown");
    EXPECT_FAILS(old::RegisteredMemory().size(), "empty");
    EXPECT_FAILS(old::RegisteredMemory::deserialize(Bytes(3)), "cut short");
    EXPECT_FAILS(old::RegisteredMemory::deserialize(Bytes(300)), "not a serialized");

    int word = 0;
    communicator.sendMemoryOnSetup(communicator.registerMemory(&word, sizeof word, kIpc), 0, 7);
    EXPECT_EQ(communicator.connectOnSetup(0, 7, kIpc)->tag(), 7);
    const auto dropped = communicator.recvMemoryOnSetup(0, 7);
    EXPECT_FAILS(communicator.setup(), "connect", "sendMemory");
    EXPECT_FAILS(dropped.get(), "setup() failed");
  });
}

TEST(FirstGenerationBootstrap, RanksMeetUnderEitherKindOfId) {
  runAlone([] {
    old::Bootstrap maker(0, 2);
    const old::UniqueId made = maker.createUniqueId();
    EXPECT_EQ(std::memcmp(maker.getUniqueId().internal, made.internal, sizeof made), 0);
    for (const old::UniqueId& id : {made, *old::getUniqueId()}) {
      runThreads(2, [&](int rank) {
        old::Bootstrap bootstrap(rank, 2);
        bootstrap.initialize(id);
        EXPECT_EQ(std::memcmp(bootstrap.getUniqueId().internal, id.internal, sizeof id), 0);
        std::array<int, 2> counts{};
        counts[bootstrap.getRank()] = bootstrap.getNranks() + rank;
        bootstrap.allGather(counts.data(), sizeof(int));
        EXPECT_EQ(counts, (std::array{2, 3}));
        Bytes heard;
        bootstrap.send(noise(100 + rank, rank), 1 - rank, 3);
        bootstrap.recv(heard, 1 - rank, 3);
        EXPECT_EQ(heard, noise(101 - rank, 1 - rank));
        bootstrap.barrier();
      });
    }
    EXPECT_FAILS(maker.initialize("127.0.0.1:nonsense"), "nonsense");
  });
}

TEST(FirstGenerationTypes, FlagsCoverItsOwnTenTransports) {
  EXPECT_TRUE(old::NoTransports.none());
  EXPECT_EQ(old::AllIBTransports.toBitset(), 0b1111111100);
  EXPECT_EQ(old::AllTransports, old::AllIBTransports | kIpc);
  EXPECT_FALSE(old::AllTransports.all());
  EXPECT_TRUE((~old::NoTransports).all());
  EXPECT_EQ((~old::NoTransports).count(), 10U);

  old::TransportFlags flags = kIpc ^ old::Transport::IB0;
  flags |= old::Transport::IB1;
  flags &= old::AllIBTransports;
  flags ^= old::Transport::IB0;
  EXPECT_TRUE(flags.any() && flags.has(old::Transport::IB1) && flags != (kIpc & old::Transport::IB1));
  EXPECT_EQ((std::unordered_set<old::TransportFlags>{flags, old::Transport::IB1, kIpc}.size()), 2U);
}

TEST(FirstGenerationTypes, AFutureIsReadyOnlyOnceItsValueIsThere) {
  EXPECT_FALSE(old::NonblockingFuture<int>().ready());
  EXPECT_THROW(old::NonblockingFuture<int>().get(), std::runtime_error);
  std::promise<int> promise;
  const old::NonblockingFuture<int> future(promise.get_future().share());
  EXPECT_THROW(future.get(), std::runtime_error);
  promise.set_value(5);
  EXPECT_EQ(future.get(), 5);
}

TEST(FirstGenerationTypes, NicsAreLookedUpAsInTheCore) {
  runAlone([] {
    setenv("WEFT_HCA_DEVICES", "left,right", 1);
    EXPECT_EQ(old::getIBDeviceCount(), 2);
    EXPECT_EQ(old::getIBDeviceName(old::Transport::IB0), "left");
    EXPECT_EQ(old::getIBTransportByDeviceName("right"), old::Transport::IB1);
    EXPECT_FAILS(old::getIBDeviceName(kIpc), "CudaIpc");
  });
}

}  // namespace
}  // namespace weft::test
