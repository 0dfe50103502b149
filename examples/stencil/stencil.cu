// Times a stencil whose halos travel inside one kernel, beside the same one with NCCL's sends and receives. It prints
// the microseconds for a step, and checks every cell.
//
// usage: weft run -n N -- example_stencil [PATH_OF_LIBNCCL]

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <optional>

#include "with_heap.hpp"
#include "with_nccl.hpp"

constexpr int kSteps = 200;

/// The median of seven runs, each as long as its slowest rank.
template <class Stencil>
void measure(const char* name, Stencil&& stencil, weft::Team& hosts, int width, cudaStream_t stream) {
  const int first = hosts.rank() * width * width;
  const std::vector<float> start = torusAfter(0, hosts.size(), width);
  const std::vector<float> end = torusAfter(kSteps, hosts.size(), width);
  std::array<double, 7> times{};
  for (double& time : times) {
    stencil.load(&start[first]);
    hosts.barrier();
    const auto begin = std::chrono::steady_clock::now();
    stencil.start(stream);
    WEFT_CUDA_THROW(cudaStreamSynchronize(stream));
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - begin).count() / kSteps;
    const std::vector<float> tile = stencil.result();
    if (!std::equal(tile.begin(), tile.end(), &end[first + width])) throw std::runtime_error("a cell is wrong");
  }
  hosts.allReduce(times.data(), times.data(), times.size(), weft::DataType::Float64, weft::ReduceOp::Max);
  std::sort(times.begin(), times.end());
  if (hosts.rank() == 0) std::printf("%s_%dx%d %.2f\n", name, width, width, times[times.size() / 2]);
}

int main(int argc, char** argv) try {
  const weft::Team team = weft::Team::fromEnvironment();
  weft::Team hosts = weft::Team::fromEnvironment({weft::DeviceType::CPU});
  const weft::CudaStreamWithFlags stream(cudaStreamNonBlocking);
  std::optional<Nccl> nccl;
  if (argc > 1) nccl.emplace(argv[1], hosts);

  for (const int width : {32, 64, 128, 256}) {
    measure("weft", HeapStencil(team, width, kSteps), hosts, width, stream);
    if (nccl) measure("nccl", NcclStencil(*nccl, team, width, kSteps, stream), hosts, width, stream);
  }
  if (nccl) nccl->close();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
