#pragma once

#include <weft/port_channel.hpp>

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

}  // namespace weft::detail
