#pragma once

// Queue pairs, and the state changes that let one send.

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

/// One end of a reliable connection that the host drives, with completion queues of its own.
class QueuePair {
 public:
  struct Shape {
    uint32_t sends = 1;
    uint32_t completions = 1;
    uint32_t receives = 0;
  };

  QueuePair(const Port& port, Shape shape);

  const Port& port() const { return port_; }
  const PairAddress& address() const { return address_; }
  void connect(const PortAddress& remotePort, const PairAddress& remote) {
    connectReliable(*pair_, port_, address_, remotePort, remote);
  }

  ibv_qp& get() const { return *pair_; }
  const Shape& shape() const { return shape_; }
  uint32_t inlineBytes() const { return inlineBytes_; }
  ibv_cq* sent() const { return sent_.get(); }
  /// These two are null unless it has receives.
  ibv_cq* received() const { return received_.get(); }
  ibv_comp_channel* events() const { return events_.get(); }

  /// The most that is ever sent inline.
  static constexpr uint32_t kInlineBytes = 64;

 private:
  const Port port_;
  const Shape shape_;
  Owned<ibv_comp_channel> events_;
  Owned<ibv_cq> sent_;
  Owned<ibv_cq> received_;
  Owned<ibv_qp> pair_;
  uint32_t inlineBytes_ = 0;
  PairAddress address_{};
};

}  // namespace weft::detail::ib
