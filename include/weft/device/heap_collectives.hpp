#pragma once

// The algorithms of a heap's team. Each member sends straight to every other: in packets, if the message is small and
// all map each other, and else in puts.

#include <weft/device/heap_epoch.hpp>
#include <weft/device/heap_reduction.hpp>

namespace weft::detail {

struct HeapBuffers {
  char* dst;
  const char* src;
  uint64_t bytes;  ///< For each member. In an `allToAllV`, those of one element.
};

/// One end of an `allToAllV`, in elements.
struct HeapRanges {
  const size_t* counts;
  const size_t* offsets;
};

/// More than any heap has, where the product overflows.
WEFT_DEVICE_INLINE uint64_t bytesOfMany(uint64_t each, uint64_t count) {
  constexpr uint64_t kSafe = uint64_t{1} << 46U;
  return each < kSafe && count < kSafe && smaller(each, count) < 1U << 17U ? each * count : uint64_t{1} << 63U;
}

/// The functions are kept out of the callers' kernels, which then have one copy of each. Those for packets stand apart,
/// since the code for ranks that are not mapped would take their registers.
template <Callers kCallers>
class HeapCollectives {
  using Kind = HeapCall::Kind;

 public:
  WEFT_DEVICE_OUTLINE static bool barrier(HeapTeamRef team, Kind kind, bool quiets, uint32_t context) {
    Epochs call(team, {kind, 0, 0}, context);
    if (quiets) call.requireQuiet();
    if (call.begin()) call.barrier();
    return call.end();
  }

  WEFT_DEVICE_INLINE static bool suitsPackets(const HeapTeamState& team, uint64_t bytes) {
    return allOf(team.takesPackets, bytes <= Space::kPackets * kWord, wordsOf(bytes) * team.size <= Space::kPackets);
  }

  /// A broadcast, an all-gather or an all-to-all.
  template <bool kInPackets>
  WEFT_DEVICE_OUTLINE static bool move(HeapTeamRef team, Kind kind, HeapBuffers buffers, int root, uint32_t context) {
    const uint64_t bytes = buffers.bytes;
    Epochs call(team, {kind, static_cast<uint32_t>(root), bytes}, context);
    const bool broadcasts = kind == Kind::Broadcast;
    const bool sends = !broadcasts || call.rank() == root;
    const uint64_t srcStride = kind == Kind::AllToAll ? bytes : 0;
    const uint64_t outBytes = broadcasts ? bytes : bytesOfMany(bytes, call.size());
    char* own = buffers.dst + (broadcasts ? 0 : call.rank() * bytes);

    call.nameOutput(buffers.dst, outBytes, true);
    if (root < 0 || root >= call.size()) call.refuse(FaultCause::NoSuchRoot, static_cast<uint32_t>(root));
    if (!broadcasts)
      checkOverlap(call, buffers, outBytes, larger(srcStride * call.size(), bytes),
                   srcStride == 0 && buffers.src == own);

    call.begin();
    if constexpr (kInPackets) {
      const auto send = [&] {
        if (sends) sendPackets(call, buffers, srcStride);
      };
      const auto receive = [&] {
        if (broadcasts) return sends || copyPackets(call, buffers, root, 1);
        return copyPackets(call, buffers, 0, call.size());
      };
      call.exchangePackets(send, receive);
    } else if (call.barrier()) {
      call.scatter([&](int member) {
        const bool isSent = sends && !(broadcasts && member == root);
        return HeapPart{own, buffers.src + member * srcStride, isSent ? bytes : 0, false};
      });
      call.barrier();
    }
    return finish(call, buffers.dst, broadcasts && sends ? 0 : outBytes);
  }

  /// The receivers first tell the senders where they want their parts.
  WEFT_DEVICE_OUTLINE static bool allToAllV(HeapTeamRef team, HeapBuffers buffers, HeapRanges to, HeapRanges from,
                                            uint32_t context) {
    using Range = Space::Range;
    Epochs call(team, {Kind::AllToAllV, 0, buffers.bytes}, context);
    const bool hasTeam = team.state->id == team.id;
    const auto rangeOf = [&](HeapRanges ranges, int member) {
      return Range{bytesOfMany(buffers.bytes, ranges.offsets[member]),
                   bytesOfMany(buffers.bytes, ranges.counts[member])};
    };
    call.nameOutput(buffers.dst, 0, true);
    forShareOf(call.size(), [&](int member) {
      if (!call.isSound()) return;
      const Range range = rangeOf(to, member);
      if (range.bytes == 0 || team.core->placeOf(buffers.dst + range.offset, range.bytes) != HeapCore::kNowhere) return;
      call.refuseFor(call.rank(), FaultCause::OutputNotSymmetric, call.signature(),
                     addressOf(buffers.dst) + range.offset);
    });
    if (call.begin()) {
      auto* wanted = reinterpret_cast<Range*>(call.state().own->inbox[call.epoch().half()]);
      forShareOf(call.size(), [&](int member) {
        const Range range = rangeOf(to, member);
        call.put(
            {reinterpret_cast<char*>(wanted + call.rank()), reinterpret_cast<const char*>(&range), sizeof range, true},
            member);
      });
      call.barrier();
      forShareOf(call.size(), [&](int member) {
        const uint64_t sent = rangeOf(from, member).bytes;
        if (call.isSound() && sent != wanted[member].bytes) {
          call.refuseFor(member, FaultCause::DifferentCounts, sent, wanted[member].bytes);
        }
      });
      // A member that refuses poisons its output, so nobody may put there before all have checked.
      call.barrier();
      call.scatter([&](int member) {
        const Range sent = rangeOf(from, member);
        return HeapPart{buffers.dst + wanted[member].offset, buffers.src + sent.offset, sent.bytes, false};
      });
      call.barrier();
    }
    if (call.end()) return true;
    for (int member = 0; hasTeam && member < call.size(); ++member) {
      call.poison(buffers.dst + rangeOf(to, member).offset, rangeOf(to, member).bytes);
    }
    return call.agree();
  }

  /// An all-reduce or a reduce-scatter.
  template <bool kInPackets, class Format>
  WEFT_DEVICE_OUTLINE static bool reduce(HeapTeamRef team, Kind kind, HeapBuffers buffers, ReduceOp op, uint32_t type,
                                         uint32_t context) {
    const uint64_t bytes = buffers.bytes;
    Epochs call(team, {kind, static_cast<uint32_t>(op) * HeapCall::kTypes + type, bytes}, context);
    const bool scatters = kind == Kind::ReduceScatter;
    const uint64_t srcStride = scatters ? bytes : 0;
    const bool isBitwise = op == ReduceOp::And || op == ReduceOp::Or || op == ReduceOp::Xor;
    const bool picks = op == ReduceOp::Min || op == ReduceOp::Max;

    call.nameOutput(buffers.dst, bytes, !scatters);
    checkOverlap(call, buffers, bytes, scatters ? bytesOfMany(bytes, call.size()) : bytes,
                 buffers.dst == buffers.src + call.rank() * srcStride);
    if (!(op == ReduceOp::Sum || op == ReduceOp::Product || picks ||
          (isBitwise && std::is_integral_v<typename Format::Wide>))) {
      call.refuse(FaultCause::NoSuchReduction, static_cast<uint32_t>(op));
    }

    const Combine how = isBitwise             ? Combine::Bitwise
                        : picks               ? Combine::Pick
                        : op == ReduceOp::Sum ? Combine::Add
                                              : Combine::Multiply;
    const WordReduction<Format> reduction(call.state(), Rule{how, type % 2 == 0, op, 1, 1, 1});
    call.begin();
    if constexpr (kInPackets) {
      call.exchangePackets([&] { sendPackets(call, buffers, srcStride); },
                           [&] { return reducePackets(call, reduction, buffers); });
    } else {
      reduceInSlices(call, reduction, buffers, scatters);
    }
    return finish(call, buffers.dst, bytes);
  }

 private:
  using Epochs = HeapEpochs<kCallers>;
  using Group = ThreadGroup<kCallers>;
  using Space = HeapTeamSpace;
  static constexpr uint32_t kWord = sizeof(uint64_t);

  template <class Visit>
  WEFT_DEVICE_INLINE static void forShareOf(uint32_t count, Visit visit) {
    WEFT_NO_UNROLL
    for (uint32_t index = Group::index(); index < count; index += Group::count()) visit(index);
  }

  WEFT_DEVICE_INLINE static void checkOverlap(Epochs& call, HeapBuffers buffers, uint64_t outBytes, uint64_t inBytes,
                                              bool isInPlace) {
    if (!isInPlace && overlap(buffers.dst, outBytes, buffers.src, inBytes)) call.refuse(FaultCause::BuffersOverlap, 0);
  }

  WEFT_DEVICE_INLINE static bool finish(Epochs& call, char* output, uint64_t bytes) {
    if (__builtin_expect(call.end(), 1)) return true;
    call.poison(output, bytes);
    return call.agree();
  }

  // A member's packets lie together, in the order of the members.

  WEFT_DEVICE_INLINE static uint32_t wordsOf(uint64_t bytes) { return divideUp(static_cast<uint32_t>(bytes), kWord); }

  WEFT_DEVICE_INLINE static void sendPackets(const Epochs& call, HeapBuffers buffers, uint64_t stride) {
    const uint32_t words = wordsOf(buffers.bytes);
    const auto load = [&](uint32_t member, uint32_t word) {
      return loadBytes<uint64_t>(buffers.src + member * stride + word * kWord, buffers.bytes - word * kWord);
    };
    const auto send = [&](uint32_t member, uint32_t word, uint64_t payload) {
      LL16Packet* packets = call.state().spaces[member]->packets[call.epoch().half()];
      packets[call.rank() * words + word].write(payload, call.epoch().flag());
    };
    if (stride != 0) {
      return forShareOf(words * call.size(),
                        [&](uint32_t item) { send(item / words, item % words, load(item / words, item % words)); });
    }
    forShareOf(words, [&](uint32_t word) {
      const uint64_t payload = load(0, word);
      WEFT_NO_UNROLL
      for (int member = 0; member < call.size(); ++member) send(member, word, payload);
    });
  }

  /// Those of `count` members, from `first` on.
  WEFT_DEVICE_INLINE static bool copyPackets(const Epochs& call, HeapBuffers buffers, int first, int count) {
    const uint32_t words = wordsOf(buffers.bytes);
    const LL16Packet* packets = call.state().own->packets[call.epoch().half()] + first * words;
    bool isSound = true;
    forShareOf(words * count, [&](uint32_t item) {
      const uint32_t at = item % words * kWord;
      uint2 payload{};
      isSound = isSound && waitUntil([&] { return !packets[item].readOnce(call.epoch().flag(), payload); },
                                     [&] { return call.stallOn(first + static_cast<int>(item / words)); });
      if (isSound) storeBytes(buffers.dst + item / words * buffers.bytes + at, buffers.bytes - at, joinHalves(payload));
    });
    return isSound;
  }

  template <class Format>
  WEFT_DEVICE_INLINE static bool reducePackets(const Epochs& call, const WordReduction<Format>& reduction,
                                               HeapBuffers buffers) {
    const uint32_t words = wordsOf(buffers.bytes);
    const LL16Packet* packets = call.state().own->packets[call.epoch().half()];
    bool isSound = true;
    forShareOf(words, [&](uint32_t word) {
      const auto read = [&](const uint32_t(&members)[kTermsAtOnce], uint64_t(&operands)[kTermsAtOnce]) {
        int late = 0;
        const auto haveArrived = [&] {
          late = -1;
          WEFT_UNROLL
          for (int k = 0; k < kTermsAtOnce; ++k) {
            uint2 payload;
            const bool isMissing = packets[members[k] * words + word].readOnce(call.epoch().flag(), payload);
            late = isMissing ? static_cast<int>(members[k]) : late;
            operands[k] = joinHalves(payload);
          }
          return late < 0;
        };
        return waitUntil(haveArrived, [&] { return call.stallOn(late); });
      };
      uint64_t result = 0;
      isSound = isSound && reduction.run(read, result);
      if (isSound) storeBytes(buffers.dst + word * kWord, buffers.bytes - word * kWord, result);
    });
    return isSound;
  }

  /// In each epoch, every member gets all operands of one slice into its inbox. It reduces them, and in an all-reduce
  /// puts the result to all, while it also sends the next slices.
  template <class Format>
  WEFT_DEVICE_INLINE static void reduceInSlices(Epochs& call, const WordReduction<Format>& reduction,
                                                HeapBuffers buffers, bool scatters) {
    constexpr uint64_t kShortestSlice = 1024;  // A small message takes few members, and so few requests.
    constexpr uint64_t kUnit = 16;
    const uint64_t bytes = buffers.bytes;
    const uint64_t share = scatters ? bytes : divideUp<uint64_t>(bytes, call.size());
    const uint64_t slice =
        smaller(Space::kInboxBytes / call.size() / kUnit * kUnit, larger(roundUp(share, kUnit), kShortestSlice));

    uint64_t done = 0;
    do {
      const auto startOf = [&](int member) { return smaller(bytes, done + (scatters ? 0 : member * slice)); };
      const auto lengthOf = [&](int member) { return smaller(bytes - startOf(member), slice); };
      char* inbox = call.state().own->inbox[call.epoch().half()];
      call.scatter([&](int member) {
        const char* from = buffers.src + (scatters ? member * bytes : 0) + startOf(member);
        return HeapPart{inbox + call.rank() * slice, from, lengthOf(member), true};
      });
      if (!call.barrier()) return;

      char* result = buffers.dst + startOf(call.rank());
      const uint64_t length = lengthOf(call.rank());
      forShareOf(wordsOf(length), [&](uint32_t word) {
        const auto read = [&](const uint32_t(&members)[kTermsAtOnce], uint64_t(&operands)[kTermsAtOnce]) {
          WEFT_UNROLL
          for (int k = 0; k < kTermsAtOnce; ++k)
            operands[k] = loadAligned<uint64_t>(inbox + members[k] * slice + word * kWord);
          return true;
        };
        uint64_t reduced = 0;
        reduction.run(read, reduced);
        storeBytes(result + word * kWord, length - word * kWord, reduced);
      });
      Group::join();
      if (!scatters) call.scatter([&](int /*member*/) { return HeapPart{result, result, length, false}; });
      done += scatters ? slice : slice * call.size();
    } while (done < bytes);
    call.barrier();
  }
};

}  // namespace weft::detail
