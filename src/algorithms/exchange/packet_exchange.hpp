#pragma once

#include <weft/device/team/packet_call.hpp>

#include "algorithms/exchange/parts.hpp"

namespace weft::detail {

/// One thread's part in an exchange of small parts. It deals with one 8-byte word of a group of ranks at a time.
template <class Math>
class PacketExchangeSteps {
 public:
  WEFT_DEVICE_INLINE PacketExchangeSteps(const TeamView& team, const KernelCall& call, const Exchange& parts,
                                         const Math& math)
      : team_(team),
        call_(call),
        parts_(parts),
        math_(math),
        words_(divideUp<uint32_t>(static_cast<uint32_t>(parts.longest), sizeof(uint2))),
        epoch_(Epoch::begin(team, call)) {}

  WEFT_DEVICE_INLINE bool run() const {
    return runPacketCall(team_, call_, epoch_, [this](Portion mine) {
      const uint32_t items = words_ * divideUp(team_.size, int{kPacketGroup});
      WEFT_NO_UNROLL
      for (uint32_t i = mine.first; i < items; i += mine.step) send(i / words_ * kPacketGroup, i % words_);
      bool ok = true;
      WEFT_NO_UNROLL
      for (uint32_t i = mine.first; ok && i < (Math::kReduces ? words_ : items); i += mine.step) {
        if constexpr (Math::kReduces) {
          ok = reduce(i);
        } else {
          ok = receive(i / words_ * kPacketGroup, i % words_);
        }
      }
      return ok;
    });
  }

 private:
  template <class Part>
  WEFT_DEVICE_INLINE bool has(const Part* parts, int rank, uint32_t word) const {
    return rank < team_.size && word * sizeof(uint2) < static_cast<uint32_t>(parts[rank].bytes);
  }

  WEFT_DEVICE_INLINE uint2 load(int rank, uint32_t word) const {
    const uint32_t at = word * sizeof(uint2);
    return loadBytes<uint2>(parts_.sent[rank].from + at, static_cast<uint32_t>(parts_.sent[rank].bytes) - at);
  }

  WEFT_DEVICE_INLINE void store(int rank, uint32_t word, uint2 value) const {
    const uint32_t at = word * sizeof(uint2);
    storeBytes(parts_.received[rank].to + at, static_cast<uint32_t>(parts_.received[rank].bytes) - at, value);
  }

  WEFT_DEVICE_INLINE void send(int first, uint32_t word) const {
    uint2 values[kPacketGroup] = {};
    WEFT_UNROLL
    for (int k = 0; k < kPacketGroup; ++k) {
      if (has(parts_.sent, first + k, word) && (!Math::kReduces || first + k != team_.rank)) {
        values[k] = load(first + k, word);
      }
    }
    if constexpr (Math::kReduces) {
      // Only now, so that all the loads are under way together.
      if (__builtin_expect(Math::scales(call_), 0)) {
        WEFT_UNROLL
        for (uint2& value : values) value = math_.scaled(call_, value);
      }
    }
    WEFT_UNROLL
    for (int k = 0; k < kPacketGroup; ++k) {
      const int peer = first + k;
      if (!has(parts_.sent, peer, word)) continue;
      if (peer != team_.rank) {
        team_.scratch[peer]->packets[epoch_.half()][team_.rank * words_ + word].write(values[k], epoch_.flag());
      } else if (!Math::kReduces && parts_.received[peer].to != parts_.sent[peer].from) {
        store(peer, word, values[k]);
      }
    }
  }

  WEFT_DEVICE_INLINE bool receive(int first, uint32_t word) const {
    uint32_t awaited = 0;
    WEFT_UNROLL
    for (int peer = first; peer < first + kPacketGroup; ++peer) {
      if (peer != team_.rank && has(parts_.received, peer, word)) awaited |= 1U << peer;
    }
    if (awaited == 0) return true;
    const auto isAwaited = [&](int peer) { return (awaited >> peer & 1U) != 0; };
    uint2 values[kPacketGroup];
    if (!awaitPackets(team_, call_, epoch_, team_.size, first, word, words_, isAwaited, values)) return false;
    WEFT_UNROLL
    for (int k = 0; k < kPacketGroup; ++k) {
      if (isAwaited(first + k)) store(first + k, word, values[k]);
    }
    return true;
  }

  WEFT_DEVICE_INLINE bool reduce(uint32_t word) const {
    if (!has(parts_.received, team_.rank, word)) return true;
    const uint2 own = math_.scaled(call_, load(team_.rank, word));
    const auto isPeer = [&](int rank) { return rank != team_.rank; };
    typename Math::template Partial<uint2> partial(math_);
    WEFT_NO_UNROLL
    for (int first = 0; first < team_.size; first += kPacketGroup) {
      uint2 values[kPacketGroup];
      if (!awaitPackets(team_, call_, epoch_, team_.size, first, word, words_, isPeer, values)) return false;
      WEFT_UNROLL
      for (int k = 0; k < kPacketGroup; ++k) {
        if (first + k < team_.size) partial.add(first + k, isPeer(first + k) ? values[k] : own);
      }
    }
    store(team_.rank, word, partial.result());
    return true;
  }

  const TeamView& team_;
  const KernelCall& call_;
  const Exchange& parts_;
  const Math& math_;
  const uint32_t words_;
  const Epoch epoch_;
};

struct PacketExchangeKernel {
  static constexpr uint32_t kThreads = kMaxPacketThreads;
  static constexpr bool kHasFixedRanks = false;

  Exchange parts;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
    return PacketExchangeSteps<Math>(team, call, parts, math).run();
  }
};

#if !WEFT_COMPILES_KERNELS

class PacketExchange final : public ExchangeAlgorithm {
 public:
  PacketExchange() : ExchangeAlgorithm("one-shot") {}

  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    if (wordsIn(call.bytes) * shape.ranks > Scratch::kPackets || needsBulk(call)) return Support::None;
    return shape.onGpu && isSmall(shape, call) && !sharesReduction(shape, call) ? Support::ByDefault
                                                                                : Support::OnRequest;
  }
  void prepare(Launcher& launcher) override {
    loadReducingKernels<PacketExchangeKernel>(launcher);
    launcher.load(findCopyingKernel<PacketExchangeKernel>());
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    const PacketExchangeKernel kernel{partsOf(launcher, call)};
    const Grid grid =
        packetGrid(launcher.shape(), itemsIn(launcher.shape(), call), call.bytes * launcher.shape().ranks);
    if (!kernel.parts.reduces) return launchCopying(launcher, call, grid, kernel);
    launchReducing(launcher, call, grid, kernel, 0);
  }

 private:
  static bool isSmall(const TeamShape& shape, const CheckedCall& call) {
    // Packets double the traffic, and each poll crosses PCIe.
    if (shape.link == TeamShape::Link::HostMemory) return call.bytes * shape.ranks <= 32 * kKiB;
    // A thread's items take a trip to memory each, and a barrier costs about as much as three.
    return itemsIn(shape, call) <= 2 * uint64_t{kMaxPacketThreads - kWarpLanes} * shape.maxBlocks;
  }
  static uint64_t itemsIn(const TeamShape& shape, const CheckedCall& call) {
    return wordsIn(call.bytes) * divideUp(shape.ranks, kPacketGroup);
  }
};

#endif

}  // namespace weft::detail
