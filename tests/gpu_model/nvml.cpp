// The part of NVML that tells of the links between GPUs. It ignores CUDA_VISIBLE_DEVICES, but not a device cgroup.

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "gpu_model/control.hpp"

namespace {

constexpr int kOk = 0;
constexpr int kInvalidArgument = 2;
constexpr int kNotFound = 6;
constexpr int kStatusNotSupported = 5;
constexpr int kAtomicsIndex = 3;

/// A GPU's handle is the place of its column in the first row.
const char* links() { return std::getenv("GPU_MODEL_LINKS"); }
int gpuCount() { return static_cast<int>(std::strcspn(links(), ",")); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() { return kOk; }  // NOLINT(readability-identifier-naming): NVML's name

int nvmlDeviceGetHandleByUUID(const char* uuid, const char** handle) {
  for (int gpu = 0; gpu < gpuCount(); ++gpu) {
    const auto two = static_cast<unsigned short>(0x0101 * (gpu + 1));
    char own[48];
    std::snprintf(own, sizeof own, "GPU-%04x%04x-%04x-%04x-%04x-%04x%04x%04x", two, two, two, two, two, two, two, two);
    const bool isOutOfReach = std::getenv("GPU_MODEL_ISOLATED") != nullptr &&
                              std::strtol(std::getenv("CUDA_VISIBLE_DEVICES"), nullptr, 10) != gpu;
    if (std::strcmp(uuid, own) != 0 || isOutOfReach) continue;
    *handle = links() + gpu;
    return kOk;
  }
  return kNotFound;
}

int nvmlDeviceGetP2PStatus(const char* from, const char* to, int index, int* status) {
  using gpu_model::Link;
  if (index > kAtomicsIndex) return kInvalidArgument;
  const auto link = static_cast<Link>(to[(from - links()) * (gpuCount() + 1)]);
  *status = link == Link::NvLink || (link != Link::None && index < 2) ? kOk : kStatusNotSupported;
  return kOk;
}
}
#pragma GCC visibility pop
