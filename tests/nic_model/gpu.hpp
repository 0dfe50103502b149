// Copies to and from GPU memory, which are safe while kernels spin. The caller lets one thread copy at a time.
#pragma once

#include <cstddef>

namespace nic_model {

class Gpu;

struct Residence {
  Gpu* gpu = nullptr;  ///< Null for host memory.
  bool managed = false;
};

/// Where the byte at `address` lives. Sets its GPU up for copies, so the engine must not call this.
Residence residenceOf(const void* address);

/// The same for the first GPU allocation in a range, which may start outside any.
Residence residenceWithin(const std::byte* start, size_t bytes);

/// Copies run in order. `from` is free on return.
void startCopyToGpu(Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes);

/// `to` must stay where it is until finishGpuCopies.
void startCopyFromGpu(Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes);

/// Costs nothing if no copy has been started.
void finishGpuCopies();

}  // namespace nic_model
