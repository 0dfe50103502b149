#include <hsa/hsa.h>

#include <bit>
#include <weft/device/kernel_file.hpp>

#include "base/errors.hpp"
#include "platform/hip/hip_gpu.hpp"

namespace weft::detail {

namespace hip {

namespace {

/// Why the runtime cannot be used; empty if it can. The first call starts it.
const std::string& problem() {
  static const std::string& found = *new std::string([]() -> std::string {
    int count = 0;
    const hipError_t result = hipGetDeviceCount(&count);
    if (!succeeded(result)) return text("HIP finds no AMD GPU ({})", hipGetErrorString(result));
    return count > 0 ? "" : "HIP finds no AMD GPU";
  }());
  return found;
}

/// Any call of HIP's would start it. The layer below it refuses until then.
bool isStarted() {
  uint16_t version = 0;
  return hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &version) == HSA_STATUS_SUCCESS;
}

}  // namespace

bool succeeded(hipError_t result) {
  if (result != hipSuccess) static_cast<void>(hipGetLastError());
  return result == hipSuccess;
}

void check(hipError_t result, const char* action) {
  if (!succeeded(result)) throw CudaError(text("could not {}: {}", action, hipGetErrorString(result)), result);
}

DeviceScope::DeviceScope(int device) {
  check(hipGetDevice(&previous_), "find the current GPU");
  switched_ = previous_ != device;
  if (switched_) check(hipSetDevice(device), "switch to a GPU");
}

DeviceScope::~DeviceScope() {
  if (switched_) succeeded(hipSetDevice(previous_));
}

SideScope::SideScope(int device) : device_(device) {
  check(hipThreadExchangeStreamCaptureMode(&mode_), "step outside graph captures");
}

SideScope::~SideScope() { succeeded(hipThreadExchangeStreamCaptureMode(&mode_)); }

void* HipGpu::findStatusWord(const KernelFile& file, int device) {
  const SideScope scope(device);
  return file.findStatusWord();
}

/// HIP loads a file's kernels with its variables.
void HipGpu::loadKernelFile(const KernelFile& file, int device) { findStatusWord(file, device); }

int HipGpu::deviceCount() {
  int count = 0;
  check(hipGetDeviceCount(&count), "count the GPUs");
  return count;
}

// HIP gives GPU 0 to a thread that has chosen none, so that one does not count as a choice.
std::optional<int> HipGpu::chosenDevice() {
  int device = 0;
  return succeeded(hipGetDevice(&device)) && device != 0 ? std::optional(device) : std::nullopt;
}

void HipGpu::makeCurrent(int device) { check(hipSetDevice(device), "switch to a GPU"); }

GpuProperties HipGpu::properties(int device) {
  const SideScope scope(device);
  hipDeviceProp_t facts{};
  hipUUID uuid{};
  std::array<char, 32> bus{};
  check(hipGetDeviceProperties(&facts, device), "read a GPU's properties");
  check(hipDeviceGetUuid(&uuid, device), "read a GPU's id");
  check(hipDeviceGetPCIBusId(bus.data(), static_cast<int>(bus.size()), device), "read a GPU's PCI address");
  constexpr bool kRunsProcessesSideBySide = true;  // It needs no service for that.
  return {facts.name, std::bit_cast<std::array<uint8_t, 16>>(uuid), facts.multiProcessorCount, kRunsProcessesSideBySide,
          lowerCase(bus.data())};
}

bool HipGpu::hasPeerAccess(int device, int owner) {
  int possible = 0;
  check(hipDeviceCanAccessPeer(&possible, device, owner), "ask about peer access");
  return possible != 0;
}

bool HipGpu::hasDirectLink(int device, int other) {
  constexpr uint32_t kXgmi = 4;  // HSA_AMD_LINK_INFO_TYPE_XGMI
  uint32_t type = 0;
  uint32_t hops = 0;
  check(hipExtGetLinkTypeAndHopCount(device, other, &type, &hops), "ask about the link between two GPUs");
  return type == kXgmi;
}

}  // namespace hip

Gpu* findGpu() {
  static Gpu* const gpu = hip::problem().empty() ? new hip::HipGpu : nullptr;
  return gpu;
}

Gpu* findStartedGpu() { return hip::isStarted() ? findGpu() : nullptr; }

Gpu& requireGpu() {
  Gpu* gpu = findGpu();
  if (gpu == nullptr) throwInvalid("there is no GPU to use: {}", hip::problem());
  return *gpu;
}

std::string explainRuntimeError(int code) { return hipGetErrorString(static_cast<hipError_t>(code)); }

std::string explainDriverError(int code) { return explainRuntimeError(code); }

}  // namespace weft::detail
