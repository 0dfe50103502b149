#pragma once

// Within an island, every collective but the all-reduce is an exchange.

#include "algorithms/common/launch.hpp"

namespace weft::detail {

/// Each rank of an island gives a part to each, itself included. Any part may be empty.
struct Exchange {
  static constexpr int kEveryone = -1;
  /// The parameter of a step that scatters rows or overlaps other kernels, as only the bulk exchange can.
  static constexpr uint32_t kNeedsBulk = 1;

  struct Sent {
    const char* from;
    uint64_t bytes;
  };

  struct Received {
    char* to;
    uint64_t bytes;
  };

  Sent sent[kMaxRanks];
  /// A part may lie where this rank's part for the same peer does, and must overlap no other that is sent.
  Received received[kMaxRanks];
  /// On registered buffers: where this rank's part lies in each peer's input.
  uint64_t directOffset;

  // All ranks agree on the rest.
  uint64_t longest;
  int sender = kEveryone;  ///< If there is only one.
  bool hasOneReceiver;
  bool isShared;  ///< Each sender gives the same to all.
  bool reduces;   ///< All ranks' parts are reduced into this rank's own entry of `received`.
  /// Unless it is `kEveryone`, this rank reduces nothing, and gets the others' results as their parts for it.
  int collector = kEveryone;
  uint32_t sparedBlocks;  ///< Of the team's budget, for a kernel that runs beside this one.

  /// Unless `ranks` is null, each part is whole rows. At one end these do not lie side by side: the part's address is
  /// that of the caller's buffer, in which the row of rank r begins r strides on.
  struct ScatteredRows {
    const uint32_t* ranks;      ///< For each row, in the device's memory.
    uint32_t first[kMaxRanks];  ///< The first row of each member's part.
    uint64_t stride;
    uint32_t bytes;  ///< Of each row.
    bool areSent;    ///< Else the received ones are scattered.
  } rows;

  /// How many parts wait in one rank's scratch at a time.
  WEFT_DEVICE_INLINE uint32_t places(int ranks) const {
    return isShared || sender != kEveryone ? 1 : larger(ranks - 1, 1);
  }
};

#if !WEFT_COMPILES_KERNELS

/// Where the `index`-th of `parts` begins. No element is cut, and aligned buffers give aligned parts.
inline uint64_t cutAt(uint64_t bytes, int parts, int index) {
  constexpr uint64_t kUnit = 128;
  return std::min(bytes, divideUp(bytes, parts * kUnit) * kUnit * index);
}

/// With `sent(member)` and `received(member)` as its parts.
template <class Sent, class Received>
Exchange exchangeAmong(int members, uint64_t longest, Sent sent, Received received) {
  Exchange parts{};
  parts.longest = longest;
  for (int member = 0; member < members; ++member) {
    parts.sent[member] = sent(member);
    parts.received[member] = received(member);
  }
  return parts;
}

/// Whether the call is a reduction to one rank that is worth sharing among the others.
inline bool sharesReduction(const TeamShape& shape, const CheckedCall& call) {
  if (call.collective != Collective::Reduce || shape.ranks <= 2) return false;
  return call.bytes > (shape.onGpu ? 4096 * kKiB / shape.ranks : 128 * kKiB);
}

/// The others reduce a part each for the root, whose link could not carry all their inputs as fast.
inline Exchange sharedReductionOf(int members, int self, const CheckedCall& call) {
  const auto begin = [&](int member) {
    return cutAt(call.bytes, members - 1, member > call.root ? member - 1 : member);
  };
  const auto bytesOf = [&](int member) { return begin(member + 1) - begin(member); };
  Exchange parts = exchangeAmong(
      members, cutAt(call.bytes, members - 1, 1),
      [&](int to) { return Exchange::Sent{call.in + begin(to), bytesOf(to)}; },
      [&](int from) {
        if (self == call.root) return Exchange::Received{call.out + begin(from), bytesOf(from)};
        return Exchange::Received{nullptr, from == self ? bytesOf(self) : 0};
      });
  parts.collector = call.root;
  parts.hasOneReceiver = true;
  parts.reduces = true;
  return parts;
}

/// `self` and the root count within the island.
inline Exchange exchangeOf(int members, int self, const CheckedCall& call) {
  const Collective kind = call.collective;
  const bool hasOneSender = kind == Collective::Broadcast || kind == Collective::Scatter;
  const bool hasOneReceiver = kind == Collective::Reduce || kind == Collective::Gather;
  const uint64_t inStride =
      kind == Collective::ReduceScatter || kind == Collective::AllToAll || kind == Collective::Scatter ? call.bytes : 0;
  const uint64_t outStride =
      kind == Collective::AllGather || kind == Collective::AllToAll || kind == Collective::Gather ? call.bytes : 0;
  const auto flows = [&](int sender, int receiver) {
    return (!hasOneSender || sender == call.root) && (!hasOneReceiver || receiver == call.root);
  };
  Exchange parts = exchangeAmong(
      members, call.bytes,
      [&](int to) { return flows(self, to) ? Exchange::Sent{call.in + to * inStride, call.bytes} : Exchange::Sent{}; },
      [&](int from) {
        return flows(from, self) ? Exchange::Received{call.out + from * outStride, call.bytes} : Exchange::Received{};
      });
  parts.directOffset = self * inStride;
  parts.sender = hasOneSender ? call.root : Exchange::kEveryone;
  parts.hasOneReceiver = hasOneReceiver;
  parts.isShared = kind == Collective::AllGather || kind == Collective::Broadcast;
  parts.reduces = kind == Collective::ReduceScatter || kind == Collective::Reduce;
  return parts;
}

class ExchangeAlgorithm : public Algorithm {
 protected:
  explicit ExchangeAlgorithm(std::string name)
      : Algorithm(
            {.name = std::move(name),
             .collectives = {Collective::ReduceScatter, Collective::Reduce, Collective::AllGather, Collective::AllToAll,
                             Collective::Broadcast, Collective::Gather, Collective::Scatter, Collective::Exchange},
             .appliesScalar = true}) {}

  static bool needsBulk(const CheckedCall& call) {
    return call.collective == Collective::Exchange && call.parameter == Exchange::kNeedsBulk;
  }

  /// A step of `Collective::Exchange` brings its parts as its arguments, and the longest as its bytes.
  static Exchange partsOf(const Launcher& launcher, const CheckedCall& call) {
    if (call.collective == Collective::Exchange) return *static_cast<const Exchange*>(call.arguments);
    return exchangeOf(launcher.view().size, launcher.view().rank, call);
  }
};

#endif

}  // namespace weft::detail
