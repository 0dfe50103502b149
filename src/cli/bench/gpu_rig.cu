#include <cuda_fp16.h>

#include <algorithm>
#include <chrono>

#include "cli/bench/nccl.hpp"
#include "cli/bench/rig.hpp"

namespace weft::cli {

namespace {

constexpr int kCallsPerGraph = 20;
constexpr int kReplays = 5;
constexpr int kHelperBlocks = 64;
constexpr int kHelperThreads = 512;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw CudaError(cudaGetErrorString(result), result);
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

__global__ void emptyKernel() {}

__global__ void fill(__half* in, __half* out, size_t count, uint32_t round, uint32_t rank) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += size_t{gridDim.x} * blockDim.x) {
    in[i] = __float2half(static_cast<float>((i + round) % kPatternPeriod + rank));
    out[i] = __float2half(NAN);
  }
}

__global__ void countWrong(const __half* out, size_t count, uint32_t round, uint32_t ranks, unsigned long long* wrong) {
  const uint32_t rankSum = ranks * (ranks - 1) / 2;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += size_t{gridDim.x} * blockDim.x) {
    if (__half2float(out[i]) != static_cast<float>((i + round) % kPatternPeriod * ranks + rankSum)) atomicAdd(wrong, 1);
  }
}

class GpuRig final : public Rig {
 public:
  GpuRig(const BenchOptions& options, Ranks& ranks, const TeamMaker& makeTeam)
      : ranks_(ranks), device_(ranks.rank() % countGpus()), team_(makeTeam({DeviceType::GPU, device_})) {
    check(cudaSetDevice(device_));
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream);
    if (!options.against.empty()) nccl_ = std::make_unique<Nccl>(options, ranks);
    in_ = allocate(options);
    out_ = allocate(options);
    wrong_ = static_cast<unsigned long long*>(allocatePlain(sizeof *wrong_));

    // Kernels load on first use, which would wait for those of other ranks in this process.
    emptyKernel<<<1, 1, 0, stream>>>();
    prepare(0);
    verify(Contender::Weft, 0);
    ranks_.largest(0);
  }

  std::string hardware() const override { return describeGpus(ranks_.size()); }
  std::string peerName() const override { return nccl_ ? nccl_->name() : ""; }

  Timing measure(Contender contender, uint64_t bytes) override {
    const auto calls = [&](int count) {
      for (int call = 0; call < count; ++call) allReduce(contender, bytes);
    };
    // Short runs are noisy and cheap, so they are repeated.
    const bool isShort = bytes <= 4 << 20;
    const auto time = [&](int count, const std::function<void()>& work) {
      std::vector<double> times(isShort ? 7 : 1);
      for (double& each : times) {
        prepare(bytes);
        each = ranks_.time([&] { work(), finish(); }) / count;
        verify(contender, bytes);
      }
      return median(times);
    };

    prepare(bytes);
    calls(2);
    finish();
    const int plainCalls = isShort ? kReplays * kCallsPerGraph : kCallsPerGraph;
    const double withoutGraph = time(plainCalls, [&] { calls(plainCalls); });

    const Owned<cudaGraphExec_t> graph = capture([&] { calls(kCallsPerGraph); });
    const auto replay = [&](int count) {
      for (int i = 0; i < count; ++i) check(cudaGraphLaunch(graph.get(), stream_.get()));
    };
    replay(1);
    finish();
    const double withGraph = time(kReplays * kCallsPerGraph, [&] { replay(kReplays); });
    return {withGraph, withoutGraph};
  }

  std::optional<HostCost> measureHostCost() override {
    constexpr int kCalls = 200;  // Few enough that the launch queue never fills.
    const auto enqueue = [&](const std::function<void()>& start) {
      const double total = ranks_.time([&] {
        for (int call = 0; call < kCalls; ++call) start();
      });
      finish();
      return total / kCalls;
    };
    std::vector<double> calls;
    std::vector<double> launches;
    prepare(kHostCostBytes);
    for (int repeat = 0; repeat < 15; ++repeat) {
      launches.push_back(enqueue([&] { emptyKernel<<<1, 1, 0, stream_.get()>>>(); }));
      calls.push_back(enqueue([&] { allReduce(Contender::Weft, kHostCostBytes); }));
    }
    verify(Contender::Weft, kHostCostBytes);
    return HostCost{median(calls), median(launches)};
  }

 private:
  static constexpr uint64_t kHostCostBytes = 1024;

  void* allocatePlain(size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    return plain_.emplace_back(memory, cudaFree).get();
  }

  __half* allocate(const BenchOptions& options) {
    const uint64_t bytes = std::max<uint64_t>(options.byteCounts().back(), 2 << 20);
    if (!options.registered) return static_cast<__half*>(allocatePlain(bytes));
    registered_.push_back(nccl_ ? team_.registerBuffer(nccl_->allocateWindow(bytes), bytes) : team_.allocate(bytes));
    return static_cast<__half*>(registered_.back().data());
  }

  void allReduce(Contender contender, uint64_t bytes) {
    const size_t count = bytes / sizeof(__half);
    contender == Contender::Weft ? team_.allReduce(in_, out_, count, DataType::Float16, ReduceOp::Sum, stream_.get())
                                 : nccl_->sumHalves(in_, out_, count, stream_.get());
  }

  void finish() {
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream_.get()));
  }

  Owned<cudaGraphExec_t> capture(const std::function<void()>& work) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal));
    work();
    check(cudaStreamEndCapture(stream_.get(), &graph));
    const Owned<cudaGraph_t> owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph));
    Owned<cudaGraphExec_t> result(executable, cudaGraphExecDestroy);
    ranks_.largest(0);  // Instantiating may wait for running kernels, so no rank starts one before all are done.
    return result;
  }

  void prepare(uint64_t bytes) {
    fill<<<kHelperBlocks, kHelperThreads, 0, stream_.get()>>>(in_, out_, bytes / sizeof(__half), ++round_,
                                                              ranks_.rank());
    finish();
  }

  void verify(Contender contender, uint64_t bytes) {
    team_.check();
    unsigned long long wrong = 0;
    check(cudaMemsetAsync(wrong_, 0, sizeof wrong, stream_.get()));
    countWrong<<<kHelperBlocks, kHelperThreads, 0, stream_.get()>>>(out_, bytes / sizeof(__half), round_, ranks_.size(),
                                                                    wrong_);
    check(cudaMemcpyAsync(&wrong, wrong_, sizeof wrong, cudaMemcpyDeviceToHost, stream_.get()));
    finish();
    if (wrong > 0) throwWrongResult(contender == Contender::Weft ? "Weft" : peerName(), ranks_.rank(), bytes, wrong);
  }

  Ranks& ranks_;
  int device_;
  Team team_;
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::unique_ptr<Nccl> nccl_;
  std::vector<Owned<void*>> plain_;
  std::vector<TeamBuffer> registered_;
  __half* in_;
  __half* out_;
  unsigned long long* wrong_;
  uint32_t round_ = 0;
};

}  // namespace

int countGpus() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::string describeGpus(int ranks) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  return std::to_string(std::min(countGpus(), ranks)) + " x " + properties.name;
}

std::unique_ptr<Rig> makeGpuRig(const BenchOptions& options, Ranks& ranks, const TeamMaker& makeTeam) {
  if (countGpus() == 0) throw Error("a rank sees no GPU", ErrorCode::SystemError);
  return std::make_unique<GpuRig>(options, ranks, makeTeam);
}

}  // namespace weft::cli
