#pragma once

#include "transport/ib/verbs/nic.hpp"
#include "transport/ib/verbs/options.hpp"

namespace weft::detail::ib {

/// An active port of a NIC, with the GID that it sends from.
struct Port {
  /// The NIC is the host's with that index. Throws an error that says what to change if it has no such port.
  static Port open(uint32_t index, const std::string& name, const Options& options);

  /// Such as "mlx5_0 port 1".
  std::string describe() const;
  ibv_ah_attr routeTo(const PortAddress& remote) const;

  std::shared_ptr<Nic> nic;
  Options options;
  uint8_t number = 0;
  uint8_t gidIndex = 0;
  PortAddress address{};
};

/// Whether packets can go from one to the other, as far as their addresses tell.
bool shareFabric(const PortAddress& one, const PortAddress& other);

}  // namespace weft::detail::ib
