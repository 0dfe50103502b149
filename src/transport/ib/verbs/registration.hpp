#pragma once

#include <map>
#include <mutex>

#include "base/pages.hpp"
#include "platform/cells.hpp"
#include "platform/gdr_copy.hpp"
#include "platform/shared_memory.hpp"
#include "transport/ib/verbs/port.hpp"

namespace weft::detail::ib {

/// A range of this process's memory, registered with each NIC that has needed it. Any thread may call it.
class Registrations {
 public:
  /// The NIC's writes to `Data` may pass each other on the bus. Completions and atomics still order them.
  enum class Use { Data, Control };

  Registrations(std::span<char> memory, Use use) : memory_(memory), use_(use) {}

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
  const Use use_;
  std::mutex mutex_;
  std::map<uint64_t, Entry> byNic_;
};

/// The memory around semaphores' cells, registered as one. A signal to a cell that was registered alone, and then
/// dropped, would break its queue pair; a slab stays for as long as any endpoint that has had a cell in it.
class Slab {
 public:
  /// On a user's thread.
  static std::shared_ptr<Slab> around(const void* cell, bool mayUseGdrCopy);

  Slab(std::shared_ptr<const Share> share, bool mayUseGdrCopy);

  MemoryKey keyFor(const Port& port, const char* cell);
  /// Stores to a GPU's word from this thread, behind what NICs have written. False if that needs GDRCopy.
  bool tryStore(uint64_t* word, uint64_t value) const;

 private:
  std::span<char> memory() const { return {share_->base(), share_->pieces().front().bytes}; }

  const std::shared_ptr<const Share> share_;
  const PointerInfo info_;
  const std::unique_ptr<GdrMapping> mapping_;
  Registrations registrations_;
};

/// Zeroed memory of the transport's own, registered with one NIC.
class NicBuffer {
 public:
  /// Whole pages, since before Linux 5.12 a forked child loses those that are registered.
  NicBuffer(const Port& port, size_t bytes)
      : NicBuffer(port, allocateHostBlock(DeviceType::CPU, wholePages(bytes)), bytes) {}
  NicBuffer(const Port& port, std::shared_ptr<void> memory, size_t bytes)
      : memory_(std::move(memory)),
        registrations_({data(), bytes}, Registrations::Use::Control),
        key_(registrations_.keyFor(port)) {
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
