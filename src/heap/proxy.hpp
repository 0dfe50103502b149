#pragma once

#include <weft/device/heap_core.hpp>

#include "channel/port_queue.hpp"
#include "channel/proxy_thread.hpp"

namespace weft::detail {

using HeapMemories = std::array<RegisteredMemory, kHeapSegments>;

/// Carries a device's requests for ranks that it cannot reach by itself, over any connection.
class HeapProxy {
 public:
  HeapProxy(const HeapMemories& own, int ranks, HeapCore& core, Device device);

  /// Before `start`. Fills in the peer's ring.
  void add(int rank, const Connection& connection, const HeapMemories& theirs, HeapPeer& peer);
  void start() { thread_.start(false); }

 private:
  class Work;

  struct Lane {
    std::mutex mutex;  ///< A CPU rank's own threads take turns with the proxy's.
    std::optional<PortQueue> queue;

    bool advance() {
      const std::unique_lock lock(mutex, std::try_to_lock);
      return lock && queue && queue->advance();
    }
  };

  const std::shared_ptr<void> results_;
  std::vector<std::shared_ptr<const void>> rings_;  ///< They outlive their registrations.
  PortTables tables_;
  std::vector<Lane> lanes_;
  std::vector<Lane*> used_;
  ProxyThread thread_;
};

}  // namespace weft::detail
