#pragma once

// Makes each of the program's files of kernels known to the library, which then needs no relocatable device code to
// reach it. The library's own files opt out.

#include <weft/device/target.hpp>
#include <weft/export.hpp>

namespace weft::detail {

/// Both ask the program's own runtime about the current GPU, and return null if the file has no code for it.
struct KernelFile {
  void* (*findStatusWord)();  ///< The address of `bareWaitStatusOfFile`.
  void* (*findKernel)();      ///< The driver's handle of one of the file's kernels.
};

// These are weak, so that a program that uses only headers need not link the library.
__attribute__((weak)) WEFT_API void addKernelFile(const KernelFile* file);
__attribute__((weak)) WEFT_API void removeKernelFile(const KernelFile* file);

class KernelFileRegistration {
 public:
  explicit KernelFileRegistration(KernelFile file) : file_(file) {
    if (addKernelFile != nullptr) addKernelFile(&file_);
  }
  ~KernelFileRegistration() {
    if (removeKernelFile != nullptr) removeKernelFile(&file_);
  }
  KernelFileRegistration(const KernelFileRegistration&) = delete;
  KernelFileRegistration& operator=(const KernelFileRegistration&) = delete;

 private:
  const KernelFile file_;
};

#if WEFT_COMPILES_KERNELS && !defined(WEFT_LIBRARY_KERNELS)

/// The address of this GPU's `BareWaitStatus`, from when a communicator or team first uses the GPU.
static __device__ uint64_t bareWaitStatusOfFile;

#if defined(__HIP__)

static inline void* findStatusWordOfFile() {
  void* word = nullptr;
  if (hipGetSymbolAddress(&word, HIP_SYMBOL(bareWaitStatusOfFile)) == hipSuccess) return word;
  static_cast<void>(hipGetLastError());
  return nullptr;
}

static inline void* findKernelOfFile() { return nullptr; }  // Only CUDA needs one.

#else

static __global__ void emptyKernelOfFile() {}

static inline void* findStatusWordOfFile() {
  void* word = nullptr;
  if (cudaGetSymbolAddress(&word, bareWaitStatusOfFile) == cudaSuccess) return word;
  static_cast<void>(cudaGetLastError());
  return nullptr;
}

static inline void* findKernelOfFile() {
  cudaFunction_t kernel = nullptr;
  if (cudaGetFuncBySymbol(&kernel, reinterpret_cast<const void*>(emptyKernelOfFile)) == cudaSuccess) return kernel;
  static_cast<void>(cudaGetLastError());
  return nullptr;
}

#endif

static const KernelFileRegistration kKernelFileRegistration(KernelFile{findStatusWordOfFile, findKernelOfFile});

#endif

}  // namespace weft::detail
