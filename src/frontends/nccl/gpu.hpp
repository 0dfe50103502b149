#pragma once

// What this library asks of CUDA itself. Each call leaves the thread's current device as it was.

#include <weft/team.hpp>

#include "frontends/nccl/abi.hpp"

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
/// Memory for the work that is put in `stream` before the pointer is dropped. It comes from `pool`, which the first
/// call makes, and which keeps its memory until it is dropped.
std::shared_ptr<void> borrowOnGpu(int device, std::shared_ptr<void>& pool, size_t bytes, Stream stream);

/// Where a new communicator or allocation lives.
inline Device currentDevice() {
  return gpuCount() > 0 ? Device(DeviceType::GPU, currentGpu()) : Device(DeviceType::CPU);
}

}  // namespace weft::nccl
