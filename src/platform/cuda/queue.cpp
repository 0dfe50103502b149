#include <weft/cuda/runtime.hpp>

#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/queue_kernels.hpp"

namespace weft::detail::cuda {

namespace {

class CudaQueue final : public CopyQueue {
 public:
  CudaQueue(Gpu& gpu, int device) : gpu_(gpu), device_(device) {
    const SideScope scope(device_);
    check(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "create a stream");
  }
  ~CudaQueue() override {
    releaseOn(device_, [this] { driver().cuStreamDestroy(stream_); });
  }
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;

  void loadKernels() override {
    gather_ = {gpu_.loadKernel(gpuKernelAt(gatherKernel()), device_).function, false};
    store_ = {gpu_.loadKernel(gpuKernelAt(storeKernel()), device_).function, false};
    update_ = {gpu_.loadKernel(gpuKernelAt(updateKernel()), device_).function, false};
    shortCopy_ = {gpu_.loadKernel(gpuKernelAt(shortCopyKernel()), device_).function, false};
  }

  void copy(std::span<const Copy> copies) override {
    const SideScope scope(device_);
    for (const Copy& each : copies) {
      check(driver().cuMemcpyAsync(devicePointer(each.to), devicePointer(each.from), each.bytes, stream_),
            "start a GPU copy");
    }
  }

  void copyBatch(std::span<const Copy> copies) override {
#if CUDA_VERSION >= 13000
    if (driver().copyBatch == nullptr) return copy(copies);
    std::vector<CUdeviceptr> targets;
    std::vector<CUdeviceptr> sources;
    std::vector<size_t> sizes;
    for (const Copy& each : copies) {
      targets.push_back(devicePointer(each.to));
      sources.push_back(devicePointer(each.from));
      sizes.push_back(each.bytes);
    }
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    size_t firstCopy = 0;
    const SideScope scope(device_);
    check(driver().copyBatch(targets.data(), sources.data(), sizes.data(), sizes.size(), &attributes, &firstCopy, 1,
                             stream_),
          "start a batch of GPU copies");
#else
    copy(copies);
#endif
  }

  void copyShort(Copy only) override {
    constexpr uint32_t kThreads = 32;
    const SideScope scope(device_);
    std::array<void*, 1> arguments{&only};
    gpu_.launch(shortCopy_, device_, 1, kThreads, stream_, arguments.data());
  }

  void gather(std::span<const Copy> copies) override {
    const SideScope scope(device_);
    launchGather(gpu_, gather_, device_, stream_, copies);
  }

  void store(uint64_t* word, uint64_t value) override {
    const SideScope scope(device_);
    // The default form puts a system-wide fence before the store.
    const CUresult result =
        driver().cuStreamWriteValue64(stream_, devicePointer(word), value, CU_STREAM_WRITE_VALUE_DEFAULT);
    if (result == CUDA_SUCCESS || store_.function == nullptr) return check(result, "queue a store to GPU memory");
    // The driver refuses memory of cudaMallocAsync. If the GPU has failed instead, the launch says so.
    std::array<void*, 2> arguments{static_cast<void*>(&word), &value};
    gpu_.launch(store_, device_, 1, 1, stream_, arguments.data());
  }

  void update(WordUpdate asked, uint64_t* result) override {
    const SideScope scope(device_);
    std::array<void*, 2> arguments{&asked, static_cast<void*>(&result)};
    gpu_.launch(update_, device_, 1, 1, stream_, arguments.data());
  }

  void zero(void* dst, size_t bytes) override {
    const SideScope scope(device_);
    check(driver().cuMemsetD8Async(devicePointer(dst), 0, bytes, stream_), "clear GPU memory");
  }

  bool idle() override {
    const SideScope scope(device_);
    const CUresult result = driver().cuStreamQuery(stream_);
    if (result == CUDA_ERROR_NOT_READY) return false;
    check(result, "finish a GPU copy");
    return true;
  }

 private:
  Gpu& gpu_;
  int device_;
  CUstream stream_ = nullptr;
  Gpu::Kernel gather_{};
  Gpu::Kernel store_{};
  Gpu::Kernel update_{};
  Gpu::Kernel shortCopy_{};
};

}  // namespace

std::unique_ptr<CopyQueue> CudaGpu::createQueue(int device) { return std::make_unique<CudaQueue>(*this, device); }

}  // namespace weft::detail::cuda
