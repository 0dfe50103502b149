#pragma once

#include <bit>
#include <weft/fifo_device.hpp>

#include "base/errors.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"
#include "platform/kernel_files.hpp"

namespace weft::detail {

inline uint64_t checkRingSize(int size) {
  constexpr int kMaxSize = 1 << 20;
  if (size < 1 || size > kMaxSize) throwInvalid("a FIFO's size must be from 1 to {}, not {}", kMaxSize, size);
  return size;
}

/// The host's side of a `RingHandle`. Slots start as zeros.
template <class Slot>
class Ring {
 public:
  Ring(Device device, uint64_t size)
      : size_(size),
        slots_(std::static_pointer_cast<Slot>(allocateHostBlock(device, size * sizeof(Slot)))),
        tail_(std::static_pointer_cast<uint64_t>(allocateHostCell(device))),
        counters_(std::static_pointer_cast<uint64_t>(allocatePrivateCell(device))) {
    if (isGpu(device)) loadKernelFiles(device.id);
  }

  RingHandle<Slot> handle(Watch watch) const {
    constexpr size_t kWordsPerLine = 16;
    return {{tail_.get(), counters_.get(), counters_.get() + kWordsPerLine, static_cast<int>(size_), watch},
            slots_.get()};
  }

  /// For rings of triggers, and those of port channels' requests.
  FifoDeviceHandle fifoHandle(Watch watch) const {
    FifoDeviceHandle fifo{};
    static_cast<RingCounters&>(fifo) = handle(watch);
    if constexpr (std::is_same_v<Slot, ProxyTrigger>) {
      fifo.triggers = slots_.get();
    } else {
      fifo.orders_ = slots_.get();
    }
    fifo.sizeMask = size_ - 1;
    fifo.sizeShift = std::bit_width(size_) - 1;
    return fifo;
  }

  uint64_t size() const { return size_; }
  const Slot& slot(uint64_t position) const { return slots_.get()[position % size_]; }
  uint64_t tail() const { return loadAcquire(tail_.get()); }  // Pairs with `advance`.
  /// Hands back the slots before `position`.
  void advance(uint64_t position) { storeRelease(tail_.get(), position); }  // Pairs with `RingCounters::hasPassed`.

 private:
  uint64_t size_;
  std::shared_ptr<Slot> slots_;
  std::shared_ptr<uint64_t> tail_;
  std::shared_ptr<uint64_t> counters_;
};

}  // namespace weft::detail
