#pragma once

// What a kernel other than the all-reduce is to do. The `Call` beside it names the output that a fault poisons.

#include <weft/data_type.hpp>
#include <weft/device/team/block.hpp>

namespace weft::detail {

inline bool overlap(const char* a, uint64_t aBytes, const char* b, uint64_t bBytes) {
  return addressOf(a) < addressOf(b) + bBytes && addressOf(b) < addressOf(a) + aBytes;
}

/// Each rank of an island gives a part to each, itself included. Any part may be empty.
struct Exchange {
  static constexpr int kEveryone = -1;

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
  int sender;  ///< If there is only one.
  bool hasOneReceiver;
  bool isShared;  ///< Each sender gives the same to all.
  bool reduces;   ///< All ranks' parts are reduced into this rank's own entry of `received`.
  /// Unless it is `kEveryone`, this rank reduces nothing, and gets the others' results as their parts for it.
  int collector;

  /// How many parts wait in one rank's scratch at a time.
  WEFT_DEVICE_INLINE uint32_t places(int ranks) const {
    return isShared || sender != kEveryone ? 1 : larger(ranks - 1, 1);
  }
};

struct TransferMessage {
  char* data;
  const char* addend;  ///< Unless it is null, what is received is reduced with this.
  uint64_t bytes;
  uint64_t signature;  ///< Of the sender's call.
  uint64_t ownCall;
};

struct TransferQueue {
  Pipe pipe;
  uint32_t first;  ///< Its messages.
  uint32_t end;
};

/// Messages that all travel at once. Those of one pipe keep their order.
struct TransferHeader {
  /// The most threads of a block that poll queues.
  static constexpr uint32_t kMaxPollers = 32;

  uint32_t sendingQueues;  ///< These come first.
  uint32_t queueCount;
  DataType type;
  /// Nothing is received before all has been sent, which must fit in the pipes. So the two may be in one place. It
  /// takes a poller for each queue.
  bool sendsFirst;
  PipeKind kind;
};

/// As many as fit in a kernel's arguments. Each queue has a poller.
template <uint32_t kQueues, uint32_t kMessages>
struct TransfersOf : TransferHeader {
  static constexpr uint32_t kMaxQueues = kQueues;
  static constexpr uint32_t kMaxMessages = kMessages;
  static constexpr bool kSharesPollers = false;

  TransferQueue queues[kQueues];
  TransferMessage messages[kMessages];

  WEFT_DEVICE_INLINE uint32_t sendingPollers() const { return sendingQueues; }
  WEFT_DEVICE_INLINE uint32_t pollers() const { return queueCount; }
};

using Transfers = TransfersOf<TransferHeader::kMaxPollers, 36>;
/// Each queue takes a warp of one block.
using BriefTransfers = TransfersOf<kBulkThreads / kWarpLanes, 8>;

template <class Work>
class PipeCursor;

/// Any number, in the device's memory. Where there are more queues than pollers, a poller has several of one direction.
struct TransferTable : TransferHeader {
  static constexpr bool kSharesPollers = true;

  const TransferQueue* queues;
  const TransferMessage* messages;
  /// If there are more queues than pollers: room for a cursor for each block and queue.
  PipeCursor<TransferTable>* cursors;

  WEFT_DEVICE_INLINE uint32_t sendingPollers() const {
    return smaller(sendingQueues, kMaxPollers - smaller(queueCount - sendingQueues, kMaxPollers / 2));
  }
  WEFT_DEVICE_INLINE uint32_t pollers() const { return smaller(queueCount, uint32_t{kMaxPollers}); }
};

/// A piece of a table's arrays. It reaches a GPU as a kernel's argument, so a graph has a copy of its own.
struct Upload {
  static constexpr uint32_t kMaxWords = 448;

  uint64_t* to;
  uint32_t count;
  uint64_t words[kMaxWords];
};

static_assert(sizeof(Call) + sizeof(TeamView) + larger(sizeof(Transfers), sizeof(Upload)) <= 4096,
              "a kernel's arguments take at most 4 KiB");

/// A copy within a rank, between packed rows and rows that lie apart and in another order.
struct Rows {
  char* to;
  const char* from;
  uint64_t bytes;  ///< Of each.
  uint64_t stride;
  const uint32_t* places;  ///< For each packed row, in the device's memory. Null if there is only one.
  uint32_t count;
  bool packs;
};

}  // namespace weft::detail
