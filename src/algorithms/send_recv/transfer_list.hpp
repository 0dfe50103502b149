#pragma once

// The sends and receives of one kernel.

#include <weft/device/team/local_kernel.hpp>

#include "algorithms/common/launch.hpp"

namespace weft::detail {

/// What the rules of one kernel's messages may differ in.
struct Weights {
  uint64_t divisor : 21;
  uint64_t firstWeight : 21;
  uint64_t otherWeight : 21;

  WEFT_DEVICE_INLINE Rule applyTo(Rule rule) const {
    rule.divisor = divisor;
    rule.firstWeight = firstWeight;
    rule.otherWeight = otherWeight;
    return rule;
  }
};

struct TransferMessage {
  char* data;
  const char* addend;  ///< Unless it is null, what is received is reduced with this.
  uint64_t bytes;
  uint64_t signature;  ///< Of the sender's call.
  uint64_t ownCall;
  Weights weights;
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
  bool sendsFirst;  ///< As in `Transfers`. It takes a poller for each queue.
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

using FewTransfers = TransfersOf<TransferHeader::kMaxPollers, 32>;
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

/// Stores a piece of a table's arrays. It reaches a GPU as a kernel's argument, so a graph has a copy of its own.
struct UploadKernel {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr uint32_t kMaxWords = 448;

  uint64_t* to;
  uint32_t count;
  uint64_t words[kMaxWords];

  /// Also after a fault, since the kernel that follows finds in the table what it has to poison.
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const LocalKernel localKernel(team, call, LocalKernel::loadEpoch(team, call));
    const Portion threads = Block::threads();
    for (uint32_t at = threads.first; at < count; at += threads.step) to[at] = words[at];
    return localKernel.end(localKernel.isHealthy(), [] {});
  }
};

static_assert(sizeof(KernelCall) + sizeof(TeamView) + larger(sizeof(FewTransfers), sizeof(UploadKernel)) <= 4096,
              "a kernel's arguments take at most 4 KiB");

}  // namespace weft::detail
