#pragma once

#include <deque>
#include <memory_resource>

namespace weft::detail {

/// A queue that keeps the blocks that it has emptied, so that steady use allocates nothing.
template <class T>
class RecyclingQueue : private std::pmr::unsynchronized_pool_resource, public std::pmr::deque<T> {
 public:
  RecyclingQueue() : std::pmr::deque<T>(static_cast<std::pmr::memory_resource*>(this)) {}
};

}  // namespace weft::detail
