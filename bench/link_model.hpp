#pragma once

// What Weft's steps would cost on GPUs of their own. Times are in microseconds, and rates in bytes for each.

#include "algorithms/hierarchical/schedule.hpp"

namespace weft::bench {

struct LinkModel {
  double nvLink = 370e3;
  double crossing = 1.5;  ///< Until a store has reached a peer's memory.
  double nic = 48e3;
  double nicLatency = 5;  ///< With the network proxy.
  double launch = 2.5;
  double block = 32e3;  ///< What one block copies.
  double stripes = 8;
  double slotBytes = 64 << 10;

  /// A release waits for the stores before it to be acknowledged, and then crosses itself.
  double barrier() const { return 3 * crossing; }

  // An all-reduce within an island. Packets are half flags.

  double oneShot(double ranks, double bytes) const { return launch + crossing + 2 * (ranks - 1) * bytes / nvLink; }
  double twoShot(double ranks, double bytes) const {
    return launch + 2 * crossing + 4 * (ranks - 1) / ranks * bytes / nvLink;
  }
  double bulk(double ranks, double bytes) const {
    return launch + 2 * barrier() + 2 * (ranks - 1) / ranks * bytes / nvLink;
  }

  /// From the moment at which all members have come. Only the last barrier overlaps nothing.
  double exchange(const detail::Exchange& parts, int self, int members) const {
    double sent = 0;
    double received = 0;
    for (int peer = 0; peer < members; ++peer) {
      if (peer == self) continue;
      sent += static_cast<double>(parts.sent[peer].bytes);
      received += static_cast<double>(parts.received[parts.reduces ? self : peer].bytes);
    }
    return launch + barrier() + std::max(std::max(sent, received) / nvLink, copy(parts.received[self].bytes, 24));
  }

  /// From the moment at which all peers have come. The first slot is filled before the NIC starts, and the last one
  /// emptied after it ends.
  double transfers(const Transfers& step) const {
    std::array<double, 2> bytes{};
    for (const Transfer& each : step.list) bytes.at(each.sends ? 1 : 0) += static_cast<double>(each.bytes);
    const double most = std::max(bytes[0], bytes[1]);
    return launch + nicLatency + most / nic + 2 * std::min(most / stripes, slotBytes) / block;
  }

  double copy(uint64_t bytes, double blocks) const { return static_cast<double>(bytes) / (blocks * block); }
};

}  // namespace weft::bench
