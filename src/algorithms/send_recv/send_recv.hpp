#pragma once

#include "algorithms/send_recv/transfer_list.hpp"

namespace weft::detail {

/// A rank's ends of the pipes within its island.
struct PipeSpace {
  static constexpr uint32_t kMessageBytes = 16 << 20;
  /// A team that is only for messages has just the start of `messageSlots`.
  static constexpr uint32_t kMessageBytesAlone = 4 << 20;
  static constexpr uint32_t kCollectiveBytes = 2 * BulkSpace::kExchangeBytes;

  /// Of the two pipes of one kind with one peer.
  struct Ends {
    PipeHead inbound[kMaxPipeStripes];
    PipeTail outbound[kMaxPipeStripes];
  };

  /// What only the owner touches. Where the scratch is in host memory, the GPU has this part elsewhere.
  struct Local {
    uint64_t positions[kPipeKinds][kMaxRanks][2][kMaxPipeStripes];  ///< Also by whether this rank sends.
    /// Where a GPU keeps a `TransferTable`'s arrays, if they fit.
    char transferTable[256 << 10];
  };

  Ends ends[kPipeKinds][kMaxRanks];
  Local local;
  /// The peers share it evenly. Those for collectives lie in the `BulkSpace`.
  alignas(256) char messageSlots[kMessageBytes];
};

/// Of those within an island.
PipeShape planPipes(const TeamShape& shape, PipeKind kind);

/// For sends and receives, and for an all-to-all of different sizes.
std::unique_ptr<Algorithm> makeSendRecv();
/// For a team that has no other algorithm.
std::unique_ptr<Algorithm> makeSendRecvAlone();

}  // namespace weft::detail
