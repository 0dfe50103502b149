#pragma once

// The host's part of <rocshmem/rocshmem.hpp>. Link with -lrocshmem.

#include <weft/device/symmetric_heap.hpp>
#include <weft/export.hpp>

// NOLINTBEGIN(readability-identifier-naming): rocSHMEM's names
namespace rocshmem {

/// Collective. Takes a GPU as `weft::Team::fromEnvironment` does, or the CPU on a host that has none.
WEFT_API void rocshmem_init();
/// Collective. Kernels that use the heap must have finished.
WEFT_API void rocshmem_finalize();
/// Collective. Zeroed memory. If the heap is full or the sizes differ, it prints the reason and returns null.
WEFT_API void* rocshmem_malloc(size_t size);
WEFT_API void rocshmem_free(void* ptr);
/// Ends all PEs with this status.
[[noreturn]] WEFT_API void rocshmem_global_exit(int status);

}  // namespace rocshmem
// NOLINTEND(readability-identifier-naming)

namespace weft::detail::rocshmem {

/// The job ends if it has not started, or has failed. `function` is for the message.
WEFT_API const SymmetricHeapDeviceHandle& heapOnHost(const char* function);
/// The same, and also unless the heap is on the CPU.
WEFT_API const SymmetricHeapDeviceHandle& heapOfCpu(const char* function);
WEFT_API void barrierOnHost(const char* function);

/// Each file that is compiled for a GPU has a copy of the handle in that GPU's constant memory.
class WEFT_API Module {
 public:
  /// Returns null, or what went wrong.
  using Upload = const char* (*)(const SymmetricHeapDeviceHandle&);

  explicit Module(Upload upload);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
};

}  // namespace weft::detail::rocshmem
