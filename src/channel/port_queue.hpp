#pragma once

#include <weft/port_channel.hpp>

#include "channel/ring.hpp"
#include "core/connection_state.hpp"

namespace weft::detail {

/// Things that requests name by id. Nothing is ever removed, so references stay good. Any thread may call it.
template <class Entry>
class IdTable {
 public:
  explicit IdTable(const char* kind) : kind_(kind) {}

  uint32_t next(uint32_t count) const {
    const std::scoped_lock lock(mutex_);
    return nextId(count);
  }

  uint32_t add(Entry entry) {
    const std::scoped_lock lock(mutex_);
    const uint32_t id = nextId(1);
    entries_.push_back(std::move(entry));
    return id;
  }

  const Entry& at(uint32_t id) const {
    const std::scoped_lock lock(mutex_);
    if (id >= entries_.size()) throwInvalid("the proxy has no {} with id {}; it has {}", kind_, id, entries_.size());
    return entries_[id];
  }

 private:
  uint32_t nextId(uint32_t count) const {
    if (!fits(entries_.size(), count, UINT32_MAX)) throwInvalid("the proxy has no room for {} more ids", count);
    return entries_.size();
  }

  const char* kind_;
  mutable std::mutex mutex_;
  std::deque<Entry> entries_;
};

struct PortTables {
  IdTable<std::shared_ptr<Host2DeviceSemaphore>> semaphores{"semaphore"};
  IdTable<RegisteredMemory> memories{"memory"};
};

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
  FifoDeviceHandle fifoHandle() const { return ring_->fifoHandle(connection_.peer.watch()); }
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
