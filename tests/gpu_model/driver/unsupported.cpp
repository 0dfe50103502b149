// Graphs and NICs, which the model lacks. These go without cuda.h, whose names for them depend on its version.

namespace {
constexpr int kNotSupported = 801;
}

#define GPU_MODEL_LACKS(name) \
  extern "C" __attribute__((visibility("default"))) int name() { return kNotSupported; }

GPU_MODEL_LACKS(cuStreamGetCaptureInfo_v2)
GPU_MODEL_LACKS(cuGraphAddEventRecordNode)
GPU_MODEL_LACKS(cuGraphAddDependencies)
GPU_MODEL_LACKS(cuGraphRemoveDependencies)
GPU_MODEL_LACKS(cuFlushGPUDirectRDMAWrites)
GPU_MODEL_LACKS(cuMemGetHandleForAddressRange)
GPU_MODEL_LACKS(cuPointerSetAttribute)
