#pragma once

// What this library asks of CUDA itself. Each call leaves the thread's current device as it was.

#include "frontends/nccl/abi.hpp"
#include "frontends/nccl/scaler.hpp"

namespace weft::nccl {

/// Zero on a host without any.
int gpuCount();
int currentGpu();
void recordEvent(int device, Event event, Stream stream);
/// Puts what `later` gets from now on after what `earlier` has got.
void orderStreams(int device, Stream earlier, Stream later);
bool isCapturing(int device, Stream stream);
/// Whether the handle names another stream in each thread.
bool isPerThread(Stream stream);
/// Dropping it does not wait for its work.
std::shared_ptr<detail::StreamObject> openStream(int device);
/// Loads its kernels now, since that may wait for others that are running.
std::unique_ptr<Scaler> makeGpuScaler(int device);

/// Where a new communicator or allocation lives.
inline Device currentDevice() {
  return gpuCount() > 0 ? Device(DeviceType::GPU, currentGpu()) : Device(DeviceType::CPU);
}

}  // namespace weft::nccl
