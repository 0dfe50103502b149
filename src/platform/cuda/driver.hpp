#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>

namespace weft::detail::cuda {

// cuda.h turns many of these names into versioned ones, here and where they are called.
// clang-format off
#define WEFT_DRIVER_FUNCTIONS(X) \
  X(cuDeviceGetPCIBusId) X(cuFlushGPUDirectRDMAWrites) X(cuMemGetHandleForAddressRange) X(cuMemHostGetDevicePointer) \
  X(cuMemHostUnregister) X(cuPointerSetAttribute) \
  X(cuCtxEnablePeerAccess) X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxPopCurrent) X(cuCtxPushCurrent) \
  X(cuCtxSetCurrent) X(cuDeviceCanAccessPeer) X(cuDeviceGetAttribute) X(cuDeviceGetCount) X(cuDeviceGetName) \
  X(cuDeviceGetUuid_v2) X(cuDevicePrimaryCtxRetain) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) \
  X(cuGetErrorString) X(cuInit) X(cuIpcCloseMemHandle) X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) \
  X(cuLaunchKernelEx) X(cuMemAddressFree) X(cuMemAddressReserve) X(cuMemCreate) X(cuMemExportToShareableHandle) \
  X(cuMemGetAccess) X(cuMemGetAddressRange) X(cuMemGetAllocationGranularity) X(cuMemHostRegister) \
  X(cuMemImportFromShareableHandle) X(cuMemMap) X(cuMemRelease) X(cuMemRetainAllocationHandle) X(cuMemSetAccess) \
  X(cuMemUnmap) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuPointerGetAttributes) X(cuStreamCreate) X(cuStreamDestroy) \
  X(cuStreamGetId) X(cuStreamIsCapturing) X(cuStreamQuery) X(cuStreamWaitEvent) X(cuStreamWaitValue64) \
  X(cuDeviceGetP2PAttribute) X(cuStreamWriteValue64) X(cuThreadExchangeStreamCaptureMode) \
  X(cuEventQuery) X(cuGraphAddEventRecordNode) X(cuStreamCreateWithPriority) X(cuMemPoolSetAccess)
// clang-format on

/// The CUDA driver, loaded at run time so that the library also loads on hosts without one.
struct Driver {
#define WEFT_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  WEFT_DRIVER_FUNCTIONS(WEFT_DECLARE)
#undef WEFT_DECLARE
  // In the forms that drivers have had since CUDA 12.0, and that the header of CUDA 13 no longer declares.
  PFN_cuStreamGetCaptureInfo_v11030 captureInfo = nullptr;
  PFN_cuGraphAddDependencies_v10000 addDependencies = nullptr;
  PFN_cuGraphRemoveDependencies_v10000 removeDependencies = nullptr;
#if CUDA_VERSION >= 12040
  // The last is null unless the driver has all.
  decltype(&::cuFuncGetModule) moduleOfFunction = nullptr;
  decltype(&::cuModuleGetFunctionCount) countFunctions = nullptr;
  decltype(&::cuModuleEnumerateFunctions) listFunctions = nullptr;
  decltype(&::cuFuncLoad) loadFunction = nullptr;
#endif
#if CUDA_VERSION >= 13000
  decltype(&::cuMemcpyBatchAsync) copyBatch = nullptr;  ///< Null with a driver that is older than the toolkit.
#endif

  /// Why the driver cannot be used; empty if it can.
  std::string problem;
};

/// The first call loads and starts the driver.
const Driver& driver();
/// Whether anyone in this process has started it.
bool driverStarted();

/// Throws unless `result` is a success. `action` completes "could not ...".
void check(CUresult result, const char* action);

inline CUdeviceptr devicePointer(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline char* hostPointer(CUdeviceptr pointer) {
  return reinterpret_cast<char*>(pointer);  // NOLINT(performance-no-int-to-ptr): addresses are unified
}

CUcontext primaryContext(int device);
int attributeOf(CUdevice_attribute attribute, int device);

/// Makes `device` current for a while. Unlike `cudaSetDevice`, it leaves a thread that had no device without one.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  bool switched_ = false;
};

/// The same, and lets this thread make calls that would otherwise break a graph capture in any thread.
class SideScope {
 public:
  explicit SideScope(int device);
  ~SideScope();
  SideScope(const SideScope&) = delete;
  SideScope& operator=(const SideScope&) = delete;

 private:
  DeviceScope device_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Runs a destructor's calls on `device`. Failures are dropped, since the driver may be shutting down.
template <class Release>
void releaseOn(int device, Release release) noexcept {
  try {
    const SideScope scope(device);
    release();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace weft::detail::cuda
