#include <hip/hip_runtime_api.h>
#include <hsa/hsa.h>

#include "bug.hpp"
#include "runtime.hpp"

namespace nic_model {
namespace {

void checkHip(hipError_t result, const char* call) {
  // The engine outlives the runtime when the process exits.
  if (result != hipSuccess && result != hipErrorDeinitialized) bug("%s failed with HIP error %d", call, result);
}

/// Borrows the thread for a GPU, without upsetting a graph capture in this thread or another.
class OnGpu {
 public:
  explicit OnGpu(int ordinal) {
    checkHip(hipGetDevice(&previous_), "hipGetDevice");
    checkHip(hipSetDevice(ordinal), "hipSetDevice");
    exchangeCaptureMode();
  }
  OnGpu(const OnGpu&) = delete;
  ~OnGpu() {
    exchangeCaptureMode();
    checkHip(hipSetDevice(previous_), "hipSetDevice");
  }

 private:
  void exchangeCaptureMode() {
    checkHip(hipThreadExchangeStreamCaptureMode(&captureMode_), "hipThreadExchangeStreamCaptureMode");
  }

  int previous_ = 0;
  hipStreamCaptureMode captureMode_ = hipStreamCaptureModeRelaxed;
};

}  // namespace

std::optional<Location> locate(const void* address) {
  // Asking HIP would start it.
  uint16_t version = 0;
  if (hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &version) != HSA_STATUS_SUCCESS) return std::nullopt;
  hipPointerAttribute_t attributes{};
  unsigned type = 0;
  if (hipPointerGetAttributes(&attributes, address) != hipSuccess ||
      hipPointerGetAttribute(&type, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, const_cast<void*>(address)) != hipSuccess) {
    static_cast<void>(hipGetLastError());
    return Location{};
  }
  return Location{attributes.isManaged != 0, type == hipMemoryTypeDevice, attributes.device};
}

CopyStream::CopyStream(int ordinal, size_t bounceBytes) : ordinal_(ordinal) {
  const OnGpu onGpu(ordinal_);
  hipStream_t stream = nullptr;
  checkHip(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking), "hipStreamCreateWithFlags");
  stream_ = stream;
  checkHip(hipHostMalloc(&bounce_, bounceBytes, hipHostMallocPortable), "hipHostMalloc");
}

void CopyStream::start(std::byte* to, const std::byte* from, size_t bytes) {
  const OnGpu onGpu(ordinal_);
  checkHip(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, static_cast<hipStream_t>(stream_)), "hipMemcpyAsync");
}

void CopyStream::finish() {
  const OnGpu onGpu(ordinal_);
  checkHip(hipStreamSynchronize(static_cast<hipStream_t>(stream_)), "hipStreamSynchronize");
}

}  // namespace nic_model
