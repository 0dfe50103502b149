#include "platform/gpu_queue.hpp"
#include "platform/hip/hip_gpu.hpp"
#include "platform/queue_kernels.hpp"

namespace weft::detail::hip {

namespace {

class HipQueue final : public CopyQueue {
 public:
  HipQueue(Gpu& gpu, int device) : gpu_(gpu), device_(device) {
    const SideScope scope(device_);
    check(hipStreamCreateWithFlags(&stream_, hipStreamNonBlocking), "create a stream");
  }
  ~HipQueue() override {
    releaseOn(device_, [this] { return hipStreamDestroy(stream_); });
  }
  HipQueue(const HipQueue&) = delete;
  HipQueue& operator=(const HipQueue&) = delete;

  void loadKernels() override {
    for (const void* kernel : {gatherKernel(), storeKernel(), updateKernel()}) gpu_.loadKernel({kernel}, device_);
  }

  void copy(std::span<const Copy> copies) override {
    const SideScope scope(device_);
    for (const Copy& each : copies) {
      check(hipMemcpyAsync(each.to, each.from, each.bytes, hipMemcpyDefault, stream_), "start a GPU copy");
    }
  }

  void copyBatch(std::span<const Copy> copies) override { copy(copies); }

  void gather(std::span<const Copy> copies) override {
    const SideScope scope(device_);
    launchGather(gpu_, kernelAt(gatherKernel()), device_, stream_, copies);
  }

  // `hipStreamWriteValue64` promises no fence before its store.
  void store(uint64_t* word, uint64_t value) override { runAlone(storeKernel(), {static_cast<void*>(&word), &value}); }

  void update(WordUpdate asked, uint64_t* result) override {
    runAlone(updateKernel(), {&asked, static_cast<void*>(&result)});
  }

  void zero(void* dst, size_t bytes) override {
    const SideScope scope(device_);
    check(hipMemsetAsync(dst, 0, bytes, stream_), "clear GPU memory");
  }

  bool idle() override {
    const SideScope scope(device_);
    const hipError_t result = hipStreamQuery(stream_);
    if (!succeeded(result) && result != hipErrorNotReady) check(result, "finish a GPU copy");
    return result == hipSuccess;
  }

 private:
  void runAlone(const void* kernel, std::array<void*, 2> arguments) {
    const SideScope scope(device_);
    gpu_.launch(kernelAt(kernel), device_, 1, 1, stream_, arguments.data());
  }

  Gpu& gpu_;
  int device_;
  hipStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<CopyQueue> HipGpu::createQueue(int device) { return std::make_unique<HipQueue>(*this, device); }

}  // namespace weft::detail::hip
