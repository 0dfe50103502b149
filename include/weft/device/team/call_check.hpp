#pragma once

// Ranks check that they make the same call. Each sends a header to every peer, at one place for all algorithms, and no
// block counts its work as done before it has read all the headers.

#include <weft/device/team/epoch.hpp>

namespace weft::detail {

using CallHeader = Scratch::CallHeader;

WEFT_DEVICE_INLINE uint64_t joinHalves(uint2 halves) { return uint64_t{halves.y} << 32U | halves.x; }

/// Returns the old value, or 0 unless `wanted`. With no branch around it, a GPU goes on until the result is needed.
WEFT_DEVICE_INLINE uint64_t exchangeInDeviceIf(bool wanted, uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  uint64_t old = 0;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p atom.relaxed.gpu.global.exch.b64 %0, [%2], %3; }"
               : "+l"(old)
               : "r"(static_cast<uint32_t>(wanted)), "l"(word), "l"(value)
               : "memory");
  return old;
#else
  return wanted ? exchangeInDevice(word, value) : 0;
#endif
}

/// Sends the headers, from the first block; with the input's `placement`, unless that is null.
WEFT_DEVICE_INLINE void sendHeaders(const TeamView& team, const KernelCall& call, const Placement* placement,
                                    Epoch epoch) {
  if (Block::index() != 0) return;
  forEachPeer(team, [&](int peer) {
    LL16Packet* words = team.scratch[peer]->headers[epoch.half()][team.rank].words;
    if (placement != nullptr) {
      words[CallHeader::kWindow].write(placement->window, epoch.flag());
      words[CallHeader::kOffset].write(placement->offset, epoch.flag());
    }
    words[CallHeader::kSignature].write(call.signature, epoch.flag());
    return true;
  });
}

/// Waits for the first `kWords` of a peer's header. False on a fault, which a different call is.
template <int kWords>
WEFT_DEVICE_INLINE bool readHeader(const TeamView& team, const KernelCall& call, Epoch epoch, int peer,
                                   uint64_t (&words)[kWords]) {
  const bool isPassedOn = team.isInHostMemory && Block::index() != 0;
  const CallHeader& header = (isPassedOn ? team.local->headers : team.own->headers)[epoch.half()][peer];
  const auto decided = [&] {
    uint32_t missing = 0;
    WEFT_UNROLL
    for (int i = 0; i < kWords; ++i) {
      uint2 payload;
      missing |= static_cast<uint32_t>(header.words[i].readOnce(epoch.flag(), payload)) << i;
      words[i] = joinHalves(payload);
    }
    // A peer that makes another call may never send the rest.
    return missing == 0 || (missing % 2 == 0 && words[CallHeader::kSignature] != call.signature);
  };
  const auto stall = [&] { return Stall{team.watch(peer), Awaited::Call, call.signature, epoch.number}; };
  if (!waitUntil(decided, stall)) return false;
  if (words[CallHeader::kSignature] == call.signature) {
    if (__builtin_expect(!team.isInHostMemory || isPassedOn, 1)) return true;
    WEFT_UNROLL
    for (int i = 0; i < kWords; ++i) team.local->headers[epoch.half()][peer].words[i].write(words[i], epoch.flag());
    return true;
  }
  recordFault(team.watch(peer), FaultCause::DifferentCalls, Awaited::Call, call.signature,
              words[CallHeader::kSignature]);
  return false;
}

/// Sends what the signature has no room for. The peers then wait for all words, so `sendHeaders` must get a placement.
WEFT_DEVICE_INLINE void sendParameters(const TeamView& team, Epoch epoch, uint64_t parameters) {
  if (Block::index() != 0) return;
  forEachPeer(team, [&](int peer) {
    CallHeader& header = team.scratch[peer]->headers[epoch.half()][team.rank];
    header.words[CallHeader::kParameters].write(parameters, epoch.flag());
    return true;
  });
}

/// Waits for all of a peer's header. False on a fault, which has that `cause` if only the parameters differ.
WEFT_DEVICE_INLINE bool hasSameParameters(const TeamView& team, const KernelCall& call, Epoch epoch, int peer,
                                          uint64_t own, FaultCause cause) {
  uint64_t header[CallHeader::kWords];
  if (!readHeader(team, call, epoch, peer, header)) return false;
  const uint64_t theirs = header[CallHeader::kParameters];
  if (theirs != own) recordFault(team.watch(peer), cause, Awaited::Call, own, theirs);
  return theirs == own;
}

/// For a `LocalKernel`: whether the peer has sent its header for an epoch that this rank has yet to begin. If so, all
/// that the peer did before is visible.
WEFT_DEVICE_INLINE bool hasBegunNextEpoch(const TeamView& team, int peer, uint64_t& signature) {
  const Epoch next = Epoch::begin(team, KernelCall{});
  uint2 payload;
  if (team.own->headers[next.half()][peer].words[CallHeader::kSignature].readOnce(next.flag(), payload)) return false;
  fence();  // Pairs with the end of the peer's earlier kernel.
  signature = joinHalves(payload);
  return true;
}

/// Calls `read(peer)` for this thread's share of the headers. Meanwhile it makes sure that no other kernel of this rank
/// has begun the same epoch, as graphs that are replayed side by side would.
template <class Read>
WEFT_DEVICE_INLINE bool checkSameCall(const TeamView& team, Epoch epoch, Read read) {
  const bool claims = Block::index() == 0 && Block::isLeader();
  const uint64_t previous = exchangeInDeviceIf(claims, &team.local->progress.running, epoch.number);
  const bool agreed = forEachPeer(team, read);
  if (previous != epoch.number) return agreed;
  recordFault(team.watch(team.rank), FaultCause::ConcurrentCalls, Awaited::Nothing, 0, 0);
  return false;
}

WEFT_DEVICE_INLINE bool checkSameCall(const TeamView& team, const KernelCall& call, Epoch epoch) {
  return checkSameCall(team, epoch, [&](int peer) {
    uint64_t signature[1];
    return readHeader(team, call, epoch, peer, signature);
  });
}

}  // namespace weft::detail
