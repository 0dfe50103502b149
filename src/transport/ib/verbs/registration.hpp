#pragma once

#include <map>
#include <mutex>

#include "platform/gpu.hpp"
#include "transport/ib/verbs/address.hpp"

namespace weft::detail::ib {

struct Port;

/// A range of this process's memory, registered with each NIC that has needed it. Any thread may call it.
class Registrations {
 public:
  explicit Registrations(std::span<char> memory) : memory_(memory) {}

  /// Throws if the memory could be registered but for a limit.
  MemoryKey keyFor(const Port& port);
  /// Afterwards no NIC touches the memory.
  void clear();

 private:
  struct Entry {
    MemoryKey key;
    std::shared_ptr<void> held;
  };

  const std::span<char> memory_;
  std::mutex mutex_;
  std::map<uint64_t, Entry> byNic_;
};

}  // namespace weft::detail::ib
