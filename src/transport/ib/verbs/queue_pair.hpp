#pragma once

#include "transport/ib/verbs/states.hpp"

namespace weft::detail::ib {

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
