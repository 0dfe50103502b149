#pragma once

#include <shared_mutex>

#include "base/key.hpp"
#include "platform/gpu_queue.hpp"
#include "transport/ib/verbs/registration.hpp"

namespace weft::detail {

namespace ib {
class Slab;
}

/// Registered memory of this process, under the unguessable name by which peers' requests ask for it.
class Region {
 public:
  /// `gpu` is null for host memory.
  static std::shared_ptr<Region> open(std::span<char> memory, std::shared_ptr<GpuQueue> gpu, bool mayBeReadOnly);
  /// Null if there is no such region, or no longer.
  static std::shared_ptr<Region> find(const Token& name);
  /// Whether `name` was one of the latest regions to close after `forgiveLateSignals`.
  static bool wasSemaphore(const Token& name);

  Region(std::span<char> memory, std::shared_ptr<GpuQueue> gpu, bool mayBeReadOnly)
      : memory_(memory), gpu_(std::move(gpu)), mayBeReadOnly_(mayBeReadOnly), registrations_(memory) {}

  const Token& name() const { return name_; }
  std::span<char> memory() const { return memory_; }
  const std::shared_ptr<GpuQueue>& gpu() const { return gpu_; }

  /// Keeps the region open while its memory is touched, or work on it is queued. Holds nothing if it has closed.
  std::shared_lock<std::shared_mutex> tryHold();
  /// The same, but throws then.
  std::shared_lock<std::shared_mutex> hold();
  [[noreturn]] static void throwClosed();

  // These three are for a thread that holds it.
  ib::MemoryKey keyFor(const ib::Port& port);
  /// To a GPU's word, if it lies in a slab that the CPU has mapped.
  bool tryStoreFromCpu(uint64_t* word, uint64_t value) const;
  /// Throws where a store would crash this process.
  void requireWritable(char* start, size_t bytes) const;

  /// A semaphore may be dropped while a signal that nobody needs is on its way.
  void forgiveLateSignals() { isSemaphore_ = true; }
  /// For a cell, before anybody knows its name.
  void placeIn(std::shared_ptr<ib::Slab> slab) { slab_ = std::move(slab); }
  /// Afterwards nothing touches the memory on a peer's behalf.
  void close();

 private:
  const Token name_ = makeRandom<Token>();
  const std::span<char> memory_;
  const std::shared_ptr<GpuQueue> gpu_;
  const bool mayBeReadOnly_;
  bool isSemaphore_ = false;
  ib::Registrations registrations_;
  std::shared_ptr<ib::Slab> slab_;

  std::shared_mutex inUse_;
  std::atomic<bool> closed_ = false;  ///< Also read before the lock, so that new users cannot starve `close`.
  std::atomic<bool> everUsed_ = false;
};

}  // namespace weft::detail
