#pragma once

#include "base/pages.hpp"
#include "platform/cells.hpp"
#include "transport/ib/verbs/port.hpp"
#include "transport/ib/verbs/registration.hpp"

namespace weft::detail::ib {

/// Zeroed memory of the transport's own, registered with one NIC.
class NicBuffer {
 public:
  /// Whole pages, since before Linux 5.12 a forked child loses those that are registered.
  NicBuffer(const Port& port, size_t bytes)
      : NicBuffer(port, allocateHostBlock(DeviceType::CPU, wholePages(bytes)), bytes) {}
  NicBuffer(const Port& port, std::shared_ptr<void> memory, size_t bytes)
      : memory_(std::move(memory)), registrations_({data(), bytes}), key_(registrations_.keyFor(port)) {
    if (key_.reach != MemoryKey::Reach::Whole) throwRefusal(EFAULT, port.nic->name(), "register Weft's own memory");
  }

  char* data() const { return static_cast<char*>(memory_.get()); }
  uint64_t* words() const { return static_cast<uint64_t*>(memory_.get()); }
  const MemoryKey& key() const { return key_; }

 private:
  std::shared_ptr<void> memory_;
  Registrations registrations_;
  MemoryKey key_;
};

}  // namespace weft::detail::ib
