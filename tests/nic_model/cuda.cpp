#include <dlfcn.h>

#include "bug.hpp"
#include "memory.hpp"
#include "runtime.hpp"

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
  bool isModel;  ///< That of tests/gpu_model, whose GPU memory is host memory.
} driver;

/// Whether the process has loaded the driver.
bool findDriver() {
  if (driver.streamSynchronize || driver.isModel) return true;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!library) return false;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) bug("the CUDA driver lacks %s", name);
  };
  find(driver.pointerGetAttributes, "cuPointerGetAttributes");
  driver.isModel = dlsym(library, "gpuModelLoad") != nullptr;
  if (driver.isModel) return true;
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

std::optional<Location> locate(const void* address) {
  if (!findDriver()) return std::nullopt;
  unsigned type = 0, managed = 0;
  int ordinal = 0;
  int attributes[] = {Driver::kMemoryType, Driver::kIsManaged, Driver::kDeviceOrdinal};
  void* values[] = {&type, &managed, &ordinal};
  // It fails if the driver is not initialised, and then there is no GPU memory.
  if (driver.pointerGetAttributes(3, attributes, values, address) != 0) return std::nullopt;
  return Location{managed != 0, type == Driver::kDeviceMemory, ordinal};
}

CopyStream::CopyStream(int ordinal, size_t bounceBytes) : ordinal_(ordinal) {
  if (driver.isModel) {
    bounce_ = new std::byte[bounceBytes];
    return;
  }
  int device = 0;
  checkDriver(driver.deviceGet(&device, ordinal_), "cuDeviceGet");
  checkDriver(driver.primaryContextRetain(&context_, device), "cuDevicePrimaryCtxRetain");
  const InContext inContext(context_);
  checkDriver(driver.streamCreate(&stream_, Driver::kNonBlocking), "cuStreamCreate");
  checkDriver(driver.hostAlloc(&bounce_, bounceBytes, Driver::kPortable), "cuMemHostAlloc");
}

void CopyStream::start(std::byte* to, const std::byte* from, size_t bytes) {
  if (driver.isModel) return Memory{to}.storeOnHost(from, bytes);
  const InContext inContext(context_);
  checkDriver(driver.memcpyAsync(to, from, bytes, stream_), "cuMemcpyAsync");
}

void CopyStream::finish() {
  if (driver.isModel) return;
  const InContext inContext(context_);
  checkDriver(driver.streamSynchronize(stream_), "cuStreamSynchronize");
}

}  // namespace nic_model
