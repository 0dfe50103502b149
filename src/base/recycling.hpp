#pragma once

#include <array>
#include <deque>
#include <memory_resource>
#include <mutex>

#include "base/per_process.hpp"

namespace weft::detail {

/// A queue that keeps the blocks that it has emptied, so that steady use allocates nothing.
template <class T>
class RecyclingQueue : private std::pmr::unsynchronized_pool_resource, public std::pmr::deque<T> {
 public:
  RecyclingQueue() : std::pmr::deque<T>(static_cast<std::pmr::memory_resource*>(this)) {}
};

/// The same for single small objects, which any thread may make and drop.
template <class T>
class RecyclingAllocator {
 public:
  using value_type = T;

  RecyclingAllocator() = default;
  template <class Other>
  explicit RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}

  T* allocate(size_t /*one*/) {
    auto& spares = perProcess<Spares>();
    const std::scoped_lock lock(spares.mutex);
    return spares.count > 0 ? spares.blocks[--spares.count] : std::allocator<T>().allocate(1);
  }

  void deallocate(T* block, size_t /*one*/) {
    auto& spares = perProcess<Spares>();
    const std::scoped_lock lock(spares.mutex);
    if (spares.count == spares.blocks.size()) return std::allocator<T>().deallocate(block, 1);
    spares.blocks[spares.count++] = block;
  }

  bool operator==(const RecyclingAllocator&) const = default;

 private:
  struct Spares {
    std::mutex mutex;
    std::array<T*, 1024> blocks;
    size_t count = 0;
  };
};

}  // namespace weft::detail
