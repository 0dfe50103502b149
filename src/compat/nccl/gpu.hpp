#pragma once

// What this library asks of CUDA itself. Each call leaves the thread's current device as it was.

#include "compat/nccl/abi.hpp"
#include "compat/nccl/scaler.hpp"

namespace weft::nccl {

/// Zero on a host without any.
int gpuCount();
int currentGpu();
void recordEvent(int device, Event event, Stream stream);
/// Loads its kernels now, since that may wait for others that are running.
std::unique_ptr<Scaler> makeGpuScaler(int device);

/// Where a new communicator or allocation lives.
inline Device currentDevice() {
  return gpuCount() > 0 ? Device(DeviceType::GPU, currentGpu()) : Device(DeviceType::CPU);
}

}  // namespace weft::nccl
