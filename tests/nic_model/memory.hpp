#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "gpu.hpp"

namespace nic_model {

constexpr size_t kPageBytes = 4096;

constexpr size_t roundUp(size_t value, size_t step) { return (value + step - 1) / step * step; }

/// A place in host or GPU memory, as the NIC reaches it.
struct Memory {
  std::byte* at = nullptr;
  Gpu* gpu = nullptr;

  Memory operator+(size_t offset) const { return {at + offset, gpu}; }

  /// `to` is filled after finishGpuCopies at the latest.
  void startRead(void* to, size_t bytes) const {
    if (gpu) {
      startCopyFromGpu(*gpu, static_cast<std::byte*>(to), at, bytes);
    } else if (isWord(bytes)) {
      const uint64_t value = __atomic_load_n(word(0), __ATOMIC_ACQUIRE);  // Pairs with the program's store, if atomic.
      std::memcpy(to, &value, 8);
    } else if (bytes > 0) {
      std::memcpy(to, at, bytes);
    }
  }

  void read(void* to, size_t bytes) const {
    startRead(to, bytes);
    finishGpuCopies();
  }

  /// Placed after finishGpuCopies at the latest, and after every earlier write.
  void startWrite(const void* source, size_t bytes) const {
    const auto* from = static_cast<const std::byte*>(source);
    if (bytes == 0) return;
    if (gpu) return startCopyToGpu(*gpu, at, from, bytes);
    finishGpuCopies();
    storeOnHost(from, bytes);
  }

  void storeOnHost(const std::byte* from, size_t bytes) const {
    if (tryStoreFlag<uint64_t>(from, bytes) || tryStoreFlag<uint32_t>(from, bytes) ||
        tryStoreFlag<uint16_t>(from, bytes) || tryStoreFlag<uint8_t>(from, bytes)) {
      return;
    }
    uint64_t value = 0;
    // Packets are polled while they land, and memcpy may tear a word or store it twice.
    size_t done = std::min(bytes, -reinterpret_cast<uintptr_t>(at) % 8);
    if (done > 0) std::memcpy(at, from, done);
    for (std::byte* const to = at; done + 8 <= bytes; done += 8) {
      std::memcpy(&value, from + done, 8);
      __atomic_store_n(reinterpret_cast<uint64_t*>(to + done), value, __ATOMIC_RELAXED);
    }
    if (done < bytes) std::memcpy(at + done, from + done, bytes - done);
  }

  /// Replaces a word with `change(word)`, and returns what it was. On a GPU that is atomic only within the NIC.
  template <class Change>
  uint64_t update(Change change) const {
    uint64_t old = 0;
    read(&old, 8);
    if (gpu) {
      const uint64_t value = change(old);
      if (value != old) startWrite(&value, 8);
      return old;
    }
    // Pairs with the load of whoever waits for a signal.
    while (!__atomic_compare_exchange_n(word(0), &old, change(old), false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
    }
    return old;
  }

  /// False unless the bytes are one aligned `Flag`. Pairs with the load of whoever waits for it.
  template <class Flag>
  bool tryStoreFlag(const std::byte* from, size_t bytes) const {
    if (bytes != sizeof(Flag) || reinterpret_cast<uintptr_t>(at) % sizeof(Flag) != 0) return false;
    Flag value = 0;
    std::memcpy(&value, from, sizeof value);
    __atomic_store_n(reinterpret_cast<Flag*>(at), value, __ATOMIC_RELEASE);
    return true;
  }

  uint64_t* word(size_t index) const { return reinterpret_cast<uint64_t*>(at) + index; }
  bool isWord(size_t bytes) const { return bytes == 8 && reinterpret_cast<uintptr_t>(at) % 8 == 0; }
};

}  // namespace nic_model
