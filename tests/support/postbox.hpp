#pragma once

#include <sys/mman.h>

#include <atomic>
#include <memory>
#include <stdexcept>

#include "base/deadline.hpp"

namespace weft::test {

/// Passes one value between processes that are forked after it was made, and that have no bootstrap yet.
template <class T>
class Postbox {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  void put(const T& value) const {
    slot_->value = value;
    slot_->isFull = true;
  }
  T await() const {
    if (!detail::Deadline(std::chrono::seconds(60)).poll([this] { return slot_->isFull.load(); })) {
      throw std::runtime_error("the other process has posted nothing");
    }
    return slot_->value;
  }

 private:
  struct Slot {
    T value;
    std::atomic<bool> isFull;  ///< Publishes `value`.
  };

  std::shared_ptr<Slot> slot_{
      new (mmap(nullptr, sizeof(Slot), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Slot{},
      [](Slot* slot) { munmap(slot, sizeof(Slot)); }};
};

}  // namespace weft::test
