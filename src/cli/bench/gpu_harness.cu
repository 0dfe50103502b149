#include <weft/cuda/runtime.hpp>
#include <weft/device/team/formats.hpp>
#include <weft/device/warp.hpp>

#include "cli/bench/harness.hpp"

namespace weft::cli {

namespace {

// A whole number of periods, so that all elements of a thread have one value.
constexpr unsigned kHelperBlocks = 4 * Pattern::kPeriod;
constexpr unsigned kHelperThreads = 512;
constexpr size_t kHelperStride = size_t{kHelperBlocks} * kHelperThreads;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw CudaError(cudaGetErrorString(result), result);
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

__global__ void emptyKernel() {}

__device__ void storeElement(void* buffer, size_t index, size_t bytes, uint64_t bits) {
  if (bytes == 1) static_cast<uint8_t*>(buffer)[index] = static_cast<uint8_t>(bits);
  if (bytes == 2) static_cast<uint16_t*>(buffer)[index] = static_cast<uint16_t>(bits);
  if (bytes == 4) static_cast<uint32_t*>(buffer)[index] = static_cast<uint32_t>(bits);
  if (bytes == 8) static_cast<uint64_t*>(buffer)[index] = bits;
}

__device__ uint64_t loadElement(const void* buffer, size_t index, size_t bytes) {
  if (bytes == 1) return static_cast<const uint8_t*>(buffer)[index];
  if (bytes == 2) return static_cast<const uint16_t*>(buffer)[index];
  if (bytes == 4) return static_cast<const uint32_t*>(buffer)[index];
  return static_cast<const uint64_t*>(buffer)[index];
}

__global__ void fillKernel(void* buffer, const __grid_constant__ Pattern pattern) {
  const unsigned first = blockIdx.x * kHelperThreads + threadIdx.x;
  const uint64_t bits = pattern.bits[first % Pattern::kPeriod];
  for (size_t i = first; i < pattern.count; i += kHelperStride) {
    storeElement(buffer, pattern.offset + i, pattern.elementBytes, bits);
  }
}

__global__ void countKernel(const void* buffer, const __grid_constant__ Pattern pattern, unsigned long long* total) {
  const unsigned first = blockIdx.x * kHelperThreads + threadIdx.x;
  const uint64_t expected = pattern.bits[first % Pattern::kPeriod];
  unsigned long long wrong = 0;
  for (size_t i = first; i < pattern.count; i += kHelperStride) {
    const uint64_t found = loadElement(buffer, pattern.offset + i, pattern.elementBytes);
    wrong += (found > expected ? found - expected : expected - found) > pattern.tolerance ? 1 : 0;
  }
  if (wrong > 0) atomicAdd(total, wrong);
}

constexpr unsigned kMostNormThreads = 1024;

struct alignas(16) NormVector {
  static constexpr unsigned kCount = 8;
  uint16_t at[kCount];
};

__device__ float sumInWarp(float value) {
  for (unsigned step = 1; step < detail::kWarpLanes; step *= 2) {
    value += detail::valueOfLane(detail::kAllLanes, value, (threadIdx.x % detail::kWarpLanes) ^ step);
  }
  return value;
}

/// A block for each token, as in the engines. A thread keeps its last vector in registers, which for hidden sizes up to
/// 8,192 is its only one.
__global__ void __launch_bounds__(kMostNormThreads) normKernel(const __grid_constant__ SeparateNorm call) {
  using detail::BFloat16;
  __shared__ float ofWarps[kMostNormThreads / detail::kWarpLanes];
  const auto vectors = static_cast<int>(call.norm.hidden / NormVector::kCount);
  const size_t first = size_t{blockIdx.x} * vectors;
  NormVector* row = static_cast<NormVector*>(call.rows) + first;
  NormVector* residualOut = static_cast<NormVector*>(call.norm.residualOut) + first;
  const auto* weights = static_cast<const NormVector*>(call.norm.weight);
  const auto step = static_cast<int>(blockDim.x);

  NormVector held{};
  NormVector weight{};
  float squares = 0;
  auto index = static_cast<int>(threadIdx.x);
  for (; index < vectors; index += step) {
    const NormVector residual = static_cast<const NormVector*>(call.norm.residual)[first + index];
    held = row[index];
    weight = weights[index];
    for (unsigned k = 0; k < NormVector::kCount; ++k) {
      held.at[k] = BFloat16::narrow(BFloat16::widen(held.at[k]) + BFloat16::widen(residual.at[k]));
      squares += BFloat16::widen(held.at[k]) * BFloat16::widen(held.at[k]);
    }
    residualOut[index] = held;
  }
  const unsigned lane = threadIdx.x % detail::kWarpLanes;
  squares = sumInWarp(squares);
  if (lane == 0) ofWarps[threadIdx.x / detail::kWarpLanes] = squares;
  __syncthreads();
  squares = sumInWarp(lane < blockDim.x / detail::kWarpLanes ? ofWarps[lane] : 0);
  const float factor = rsqrtf(squares / static_cast<float>(vectors * NormVector::kCount) + call.norm.eps);
  while ((index -= step) >= 0) {
    for (unsigned k = 0; k < NormVector::kCount; ++k) {
      held.at[k] = BFloat16::narrow(BFloat16::widen(held.at[k]) * factor * BFloat16::widen(weight.at[k]));
    }
    row[index] = held;
    if (index < step) break;
    held = residualOut[index - step];
    weight = weights[index - step];
  }
}

class CudaHarness final : public GpuHarness {
 public:
  explicit CudaHarness(int gpu) {
    check(cudaSetDevice(gpu));
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream);
    wrong_ = static_cast<unsigned long long*>(allocate(sizeof *wrong_));

    // Kernels load on first use, which would wait for those of other ranks in this process.
    launchEmptyKernel();
    fill(nullptr, {});
    countWrong(nullptr, {});
    normKernel<<<1, detail::kWarpLanes, 0, stream>>>({});
  }

  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    return plain_.emplace_back(memory, cudaFree).get();
  }

  void fill(void* buffer, const Pattern& pattern) override {
    fillKernel<<<kHelperBlocks, kHelperThreads, 0, stream()>>>(buffer, pattern);
  }

  uint64_t countWrong(const void* buffer, const Pattern& pattern) override {
    unsigned long long wrong = 0;
    check(cudaMemsetAsync(wrong_, 0, sizeof wrong, stream()));
    countKernel<<<kHelperBlocks, kHelperThreads, 0, stream()>>>(buffer, pattern, wrong_);
    check(cudaMemcpyAsync(&wrong, wrong_, sizeof wrong, cudaMemcpyDeviceToHost, stream()));
    finish();
    return wrong;
  }

  void copy(void* to, const void* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
    finish();
  }

  void start(const SeparateNorm& call) override {
    const size_t threads = detail::roundUp<size_t>(call.norm.hidden / NormVector::kCount, detail::kWarpLanes);
    normKernel<<<call.tokens, std::min<size_t>(threads, kMostNormThreads), 0, stream()>>>(call);
  }

  Stream stream() const override { return stream_.get(); }

  void finish() override {
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream()));
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal));
    work();
    check(cudaStreamEndCapture(stream(), &graph));
    const Owned<cudaGraph_t> owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    const std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>> kept(executable, cudaGraphExecDestroy);
    return [this, kept] { check(cudaGraphLaunch(kept.get(), stream())); };
  }

  void launchEmptyKernel() override { emptyKernel<<<1, 1, 0, stream()>>>(); }

  double freeMiB() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return static_cast<double>(free) / (1 << 20);
  }

 private:
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::vector<Owned<void*>> plain_;
  unsigned long long* wrong_;
};

}  // namespace

int countGpus() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

GpuFacts describeGpu(int gpu) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu));
#if WEFT_FOR_AMD
  const int underMps = 1;  // Processes run side by side without it.
  hipUUID uuid{};
  check(hipDeviceGetUuid(&uuid, gpu));
#else
  int underMps = 0;
  check(cudaDeviceGetAttribute(&underMps, cudaDevAttrMpsEnabled, gpu));
  const cudaUUID_t uuid = properties.uuid;
#endif
  std::string id;
  for (const char byte : uuid.bytes) id += std::to_string(static_cast<unsigned char>(byte)) + ".";
  return {properties.name, id, underMps != 0};
}

std::unique_ptr<GpuHarness> makeGpuHarness(int gpu) { return std::make_unique<CudaHarness>(gpu); }

}  // namespace weft::cli
