#pragma once

// Which of the host's NICs a device uses.

#include <weft/device_type.hpp>

#include "transport/ib/verbs/port.hpp"

namespace weft::detail::ib {

/// A device as the choice sees it.
struct NicUser {
  /// For a resolved device.
  static NicUser of(Device device);

  /// Nothing for the CPU, and where sysfs does not say.
  std::optional<PeerLevel> distanceTo(const Port& port) const;
  /// Whether the NIC is too far away for the GPU's memory to be a better place for messages than the host's.
  bool isFarFrom(const Port& port) const;
  /// The port's speed, or half of it across a host bridge, which other devices share.
  int worthOf(const Port& port) const;

  std::filesystem::path gpu;  ///< Its folder among the PCI devices in sysfs; empty for the CPU.
};

/// The ports of all NICs that can be used, the best first. Throws an error that says what to change if there is none.
///
/// The link layer with the most bandwidth comes first, so that a host's GPUs stay on one fabric. Then come worth,
/// nearness and speed. GPUs take turns among equally good NICs, by their PCI addresses, which all processes see alike.
std::vector<Port> rankPorts(const NicUser& user, const Options& options);

/// Adds to `own` those of the ranked ports that take stripes: as many as the settings say, else those of its card.
std::vector<Port> withStripes(const Port& own, const std::vector<Port>& ranked);

}  // namespace weft::detail::ib
