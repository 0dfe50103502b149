#include <random>

#include "channel/kernel.hpp"

namespace weft::test {
namespace {

using Handle = MemoryChannelDeviceHandle;
constexpr size_t kBytes = ChannelPair::kBytes;

static_assert(std::is_trivially_copyable_v<Handle> && std::is_trivially_default_constructible_v<Handle>);
static_assert(sizeof(LL8Packet) == 8 && sizeof(LL16Packet) == 16 && sizeof(PacketPayload<LLPacket>) == 8);

class MemoryChannels : public LayoutTest {};
WEFT_ON_EVERY_LAYOUT(MemoryChannels);

struct Transfer {
  enum class Kind { Put, Put8, Put4, Get, Send16, Send8, Unpack16, Unpack8 };

  Handle channel;
  Kind kind;
  uint64_t to;
  uint64_t from;
  uint64_t size;
  uint32_t flag;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    // Three callers in turn, so that a CPU thread also sees the work divided.
    const uint32_t count = 3 * lane.count;
    for (uint32_t id = lane.id; id < count; id += lane.count) {
      if (kind == Kind::Put) channel.put(to, from, size, id, count);
      if (kind == Kind::Put8) channel.put<8, false>(to, from, size, id, count);
      if (kind == Kind::Put4) channel.put<4>(to, from, size, id, count);
      if (kind == Kind::Get) channel.get(to, from, size, id, count);
      if (kind == Kind::Send16) channel.putPackets(to, from, size, id, count, flag);
      if (kind == Kind::Send8) channel.putPackets<LL8Packet>(to, from, size, id, count, flag);
      if (kind == Kind::Unpack16 && !channel.unpackPackets(from, to, size, id, count, flag)) return false;
      if (kind == Kind::Unpack8 && !channel.unpackPackets<LL8Packet>(from, to, size, id, count, flag)) return false;
    }
    return true;
  }
};

using Move = Transfer::Kind;

TEST_P(MemoryChannels, PutAndGetAreExactAtAnySizeAndAlignment) {
  run(2, [](Rank& self) {
    const ChannelPair pair(self);
    const Kernel<Transfer> kernel(self);
    std::mt19937 random(1);
    for (uint32_t round = 0; round < 64; ++round) {
      const size_t size = random() % (round % 3 == 0 ? 40 : 100'000);
      const size_t to = random() % 64;
      const size_t from = to + (size_t{1} << round / 4 % 6);  // Every kind of skew.
      const auto kind = static_cast<Move>(round % 4);
      const Block& origin = kind == Move::Get ? pair.inbox : pair.source;
      const Block& target = kind == Move::Get ? pair.source : pair.inbox;
      origin.write(noise(kBytes, 2 * round + self.rank));
      target.write(Bytes(kBytes, 1));
      self.settle();
      EXPECT_TRUE(kernel({pair.handle, kind, to, from, size, 0}, 96));
      self.settle();
      const Bytes moved = slice(noise(kBytes, 2 * round + pair.peer), from, size);
      EXPECT_TRUE(sameBytes(target.read(), patched(Bytes(kBytes, 1), to, moved))) << "round " << round;
    }
  });
}

TEST_P(MemoryChannels, PacketsNeedNoSignal) {
  run(2, [](Rank& self) {
    const ChannelPair pair(self);
    const Kernel<Transfer> kernel(self);
    const Bytes own = noise(kBytes, self.rank);
    uint32_t flag = 0xfffffff0;
    for (const bool wide : {true, false}) {
      for (const size_t size : {0, 1, 8, 13, 4096, 50'001}) {
        for (const size_t offset : {0, 3}) {
          flag = std::max(flag + 1, 1U);
          pair.source.write(own);
          EXPECT_TRUE(kernel({pair.handle, wide ? Move::Send16 : Move::Send8, 32, offset, size, flag}, 64));
          EXPECT_TRUE(kernel({pair.handle, wide ? Move::Unpack16 : Move::Unpack8, 2 * offset, 32, size, flag}, 64));
          const Bytes sent = slice(noise(kBytes, pair.peer), offset, size);
          EXPECT_TRUE(sameBytes(pair.source.read(), patched(own, 2 * offset, sent))) << size;
          self.settle();
        }
      }
    }
  });
}

struct PingPong {
  Handle channel;
  const uint32_t* inbox;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    constexpr uint32_t kWords = 1024;
    bool right = true;
    for (uint32_t round = 1; round <= 1000; ++round) {
      const uint32_t base = round % 2 * kWords;
      for (uint32_t i = lane.id; i < kWords; i += lane.count) channel.write<uint32_t>(base + i, round * kWords + i);
      Lane::join();
      if (lane.id == 0) {
        channel.signal();
        right = channel.wait() && right;
      }
      Lane::join();
      for (uint32_t i = lane.id; i < kWords; i += lane.count) right = right && inbox[base + i] == round * kWords + i;
    }
    return right && channel.read<uint32_t>(lane.id) == 1000 * kWords + lane.id;
  }
};

TEST_P(MemoryChannels, AWaitSeesWhatWasWrittenBeforeTheSignal) {
  run(2, [](Rank& self) {
    const ChannelPair pair(self);
    const Kernel<PingPong> kernel(self);
    EXPECT_TRUE(kernel({pair.handle, reinterpret_cast<uint32_t*>(pair.inbox.data())}, 256));
    pair.connection.check();
    self.settle();
  });
}

/// One thread of the grid makes waits that each end by themselves. Returns whether a fault ended one first.
struct ShortWaits {
  detail::Watch watch;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    if (lane.block > 0 || lane.id > 0) return true;
    for (int round = 0; round < 500; ++round) {
      const int64_t end = detail::nowNanoseconds() + 2'000'000;
      const auto stall = [&] { return detail::Stall{watch, detail::Awaited::Signal, 0, 0}; };
      if (!detail::waitUntil([&] { return detail::nowNanoseconds() > end; }, stall)) return true;
    }
    return false;
  }
};

TEST_P(MemoryChannels, ShortWaitsInALargeGridSeeAnAbort) {
  run(2, [](Rank& self) {
    ChannelPair pair(self);
    const Kernel<ShortWaits> kernel(self);
    pair.communicator.abort();
    EXPECT_TRUE(kernel.inBlocks({pair.handle.semaphore_.watch_}, 32, 256));
  });
}

struct SinglePackets {
  Handle channel;

  WEFT_DEVICE_INLINE bool operator()(Lane lane) const {
    auto* wide = static_cast<LL16Packet*>(channel.dst_);
    auto* narrow = static_cast<LL8Packet*>(channel.dst_);
    wide[0].write(1, 2, 7);
    wide[1].write(uint64_t{4} << 32U | 3, 7);
    wide[2].write(uint2{5, 6}, 7);
    narrow[6].write(9, 7);

    auto* arrived = static_cast<LL16Packet*>(channel.packetBuffer_);
    const bool right = arrived[0].read(7).y == 2 && channel.unpackPacket(1, 7).x == 3 &&
                       arrived[1].read(7, -1).y == 4 && channel.unpackPacket(2, 7).y == 6 &&
                       channel.unpackPacket<LL8Packet>(6, 7) == 9;
    if (!channel.unpackPackets(0, 16, lane.id, lane.count, 7, 1000) || static_cast<uint32_t*>(channel.src_)[3] != 4)
      return false;
    if (!channel.unpackPackets(0, 16, 16, lane.id, lane.count, 7U) || static_cast<uint32_t*>(channel.src_)[7] != 4)
      return false;
    uint2 payload{};
    const bool before = arrived[0].readOnce(7, payload);
    arrived[0].clear();
    const LL8Packet made(8, 3);
    return right && !before && payload.x == 1 && arrived[0].readOnce(7, payload) && made.data == 8 && made.flag == 3 &&
           LL16Packet(uint2{1, 2}, 3).flag2 == 3;
  }
};

TEST_P(MemoryChannels, SinglePacketsHaveAllTheirForms) {
  run(2, [](Rank& self) {
    const ChannelPair pair(self);
    const Kernel<SinglePackets> kernel(self);
    EXPECT_TRUE(kernel({pair.handle}));
    self.settle();
  });
}

TEST_P(MemoryChannels, ABadTransferIsAFaultAndChangesNothing) {
  struct Mistake {
    Move kind;
    uint64_t to;
    uint64_t from;
    uint64_t size;
    const char* words;
  };
  run(2, [](Rank& self) {
    const Kernel<Transfer> kernel(self);
    for (const Mistake& mistake : {Mistake{Move::Put, kBytes - 8, 0, 9, "outside its memory"},
                                   Mistake{Move::Get, 8, UINT64_MAX - 3, 8, "outside its memory"},
                                   Mistake{Move::Send16, 0, 0, kBytes / 2 + 1, "outside its memory"},
                                   Mistake{Move::Send16, 8, 0, 8, "not aligned"}}) {
      const ChannelPair pair(self);
      pair.source.write(noise(kBytes, 1));
      self.settle();
      kernel({pair.handle, mistake.kind, mistake.to, mistake.from, mistake.size, 1}, 32);
      EXPECT_FAILS(pair.connection.check(), mistake.words);
      self.settle();
      EXPECT_TRUE(sameBytes(pair.inbox.read(), Bytes(kBytes)));
      EXPECT_TRUE(sameBytes(pair.source.read(), noise(kBytes, 1)));
    }
  });
}

}  // namespace
}  // namespace weft::test
