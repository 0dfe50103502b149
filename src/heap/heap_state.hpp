#pragma once

#include "heap/allocator.hpp"
#include "heap/routes.hpp"

namespace weft::detail {

/// What a `SymmetricHeap` is made of. Its collective calls check that all ranks make the same one.
class HeapState {
 public:
  /// `globals` may be empty.
  HeapState(const Team& team, size_t bytes, const HeapOptions& options, std::span<char> globals);

  void* allocate(size_t bytes, size_t alignment);
  void deallocate(const void* pointer);
  void* reallocate(const void* pointer, size_t bytes);
  void barrier();

  const SymmetricHeapDeviceHandle& handle() const { return routes_.handle(); }
  void check() const { team_->check(); }

 private:
  struct Call {
    enum class Kind : uint64_t { Make, Allocate, Deallocate, Reallocate, Barrier };

    Kind kind;
    uint64_t first = 0;
    uint64_t second = 0;

    bool operator==(const Call&) const = default;
    std::string describe() const;
  };

  /// Throws on all ranks unless they make the same call.
  void agreeOn(const Call& call);
  std::span<char> provide(size_t bytes, size_t globalBytes);
  /// The block's offset, or one of the two below.
  uint64_t nameOf(const void* pointer) const;
  uint64_t offsetOf(const void* block) const;
  uint64_t take(size_t bytes, size_t alignment);
  /// Returns whether it had to.
  bool clear(uint64_t offset, uint64_t bytes);

  static constexpr uint64_t kNull = UINT64_MAX;
  static constexpr uint64_t kNoBlock = UINT64_MAX - 1;

  const std::shared_ptr<TeamState> team_;
  TeamBuffer buffer_;
  const std::span<char> memory_;
  HeapRoutes routes_;
  Allocator allocator_;
  uint64_t used_ = 0;  ///< From here on, the memory has never been handed out.
};

}  // namespace weft::detail
