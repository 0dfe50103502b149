#include "gpu.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <vector>

#include "bug.hpp"

namespace nic_model {
namespace {

/// The little that is needed of <cuda.h>, so that this builds without a toolkit.
struct Driver {
  static constexpr int kMemoryType = 2, kIsManaged = 8, kDeviceOrdinal = 9;  // CUpointer_attribute
  static constexpr unsigned kDeviceMemory = 2, kNonBlocking = 1, kPortable = 1;
  static constexpr int kRelaxedCapture = 2, kDeinitialized = 4;

  int (*pointerGetAttributes)(unsigned, int*, void**, const void*);
  int (*deviceGet)(int*, int);
  int (*primaryContextRetain)(void**, int);
  int (*pushContext)(void*);
  int (*popContext)(void**);
  int (*exchangeCaptureMode)(int*);
  int (*streamCreate)(void**, unsigned);
  int (*hostAlloc)(void**, size_t, unsigned);
  int (*memcpyAsync)(void*, const void*, size_t, void*);
  int (*streamSynchronize)(void*);
} driver;

std::mutex setUpMutex;
Gpu* gpus[64];
Gpu* gpuWithCopies;  // Only one at a time, which keeps copies in order across GPUs.

/// Whether the process has loaded the driver. Needs setUpMutex.
bool findDriver() {
  if (driver.streamSynchronize) return true;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!library) return false;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) bug("the CUDA driver lacks %s", name);
  };
  find(driver.pointerGetAttributes, "cuPointerGetAttributes");
  find(driver.deviceGet, "cuDeviceGet");
  find(driver.primaryContextRetain, "cuDevicePrimaryCtxRetain");
  find(driver.pushContext, "cuCtxPushCurrent_v2");
  find(driver.popContext, "cuCtxPopCurrent_v2");
  find(driver.exchangeCaptureMode, "cuThreadExchangeStreamCaptureMode");
  find(driver.streamCreate, "cuStreamCreate");
  find(driver.hostAlloc, "cuMemHostAlloc");
  find(driver.memcpyAsync, "cuMemcpyAsync");
  find(driver.streamSynchronize, "cuStreamSynchronize");
  return true;
}

void checkDriver(int result, const char* call) {
  // The engine outlives the driver when the process exits.
  if (result != 0 && result != Driver::kDeinitialized) bug("%s failed with CUDA error %d", call, result);
}

/// Borrows the thread for a context, without upsetting a graph capture in this thread or another.
class InContext {
 public:
  explicit InContext(void* context) {
    checkDriver(driver.pushContext(context), "cuCtxPushCurrent");
    driver.exchangeCaptureMode(&captureMode_);
  }
  InContext(const InContext&) = delete;
  ~InContext() {
    void* context = nullptr;
    driver.exchangeCaptureMode(&captureMode_);
    driver.popContext(&context);
  }

 private:
  int captureMode_ = Driver::kRelaxedCapture;
};

}  // namespace

/// One stream and one bounce buffer. Never destroyed, because freeing would wait for kernels.
class Gpu {
 public:
  explicit Gpu(int ordinal) {
    int device = 0;
    checkDriver(driver.deviceGet(&device, ordinal), "cuDeviceGet");
    checkDriver(driver.primaryContextRetain(&context_, device), "cuDevicePrimaryCtxRetain");
    const InContext inContext(context_);
    checkDriver(driver.streamCreate(&stream_, Driver::kNonBlocking), "cuStreamCreate");
    void* bounce = nullptr;
    checkDriver(driver.hostAlloc(&bounce, kBounceBytes, Driver::kPortable), "cuMemHostAlloc");
    bounce_ = static_cast<std::byte*>(bounce);
  }

  void start(bool toGpu, std::byte* to, const std::byte* from, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
      const size_t part = std::min(bytes - done, kBounceBytes);
      if (gpuWithCopies != this || used_ + part > kBounceBytes) finishGpuCopies();
      gpuWithCopies = this;
      std::byte* staged = bounce_ + used_;
      used_ += part;
      if (toGpu) {
        std::memcpy(staged, from + done, part);
        merge({to + done, staged, part});
      } else {
        merge({staged, from + done, part});
        deliveries_.push_back({to + done, staged, part});
      }
      done += part;
    }
  }

  void finish() {
    submit();
    const InContext inContext(context_);
    checkDriver(driver.streamSynchronize(stream_), "cuStreamSynchronize");
    for (const Copy& copy : deliveries_) std::memcpy(copy.to, copy.from, copy.bytes);
    deliveries_.clear();
    used_ = 0;
  }

 private:
  static constexpr size_t kBounceBytes = 4 << 20;

  struct Copy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  void merge(const Copy& next) {
    if (open_.to + open_.bytes == next.to && open_.from + open_.bytes == next.from) {
      open_.bytes += next.bytes;
      return;
    }
    submit();
    open_ = next;
  }

  void submit() {
    if (open_.bytes == 0) return;
    const InContext inContext(context_);
    checkDriver(driver.memcpyAsync(open_.to, open_.from, open_.bytes, stream_), "cuMemcpyAsync");
    open_ = {};
  }

  void* context_ = nullptr;
  void* stream_ = nullptr;
  std::byte* bounce_ = nullptr;
  size_t used_ = 0;
  Copy open_{};                   ///< Not yet submitted, in case the next copy continues it.
  std::vector<Copy> deliveries_;  ///< Out of the bounce buffer, once the stream is done.
};

Residence residenceWithin(const std::byte* start, size_t bytes) {
  constexpr size_t kAllocationAlignment = 256;
  const std::lock_guard lock(setUpMutex);
  if (!findDriver()) return {};
  for (size_t offset = 0; offset < bytes; offset += kAllocationAlignment) {
    unsigned type = 0, managed = 0;
    int ordinal = 0;
    int attributes[] = {Driver::kMemoryType, Driver::kIsManaged, Driver::kDeviceOrdinal};
    void* values[] = {&type, &managed, &ordinal};
    // It fails if the driver is not initialised, and then there is no GPU memory.
    if (driver.pointerGetAttributes(3, attributes, values, start + offset) != 0) return {};
    if (managed) return {nullptr, true};
    if (type != Driver::kDeviceMemory) continue;
    if (ordinal < 0 || ordinal >= std::ssize(gpus)) bug("memory belongs to GPU %d", ordinal);
    if (!gpus[ordinal]) gpus[ordinal] = new Gpu(ordinal);
    return {gpus[ordinal], false};
  }
  return {};
}

Residence residenceOf(const void* address) { return residenceWithin(static_cast<const std::byte*>(address), 1); }

void startCopyToGpu(Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes) { gpu.start(true, to, from, bytes); }

void startCopyFromGpu(Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes) {
  gpu.start(false, to, from, bytes);
}

void finishGpuCopies() {
  if (!gpuWithCopies) return;
  gpuWithCopies->finish();
  gpuWithCopies = nullptr;
}

}  // namespace nic_model
