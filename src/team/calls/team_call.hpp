#pragma once

#include <span>
#include <weft/team.hpp>

#include "algorithms/device/signature.hpp"

namespace weft::detail {

/// A call of a team, as its user made it.
struct TeamCall {
  Collective collective;
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;
  DataType type{};
  ReduceOp op{};
  int root = 0;  ///< Or the peer.
  Stream stream = nullptr;
  bool mayOverlap = false;  ///< The caller replaces the input or the output before the start, if they overlap.

  bool isMessage() const { return collective == Collective::Send || collective == Collective::Recv; }
};

// What libnccl and libweft_shmem need of a team besides its methods.

/// The same on all ranks, and different for each team.
WEFT_API uint64_t hashOf(const Team& team);
/// Throws unless the range is memory that the team's device can use in `stream`. `role` names it in the error.
WEFT_API void checkBuffer(const Team& team, const void* pointer, size_t bytes, const char* role, Stream stream);
/// Throws for a bad argument, and does nothing else.
WEFT_API void checkCall(const Team& team, const TeamCall& call);
/// The same for calls that would not fit together in `startCalls`.
WEFT_API void checkCalls(const Team& team, std::span<const TeamCall> calls);
/// Like a batch of these calls, but one that is refused leaves no trace. It does not check that messages are disjoint:
/// the caller replaces the input of a send that a receive overlaps.
WEFT_API void startCalls(const Team& team, std::span<const TeamCall> calls);
/// Like `split` among `ranks` alone, in rising order. The others make no call, and the team may have a fault.
WEFT_API Team splitAmong(const Team& team, std::vector<int> ranks, int color, int key, const TeamOptions& options);
/// From any thread, before the team is dropped: calls that graphs replay from now on only poison their outputs.
WEFT_API void stopReplays(const Team& team);
/// From any thread: whether a send that is over has left data that its receiver's host has yet to take.
WEFT_API bool hasUnsentMessages(const Team& team);
/// Waits until there is none, or the team has a fault.
WEFT_API void flushMessages(const Team& team);
/// From any thread: no failed call holds its stream from now on.
WEFT_API void releaseStreams(const Team& team);
/// `Team::abort`, with the fault's text, but streams stay held. It returns once the text has been sent on.
WEFT_API void abortWith(const Team& team, const std::string& reason);
/// From any thread: the team's end will not wait for a peer that is silent.
WEFT_API void partQuickly(const Team& team);
/// The GPU memory that `Team::suspend` frees.
WEFT_API size_t suspendableBytes(const Team& team);
/// The wait with which a team is dropped. After it no kernel touches the peers' memory, unless time has run out.
WEFT_API void finishCalls(const Team& team);

}  // namespace weft::detail
