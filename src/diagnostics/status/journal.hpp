#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <thread>
#include <vector>

namespace weft::detail {

/// A team's latest calls. The caller's thread adds them for a few stores each, and any other may read them.
class Journal {
 public:
  static constexpr uint64_t kLength = 16;

  struct Entry {
    uint64_t signature;
    int64_t place;  ///< A collective's number, from 1, or the complement of a message's peer.
  };

  struct Caller {
    std::thread::id thread;           ///< Before the first call, the one that made the team.
    std::optional<uintptr_t> stream;  ///< None before the first call.
  };

  void noteThread() { thread_.store(std::this_thread::get_id(), std::memory_order_relaxed); }
  void noteStream(const void* stream) { stream_.store(reinterpret_cast<uintptr_t>(stream), std::memory_order_relaxed); }
  Caller latestCaller() const {
    const uintptr_t stream = stream_.load(std::memory_order_relaxed);
    return {thread_.load(std::memory_order_relaxed), stream != kNoStream ? std::optional(stream) : std::nullopt};
  }

  void addCollective(uint64_t signature) {
    const uint64_t number = collectives() + 1;
    collectives_.store(number, std::memory_order_relaxed);
    add({signature, static_cast<int64_t>(number)});
  }
  void addMessage(uint64_t signature, int peer) { add({signature, ~int64_t{peer}}); }

  uint64_t collectives() const { return collectives_.load(std::memory_order_relaxed); }
  uint64_t calls() const { return calls_.load(std::memory_order_acquire); }

  /// Oldest first.
  std::vector<Entry> latest() const {
    std::vector<Entry> entries;
    const uint64_t end = calls();
    for (uint64_t index = end - std::min(end, kLength); index < end; ++index) {
      const Slot& slot = slots_[index % slots_.size()];
      // Whoever acquires what a later call has stored here also sees that call's predecessors counted.
      const Entry entry{slot.signature.load(std::memory_order_acquire), slot.place.load(std::memory_order_acquire)};
      if (calls() - index < slots_.size()) entries.push_back(entry);
    }
    return entries;
  }

 private:
  static constexpr uintptr_t kNoStream = ~uintptr_t{0};

  struct Slot {
    std::atomic<uint64_t> signature;
    std::atomic<int64_t> place;
  };

  void add(Entry entry) {
    const uint64_t index = calls_.load(std::memory_order_relaxed);
    Slot& slot = slots_[index % slots_.size()];
    slot.signature.store(entry.signature, std::memory_order_release);
    slot.place.store(entry.place, std::memory_order_release);
    calls_.store(index + 1, std::memory_order_release);  // Pairs with `calls`.
  }

  std::array<Slot, 2 * kLength> slots_{};
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<uint64_t> collectives_ = 0;
  std::atomic<std::thread::id> thread_ = std::this_thread::get_id();
  std::atomic<uintptr_t> stream_ = kNoStream;
};

}  // namespace weft::detail
