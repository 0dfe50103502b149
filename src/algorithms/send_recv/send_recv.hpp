#pragma once

#include "algorithms/send_recv/transfer_list.hpp"

namespace weft::detail {

/// A rank's ends of the pipes within its island.
struct PipeSpace {
  static constexpr uint32_t kMessageBytes = 16 << 20;
  static constexpr uint32_t kCollectiveBytes = 2 * BulkSpace::kExchangeBytes;

  /// Of the two pipes of one kind with one peer.
  struct Ends {
    PipeHead inbound[kMaxPipeStripes];
    PipeTail outbound[kMaxPipeStripes];
    uint64_t received[kMaxPipeStripes];
    uint64_t sent[kMaxPipeStripes];
  };

  Ends ends[kPipeKinds][kMaxRanks];
  char messageSlots[kMessageBytes];  ///< The peers share it evenly. Those for collectives lie in the `BulkSpace`.
  /// Where a GPU keeps a `TransferTable`'s arrays, if they fit.
  char transferTable[256 << 10];
};

/// Of those within an island.
PipeShape planPipes(const TeamShape& shape, PipeKind kind);

/// For sends and receives, and for an all-to-all of different sizes.
std::unique_ptr<Algorithm> makeSendRecv();

}  // namespace weft::detail
