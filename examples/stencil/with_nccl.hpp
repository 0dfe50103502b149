#pragma once

// A kernel for each step, and a group of sends and receives between two. A graph of all steps hides the host's part.

#include <dlfcn.h>

#include <stdexcept>
#include <weft/team.hpp>

#include "tile.hpp"

/// A communicator of the team's ranks, from the library at a path.
class Nccl {
 public:
  Nccl(const char* path, weft::Team& team) : library_(dlopen(path, RTLD_NOW)) {
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    weft::UniqueId id{};
    if (team.rank() == 0) call("ncclGetUniqueId", &id);
    team.broadcast(&id, &id, sizeof id, weft::DataType::UInt8, 0);
    call("ncclCommInitRank", &communicator_, team.size(), id, team.rank());
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    if (function == nullptr || function(arguments...) != 0) throw std::runtime_error(std::string(name) + " failed");
  }

  void transfer(const char* name, float* row, size_t count, int peer, cudaStream_t stream) const {
    constexpr int kFloat32 = 7;
    call(name, row, count, kFloat32, peer, communicator_, stream);
  }

  void close() const { call("ncclCommDestroy", communicator_); }

 private:
  void* library_;
  void* communicator_ = nullptr;
};

__global__ void relaxTile(const float* before, float* after, int width) {
  const int row = static_cast<int>(blockIdx.x + 1) * width;
  after[row + threadIdx.x] = relaxed(before + row, static_cast<int>(threadIdx.x), width);
}

class NcclStencil {
 public:
  NcclStencil(const Nccl& nccl, const weft::Team& team, int width, int steps, cudaStream_t stream)
      : width_(width), copyCells_((width + 2) * width), copies_(2 * copyCells_) {
    const int up = (team.rank() + team.size() - 1) % team.size();
    const int down = (team.rank() + 1) % team.size();
    const auto makeStep = [&](int step) {
      float* after = copies_.data() + step % 2 * copyCells_;
      relaxTile<<<width, width, 0, stream>>>(copies_.data() + (step - 1) % 2 * copyCells_, after, width);
      nccl.call("ncclGroupStart");
      nccl.transfer("ncclSend", after + width, width, up, stream);
      nccl.transfer("ncclRecv", after + (width + 1) * width, width, down, stream);
      nccl.transfer("ncclSend", after + width * width, width, down, stream);
      nccl.transfer("ncclRecv", after, width, up, stream);
      nccl.call("ncclGroupEnd");
    };
    makeStep(1);  // NCCL connects at the first use.
    WEFT_CUDA_THROW(cudaStreamSynchronize(stream));
    cudaGraph_t graph = nullptr;
    WEFT_CUDA_THROW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    for (int step = 1; step <= steps; ++step) makeStep(step);
    WEFT_CUDA_THROW(cudaStreamEndCapture(stream, &graph));
    WEFT_CUDA_THROW(cudaGraphInstantiate(&steps_, graph, nullptr, nullptr, 0));
    WEFT_CUDA_THROW(cudaGraphDestroy(graph));
  }
  ~NcclStencil() { static_cast<void>(cudaGraphExecDestroy(steps_)); }
  NcclStencil(const NcclStencil&) = delete;
  NcclStencil& operator=(const NcclStencil&) = delete;

  void load(const float* tile) { weft::gpuMemcpy(copies_.data(), tile, copyCells_); }
  void start(cudaStream_t stream) { WEFT_CUDA_THROW(cudaGraphLaunch(steps_, stream)); }

  std::vector<float> result() {
    std::vector<float> tile(width_ * width_);
    weft::gpuMemcpy(tile.data(), copies_.data() + width_, tile.size());
    return tile;
  }

 private:
  int width_;
  int copyCells_;
  weft::GpuBuffer<float> copies_;
  cudaGraphExec_t steps_ = nullptr;
};
