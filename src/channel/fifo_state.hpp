#pragma once

#include <weft/fifo.hpp>

#include "channel/ring.hpp"
#include "core/connection_state.hpp"

namespace weft::detail {

/// Makes a proxy's end the fault of each domain that still exists. `faultFor` gets the name of that one's rank.
template <class FaultFor>
void raiseInAll(const DomainSet& domains, FaultFor faultFor) {
  for (const auto& each : domains) {
    if (const std::shared_ptr<FaultDomain> domain = each.lock()) domain->raise(faultFor(domain->options().ownName));
  }
}

struct FifoState {
  /// What one kind of device pushes to.
  struct Side {
    Side(const std::shared_ptr<FaultDomain>& domain, Device device, uint64_t size);
    bool isFilled(uint64_t position) const;

    FaultDomain::Member member;
    Ring<ProxyTrigger> ring;
  };

  explicit FifoState(int size);
  /// The triggers that `poll` would give now, one after the other.
  uint64_t countWaiting() const;
  /// The connections of the port channels that push here fail with the FIFO. Any thread may call it.
  void addChannel(FaultDomain& itsDomain);

  const Device device = resolve(DeviceType::GPU);
  std::shared_ptr<FaultDomain> domain;
  std::list<Side> sides;  ///< The CPU's, and the GPU's if there is one, in the order in which `poll` looks at them.
  RingHandle<ProxyTrigger> cpuRing{};
  FifoDeviceHandle handle{};
  std::atomic<uint64_t> popped = 0;  ///< Only a count; it orders nothing.

 private:
  struct Channels {
    void fail(const Fault& fault);

    std::mutex mutex;
    DomainSet domains;
  };

  const std::shared_ptr<Channels> channels_ = std::make_shared<Channels>();  ///< `domain` may outlive the FIFO.
};

inline FifoState& inside(const Fifo& fifo) { return *stateOf(fifo, "Fifo"); }

}  // namespace weft::detail
