#pragma once

// Which memory lies at each address, and which GPUs may reach it.

#include <map>
#include <memory>

#include "gpu_model/driver/machine.hpp"

namespace gpu_model {

inline constexpr size_t kGranule = 2 << 20;

/// Memory of one GPU. It is a file, so that other processes can map it, whose first granule names the GPU.
class PhysicalMemory {
 public:
  PhysicalMemory(int gpu, size_t bytes, bool isExportable);
  /// Takes over a descriptor of another's file.
  explicit PhysicalMemory(int descriptor);
  ~PhysicalMemory();
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;

  int descriptor() const { return descriptor_; }
  int gpu() const { return header_.gpu; }
  size_t bytes() const { return header_.bytes; }
  bool isExportable() const { return header_.isExportable; }
  /// For `user`, at `address` or else anywhere. Over a link that drops writes, they stay in this process.
  char* map(void* address, size_t bytes, int user) const;

 private:
  int descriptor_;
  struct {
    int gpu;
    bool isExportable;
    size_t bytes;
  } header_{};
};

struct Range {
  enum class Kind {
    Mapped,     ///< By `cuMemMap`, for the GPUs in `users`.
    Opened,     ///< By `cuIpcOpenMemHandle`, for the same.
    Allocated,  ///< By `cuMemAlloc`, for its GPU and those that have enabled peer access to that.
    Pooled,     ///< By `cuMemAllocAsync`, for its GPU and those that were granted the pool.
    Pinned,     ///< Host memory, for all.
  };

  char* end() const { return base + bytes; }
  bool isGrantedTo(const Context& context) const;

  Kind kind;
  char* base;
  size_t bytes;
  std::shared_ptr<PhysicalMemory> memory{};  ///< Null for the host's.
  std::set<int> users{};
  unsigned long long id = 0;
};

class AddressSpace {
 public:
  static AddressSpace& get();

  /// Refuses one that overlaps another.
  Range& add(Range range, CUresult otherwise = CUDA_ERROR_INVALID_VALUE);
  /// Refuses unless one of that kind begins there.
  Range take(const void* base, Range::Kind kind);
  /// The one around `pointer`, or null.
  Range* find(const void* pointer);
  /// The reservation around `pointer`, or an empty one.
  std::pair<char*, size_t> reservationAround(const void* pointer) const;
  /// Whether CUDA knows nothing of the address.
  bool isPageable(const void* pointer) { return find(pointer) == nullptr && reservationAround(pointer).second == 0; }

  /// The weakest link to any part of the range. Refuses, as an illegal address, unless all of it is granted.
  Link linkTo(const Context& context, const void* pointer, size_t bytes);

  std::map<char*, size_t> reservations;

 private:
  std::map<const char*, Range> ranges_;
  unsigned long long lastId_ = 0;
};

inline char* pointerOf(CUdeviceptr address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr): addresses are unified
}
inline CUdeviceptr addressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace gpu_model
