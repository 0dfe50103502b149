#pragma once

// Takes a queue pair from its making to where it can send.

#include "transport/ib/verbs/port.hpp"

namespace weft::detail::ib {

/// One end of a reliable connection.
struct PairAddress {
  /// With a random first packet number, so that the packets of a former pair with this number mean nothing.
  static PairAddress of(const ibv_qp& pair);

  uint32_t number;
  uint32_t firstPacket;
};

/// Pairs and packets count in 24 bits. A NIC would drop the rest, and so reach another pair.
void requirePairNumber(uint64_t number);

void connectReliable(ibv_qp& pair, const Port& port, const PairAddress& own, const PortAddress& remotePort,
                     const PairAddress& remote);
void startDynamicInitiator(ibv_qp& pair, const Port& port);
void startDynamicTarget(ibv_qp& pair, const Port& port);
/// Afterwards it touches no memory.
void halt(ibv_qp& pair) noexcept;

}  // namespace weft::detail::ib
