#pragma once

// A model of the CUDA driver on a host with several GPUs. It keeps to what cuda.h and CUDA's guides promise, and has
// only the functions of CUDA 12.0. A GPU's memory is host memory, and its one multiprocessor is a thread for each
// stream. It captures no graphs.
//
// These variables describe the host:
//
//   GPU_MODEL_LINKS       A row of `Link` letters for each GPU, with commas between the rows.
//   GPU_MODEL_DRIVER      The driver's CUDA version, such as 12020 for R535. By default that of the toolkit.
//   GPU_MODEL_ISOLATED    If it is set, the memory of a hidden GPU cannot be opened, as under a device cgroup.
//   GPU_MODEL_PINS_LITTLE If it is set, at most 16 MiB of host memory can be pinned in one piece.
//   CUDA_VISIBLE_DEVICES  Ordinals, with commas.
//
// nvml.cpp is a library of its own, for the same host.

#include <cstddef>
#include <vector>

namespace gpu_model {

/// How the GPU of a row reaches the memory of the GPU of a column.
enum class Link : char {
  Self = 'X',
  NvLink = 'N',    ///< Peer access, with native atomics.
  Pcie = 'P',      ///< Peer access without them.
  None = '-',      ///< No peer access.
  Dropping = 'D',  ///< Like PCIe, but its writes never arrive, as with ACS or an IOMMU in the way.
};

/// Judges a kernel's accesses. One that the GPU was never granted ends the kernel, and fails its context for good.
class Accesses {
 public:
  virtual ~Accesses() = default;
  /// False if writes to the range are dropped.
  virtual bool touch(const void* pointer, size_t bytes) const = 0;
  /// An atomic that other GPUs may race with, which takes native atomics too.
  virtual void update(const void* word) const = 0;
};

/// What runs in the place of a kernel's code.
struct Kernel {
  std::vector<size_t> parameterBytes;
  bool takesManyBlocks;
  void (*run)(void* const* parameters, const Accesses& accesses);
};

}  // namespace gpu_model

/// The `CUfunction` of `kernel` in the current context, or null if there is none. `kernel` lasts for good.
extern "C" __attribute__((visibility("default"))) void* gpuModelLoad(const gpu_model::Kernel* kernel);
