#include "platform/cuda/driver.hpp"

#include <dlfcn.h>

#include <atomic>
#include <vector>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/library.hpp"
#include "platform/gpu.hpp"

namespace weft::detail::cuda {

namespace {

constexpr const char* kLibrary = "libcuda.so.1";

#define WEFT_QUOTE(name) #name

std::string explain(const Driver& functions, CUresult result) {
  const char* reason = nullptr;
  functions.cuGetErrorString(result, &reason);
  return reason != nullptr ? reason : "unknown error";
}

Driver load() {
  Driver loaded;
  Library library(kLibrary);
#define WEFT_FIND(name) library.find(loaded.name, WEFT_QUOTE(name));
  WEFT_DRIVER_FUNCTIONS(WEFT_FIND)
#undef WEFT_FIND
  library.find(loaded.captureInfo, "cuStreamGetCaptureInfo_v2");
  library.find(loaded.addDependencies, "cuGraphAddDependencies");
  library.find(loaded.removeDependencies, "cuGraphRemoveDependencies");
#if CUDA_VERSION >= 12040
  if (library.tryFind(loaded.moduleOfFunction, "cuFuncGetModule") &&
      library.tryFind(loaded.countFunctions, "cuModuleGetFunctionCount") &&
      library.tryFind(loaded.listFunctions, "cuModuleEnumerateFunctions")) {
    library.tryFind(loaded.loadFunction, "cuFuncLoad");
  }
#endif
#if CUDA_VERSION >= 13000
  library.tryFind(loaded.copyBatch, "cuMemcpyBatchAsync_v2");
#endif
  if (!library.problem().empty()) {
    loaded.problem = text("this host has no NVIDIA driver that Weft can use ({})", library.problem());
    return loaded;
  }
  const ReservedStandardDescriptors reserved;
  if (const CUresult result = loaded.cuInit(0); result != CUDA_SUCCESS) {
    loaded.problem = "the NVIDIA driver did not start: " + explain(loaded, result);
  }
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver& loaded = *new Driver(load());
  return loaded;
}

bool driverStarted() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const auto countDevices = reinterpret_cast<decltype(&cuDeviceGetCount)>(dlsym(library, "cuDeviceGetCount"));
  int count = 0;
  const bool started = countDevices != nullptr && countDevices(&count) == CUDA_SUCCESS;
  dlclose(library);
  return started;
}

void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) throw CuError(text("could not {}: {}", action, explain(driver(), result)), result);
}

CUcontext primaryContext(int device) {
  static auto& contexts = *[] {
    int count = 0;
    check(driver().cuDeviceGetCount(&count), "count the GPUs");
    return new std::vector<std::atomic<CUcontext>>(count);
  }();
  // Retained for good, as the CUDA runtime does. Two threads that race here get the same context.
  std::atomic<CUcontext>& kept = contexts.at(device);
  CUcontext context = kept.load();
  if (context == nullptr) {
    check(driver().cuDevicePrimaryCtxRetain(&context, device), "open a GPU");
    kept.store(context);
  }
  return context;
}

int attributeOf(CUdevice_attribute attribute, int device) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, attribute, device), "read a GPU's properties");
  return value;
}

DeviceScope::DeviceScope(int device) {
  CUcontext wanted = primaryContext(device);
  CUcontext current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "find the current GPU");
  switched_ = current != wanted;
  if (switched_) check(driver().cuCtxPushCurrent(wanted), "switch to a GPU");
}

DeviceScope::~DeviceScope() {
  CUcontext dropped = nullptr;
  if (switched_) driver().cuCtxPopCurrent(&dropped);
}

SideScope::SideScope(int device) : device_(device) {
  check(driver().cuThreadExchangeStreamCaptureMode(&mode_), "step outside graph captures");
}

SideScope::~SideScope() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace weft::detail::cuda

std::string weft::detail::explainDriverError(int code) {
  decltype(&cuGetErrorString) explain = nullptr;
  const char* reason = nullptr;
  if (Library(cuda::kLibrary).tryFind(explain, "cuGetErrorString")) explain(static_cast<CUresult>(code), &reason);
  return reason != nullptr ? reason : text("error {}", code);
}
