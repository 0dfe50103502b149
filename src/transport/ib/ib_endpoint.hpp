#pragma once

#include <set>
#include <weft/transport.hpp>

#include "memory/region.hpp"
#include "transport/ib/verbs/port.hpp"

namespace weft::detail::ib {

class DynamicTarget;
class Slab;

/// The indices of the host's NICs, from the nearest to a resolved device to the farthest.
std::vector<size_t> nicsNear(Device device);
/// The first of them that can be used. Throws an error that says what to change if none can.
Port nearestPort(Device device, const Options& options);

/// How a NIC reaches a region, which the caller holds open. Throws if it could be registered but for a limit.
MemoryKey keyFor(Region& region, const Port& port);

/// An endpoint's NICs, and what it keeps for its peers' sake. It is made and destroyed on users' threads.
class IbEndpoint {
 public:
  /// `Auto` takes the nearest NIC. Throws an error that says what to change.
  IbEndpoint(Transport transport, Device device, const IbConfig& config);
  ~IbEndpoint();
  IbEndpoint(const IbEndpoint&) = delete;
  IbEndpoint& operator=(const IbEndpoint&) = delete;

  Device device() const { return device_; }
  const Options& options() const { return rails_.front().options; }
  /// The first is the endpoint's own, and the others take stripes.
  const std::vector<Port>& rails() const { return rails_; }
  Offer offer() const;
  Region& sink() const { return *sink_; }

  /// Lets signals reach the region, which is a cell, for as long as the endpoint lives.
  void adoptCell(Region& cell);
  const DynamicTarget& dynamicTarget();

 private:
  const Device device_;
  const std::vector<Port> rails_;
  const std::shared_ptr<void> sinkCell_;
  const std::shared_ptr<Region> sink_;

  std::mutex mutex_;
  std::set<std::shared_ptr<Slab>> slabs_;
  std::shared_ptr<const DynamicTarget> dynamicTarget_;
};

}  // namespace weft::detail::ib
