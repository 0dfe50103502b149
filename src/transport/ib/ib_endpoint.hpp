#pragma once

#include <set>

#include "transport/ib/nic_choice.hpp"
#include "transport/ib/progress_thread.hpp"
#include "transport/rdma.hpp"

namespace weft::detail::ib {

class DynamicTarget;
class Slab;

/// How a NIC reaches a region, which the caller holds open. Throws if it could be registered but for a limit.
MemoryKey keyFor(Region& region, const Port& port);

/// The endpoint's own NIC, and then those that take stripes. Throws if the address is malformed.
std::vector<PortAddress> readRails(const RdmaAddress& address);

/// An endpoint's NICs, and what they hold for its peers.
class IbEndpoint final : public RdmaEndpoint {
 public:
  IbEndpoint(Transport transport, Device device, const IbConfig& config);
  ~IbEndpoint() override;
  IbEndpoint(const IbEndpoint&) = delete;
  IbEndpoint& operator=(const IbEndpoint&) = delete;

  RdmaAddress address() const override;
  std::unique_ptr<Carrier> makeCarrier(Peer& peer, const RdmaAddress& remote) override;
  std::shared_ptr<SetupServer> makeSetupServer(EndpointServer& server, Refusals refusals) override;
  void adoptCell(Region& cell) override;

  Device device() const { return device_; }
  const NicUser& user() const { return user_; }
  const Options& options() const { return rails_.front().options; }
  /// The first is the endpoint's own, and the others take stripes.
  const std::vector<Port>& rails() const { return rails_; }
  /// That one of `rails`, unless Weft has chosen the NICs and only another is on the rail of `remote`.
  const Port& portToward(size_t rail, const PortAddress& remote) const;
  Region& sink() const { return *sink_; }
  const DynamicTarget& dynamicTarget();

 private:
  Flow readEvents() const noexcept;

  const Device device_;
  const NicUser user_;
  const std::vector<Port> usable_;  ///< Those that it may send from, the best first. Empty if the NIC was named.
  const std::vector<Port> rails_;
  const std::shared_ptr<void> sinkCell_;
  const std::shared_ptr<Region> sink_;

  std::mutex mutex_;
  std::set<std::shared_ptr<Slab>> slabs_;
  std::shared_ptr<const DynamicTarget> dynamicTarget_;
  std::optional<ProgressThread> eventReader_;
};

}  // namespace weft::detail::ib
