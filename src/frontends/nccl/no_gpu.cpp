#include <dlfcn.h>

#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/gpu.hpp"

namespace weft::nccl {

namespace {

[[noreturn]] void refuseGpus() {
  refuse(Result::InvalidUsage, "this program uses CUDA, but Weft was built without it; rebuild with -DWEFT_CUDA=ON");
}

}  // namespace

int gpuCount() {
  // Such a program would pass GPU memory, which this build cannot tell from the host's.
  if (void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(driver);
    refuseGpus();
  }
  return 0;
}

int currentGpu() { refuseGpus(); }

void recordEvent(int /*device*/, Event /*event*/, Stream /*stream*/) { refuseGpus(); }

void orderStreams(int /*device*/, Stream /*earlier*/, Stream /*later*/) { refuseGpus(); }

bool isCapturing(int /*device*/, Stream /*stream*/) { refuseGpus(); }

bool isPerThread(Stream /*stream*/) { refuseGpus(); }

std::shared_ptr<detail::StreamObject> openStream(int /*device*/) { refuseGpus(); }

std::shared_ptr<void> borrowOnGpu(int /*device*/, std::shared_ptr<void>& /*pool*/, size_t /*bytes*/,
                                  Stream /*stream*/) {
  refuseGpus();
}

}  // namespace weft::nccl
