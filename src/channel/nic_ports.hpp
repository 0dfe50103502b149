#pragma once

#include <weft/nic_context.hpp>

#include "channel/port_queue.hpp"

namespace weft::detail {

/// What a service's port channels need on a connection in the mode `Device`, where they post to the NIC themselves.
/// One thread calls it at a time.
class NicPorts {
 public:
  /// Waits for the peer's service, as do the other calls.
  explicit NicPorts(Connection connection);

  ConnectionState& connection() const { return state_; }
  /// Gives the device the memories that it does not know yet, for whichever end can use each.
  void catchUp(const PortTables& tables);
  /// Throws the reason if the device cannot use one of them.
  void requireReach(MemoryId remote, MemoryId local, const PortTables& tables);
  const NicPort* portFor(SemaphoreId id, const Semaphore& semaphore);

 private:
  void add(const Memory& memory);
  NicTable* table() const { return static_cast<NicTable*>(table_.get()); }

  const Connection connection_;
  ConnectionState& state_;
  DevicePosting& posting_;
  NicPath* const path_;
  const std::shared_ptr<void> table_;
  std::vector<NicTable::Row> rows_;
  std::map<std::pair<MemoryId, bool>, std::exception_ptr> refusals_;  ///< By id, and whether as the remote one.
  std::vector<std::shared_ptr<void>> copies_;  ///< Of the rows. Each is twice as long, and kernels may be reading any.
  std::map<SemaphoreId, std::shared_ptr<void>> ports_;
};

/// Waits, within the time limit, until what has been posted to the pool's contexts is complete or never will be.
void finishPosts(const NicContextPool& pool);

}  // namespace weft::detail
