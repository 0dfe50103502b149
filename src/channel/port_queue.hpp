#pragma once

#include "channel/port_tables.hpp"
#include "channel/ring.hpp"

namespace weft::detail {

/// Lengthens the last segment instead, where `next` continues it at both ends.
void appendMerged(std::vector<Segment>& segments, const Segment& next);

class PortRing final : public Ring<PortSlot>, public DeviceRequests {
 public:
  using Ring::Ring;

  uint64_t made() const override;
  uint64_t completed() const override { return tail(); }
};

/// The requests of one connection's port channels, on their way from the device to the carrier. A slot is handed back
/// when its request is complete, so the ring's tail also serves flushes, and tells the device when it may bypass.
class PortQueue {
 public:
  PortQueue(Connection connection, const PortTables& tables, uint64_t size);

  ConnectionState& connection() const { return connection_; }
  RingHandle<PortSlot> handle() const { return ring_->handle(connection_.peer.watch()); }
  const DeviceRequests& requests() const { return *ring_; }
  /// What keeps the handle's memory.
  std::shared_ptr<const void> ring() const { return ring_; }

  // The rest is for the proxy's thread.

  /// Does what can be done without waiting, and says whether that was anything. What goes wrong is a fault.
  bool advance();

 private:
  /// Where the work that has not started begins.
  struct Cursor {
    uint64_t position = 0;
    uint64_t bytes = 0;
    bool awaitsSignal = false;
  };

  /// The requests before `position` are complete when the carrier reaches `ticket`.
  struct Started {
    uint64_t position;
    Ticket ticket;
    uint64_t bytes;
  };

  const PortOrder* orderAt(uint64_t position) const;
  bool retire();
  bool startSome();
  bool startTransfer(const PortOrder& first);
  Cursor collect(const PortOrder& first, Operation operation, uint64_t& allowance);
  bool startSignal(const PortOrder& first);
  bool startWord(const PortOrder& order);
  void noteStarted(Cursor after, Ticket ticket, uint64_t bytes = 0);

  const Connection held_;
  ConnectionState& connection_;
  const PortTables& tables_;
  const std::shared_ptr<PortRing> ring_;

  Cursor next_;
  uint64_t hostBytesLeft_ = 0;  ///< In this turn.
  RecyclingQueue<Started> inFlight_;
  uint64_t bytesInFlight_ = 0;
  bool failed_ = false;

  std::vector<Segment> segments_;
  Bytes payload_;
};

}  // namespace weft::detail
