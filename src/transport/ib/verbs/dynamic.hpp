#pragma once

#include "transport/ib/verbs/port.hpp"

namespace weft::detail::ib {

/// Throws an error that says what to change, unless devices can post to this NIC.
void requireMlx5(const Port& port);

/// Takes the requests of any number of dynamic initiators. A process has one for each port and GID.
class DynamicTarget {
 public:
  static std::shared_ptr<const DynamicTarget> of(const Port& port);

  explicit DynamicTarget(const Port& port);

  uint64_t key() const { return key_; }
  uint32_t number() const { return pair_->qp_num; }

 private:
  const std::shared_ptr<Nic> nic_;
  const uint64_t key_ = std::bit_cast<uint64_t>(makeRandom<std::array<uint8_t, 8>>());
  Owned<ibv_cq> completions_;  ///< These two must be there, though nothing is received.
  Owned<ibv_srq> receives_;
  Owned<ibv_qp> pair_;
};

/// What each entry for that target carries.
mlx5_wqe_av addressVector(const Port& port, const PortAddress& remote, uint32_t number, uint64_t key);

inline constexpr std::string_view kMakeDynamicPair =
    "make a queue pair for dynamic connections (WEFT_IB_CONNECTION=reliable needs none)";

}  // namespace weft::detail::ib
