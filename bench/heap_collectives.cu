// A block's all-reduce and all-to-all of 1 KiB inside a running kernel, beside the same call of a `Team` in a graph.
// Each figure is the median of five runs of 2,000 calls, after a warm-up.
//
// usage: weft run -n RANKS -- bench_heap_collectives

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <weft/gpu_utils.hpp>
#include <weft/symmetric_heap.hpp>

namespace {

constexpr int kCount = 256;
constexpr int kCalls = 2000;
constexpr int kCallsInGraph = 20;
constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    repeat(const weft::HeapTeamDeviceHandle team, bool reduces, float* dst, const float* src) {
  const int each = kCount / team.size();
  for (int call = 0; call < kCalls; ++call) {
    if (reduces) {
      team.allReduce<weft::Callers::Block>(dst, src, kCount, weft::ReduceOp::Sum);
    } else {
      team.allToAll<weft::Callers::Block>(dst, src, each);
    }
  }
}

class Bench {
 public:
  Bench() {
    if (kCount % team_.size() != 0) throw std::invalid_argument("the number of ranks must divide 256");
  }

  void compare(const char* name, bool reduces) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    WEFT_CUDA_THROW(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    for (int call = 0; call < kCallsInGraph; ++call) {
      if (reduces) {
        team_.allReduce(src_, dst_, kCount, weft::DataType::Float32, weft::ReduceOp::Sum, stream_);
      } else {
        team_.allToAll(src_, dst_, kCount / team_.size(), weft::DataType::Float32, stream_);
      }
    }
    WEFT_CUDA_THROW(cudaStreamEndCapture(stream_, &graph));
    WEFT_CUDA_THROW(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    const double inGraph = measure(reduces, [&] {
      for (int call = 0; call < kCalls; call += kCallsInGraph) WEFT_CUDA_THROW(cudaGraphLaunch(replay, stream_));
    });
    WEFT_CUDA_THROW(cudaGraphExecDestroy(replay));
    WEFT_CUDA_THROW(cudaGraphDestroy(graph));

    const double inKernel = measure(
        reduces, [&] { repeat<<<1, kThreads, 0, stream_>>>(heap_.team().deviceHandle(), reduces, dst_, src_); });
    std::printf("graph_%s %.3f\nkernel_%s %.3f\n", name, inGraph, name, inKernel);
  }

 private:
  float inputOf(int rank, int index) const { return static_cast<float>(runs_ + 1000 * rank + index); }

  std::vector<float> expected(bool reduces) const {
    const int each = kCount / team_.size();
    std::vector<float> values(kCount);
    for (int index = 0; index < kCount; ++index) {
      for (int rank = 0; reduces && rank < team_.size(); ++rank) values[index] += inputOf(rank, index);
      if (!reduces) values[index] = inputOf(index / each, team_.rank() * each + index % each);
    }
    return values;
  }

  template <class Start>
  double measure(bool reduces, Start start) {
    std::array<double, 6> times{};
    for (double& time : times) {
      ++runs_;
      std::vector<float> values(kCount);
      for (int index = 0; index < kCount; ++index) values[index] = inputOf(team_.rank(), index);
      weft::gpuMemcpy(src_, values.data(), kCount);
      heap_.barrier();
      const auto began = std::chrono::steady_clock::now();
      start();
      WEFT_CUDA_THROW(cudaStreamSynchronize(stream_));
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count() / kCalls;
      heap_.check();
      weft::gpuMemcpy(values.data(), dst_, kCount);
      if (values != expected(reduces)) throw std::runtime_error("a collective gave a wrong result");
    }
    heap_.barrier();
    std::sort(times.begin() + 1, times.end());
    return times[3];
  }

  weft::Team team_ = weft::Team::fromEnvironment();
  weft::SymmetricHeap heap_{team_, 1 << 20};
  float* src_ = heap_.allocate<float>(kCount);
  float* dst_ = heap_.allocate<float>(kCount);
  weft::CudaStreamWithFlags stream_{cudaStreamNonBlocking};
  int runs_ = 0;
};

}  // namespace

int main() try {
  Bench bench;
  bench.compare("all-reduce", true);
  bench.compare("all-to-all", false);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
