#pragma once

#include <map>
#include <shared_mutex>
#include <typeindex>

#include "base/key.hpp"
#include "platform/gpu_queue.hpp"

namespace weft::detail {

/// Registered memory of this process, under the unguessable name by which peers' requests ask for it.
class Region {
 public:
  /// What a transport keeps for a region until that closes, such as its registrations with NICs.
  class Attachment {
   public:
    virtual ~Attachment() = default;
    /// Stores to a GPU's word from this thread, if the transport has mapped it for the CPU.
    virtual bool tryStoreFromCpu(uint64_t* word, uint64_t value) const = 0;
  };

  /// `gpu` is null for host memory.
  static std::shared_ptr<Region> open(std::span<char> memory, std::shared_ptr<GpuQueue> gpu, bool mayBeReadOnly);
  /// Null if there is no such region, or no longer.
  static std::shared_ptr<Region> find(const Token& name);
  /// Whether `name` was one of the latest regions to close after `forgiveLateSignals`.
  static bool wasSemaphore(const Token& name);

  Region(std::span<char> memory, std::shared_ptr<GpuQueue> gpu, bool mayBeReadOnly)
      : memory_(memory), gpu_(std::move(gpu)), mayBeReadOnly_(mayBeReadOnly) {}

  const Token& name() const { return name_; }
  std::span<char> memory() const { return memory_; }
  const std::shared_ptr<GpuQueue>& gpu() const { return gpu_; }
  /// How a GPU's memory gets to and from sockets. It is set before any peer has the name.
  GpuQueue::Means stagingMeans() const { return stagingMeans_; }
  void stageWithKernels() { stagingMeans_ = GpuQueue::Means::Kernel; }

  /// Keeps the region open while its memory is touched, or work on it is queued. Holds nothing if it has closed.
  std::shared_lock<std::shared_mutex> tryHold();
  /// The same, but throws then.
  std::shared_lock<std::shared_mutex> hold();
  [[noreturn]] static void throwClosed();

  // These three are for a thread that holds it.
  /// The first call makes it from the region's memory.
  template <class T>
  T& attachment() {
    const std::scoped_lock lock(attachmentsMutex_);
    std::unique_ptr<Attachment>& held = attachments_[typeid(T)];
    if (!held) held = std::make_unique<T>(memory_);
    return static_cast<T&>(*held);
  }
  /// Through any attachment that can.
  bool tryStoreFromCpu(uint64_t* word, uint64_t value) const;
  /// Throws where a store would crash this process.
  void requireWritable(char* start, size_t bytes) const;

  /// Marks it as a semaphore's, so that a signal that arrives after it has closed is no fault.
  void forgiveLateSignals() { isSemaphore_ = true; }
  /// Afterwards nothing touches the memory on a peer's behalf.
  void close();

 private:
  const Token name_ = makeRandom<Token>();
  const std::span<char> memory_;
  const std::shared_ptr<GpuQueue> gpu_;
  const bool mayBeReadOnly_;
  bool isSemaphore_ = false;
  std::atomic<GpuQueue::Means> stagingMeans_ = GpuQueue::Means::Batch;
  mutable std::mutex attachmentsMutex_;
  std::map<std::type_index, std::unique_ptr<Attachment>> attachments_;

  std::shared_mutex inUse_;
  std::atomic<bool> closed_ = false;  ///< Also read before the lock, so that new users cannot starve `close`.
  std::atomic<bool> everUsed_ = false;
};

}  // namespace weft::detail
