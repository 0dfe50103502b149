#pragma once

// One kernel makes all steps. Each block owns a strip of rows, and swaps its edges with the blocks above and below it,
// on whichever rank they are.

#include <weft/symmetric_heap.hpp>

#include "tile.hpp"

constexpr int kStripRows = 8;

/// A strip has two copies of its rows and their halos, for even and odd steps, and a signal for each halo.
__global__ void __launch_bounds__(512)
    relaxStrips(const weft::SymmetricHeapDeviceHandle heap, float* strips, uint64_t* signals, int width, int steps) {
  using weft::Callers;
  const int copyCells = (kStripRows + 2) * width;
  const int warp = static_cast<int>(threadIdx.x) / warpSize;  // The first looks up, and the second down.
  const int blocks = static_cast<int>(gridDim.x);
  const int all = heap.size() * blocks;
  const int neighbour = (heap.rank() * blocks + static_cast<int>(blockIdx.x) + (warp == 0 ? all - 1 : 1)) % all;
  const int rank = neighbour / blocks;
  const int block = neighbour % blocks;

  for (int step = 1; step <= steps; ++step) {
    const float* before = strips + (2 * blockIdx.x + (step - 1) % 2) * copyCells + width;
    float* after = strips + (2 * blockIdx.x + step % 2) * copyCells + width;
    for (int cell = static_cast<int>(threadIdx.x); cell < kStripRows * width; cell += static_cast<int>(blockDim.x)) {
      after[cell] = relaxed(before + (cell & -width), cell & (width - 1), width);
    }
    __syncthreads();
    bool isSound = true;
    if (warp < 2) {
      float* halo = strips + (2 * block + step % 2) * copyCells + (warp == 0 ? kStripRows + 1 : 0) * width;
      const float* edge = after + (warp == 0 ? 0 : kStripRows - 1) * width;
      heap.putWithSignal<Callers::Warp>(halo, edge, width, signals + 2 * block + 1 - warp, step, weft::SignalOp::Set,
                                        rank);
      isSound = heap.waitUntil<Callers::Warp>(signals + 2 * blockIdx.x + warp, weft::Comparison::GreaterOrEqual, step);
    }
    if (__syncthreads_and(isSound) == 0) return;
  }
}

class HeapStencil {
 public:
  HeapStencil(const weft::Team& team, int width, int steps)
      : width_(width),
        steps_(steps),
        heap_(team, 16 << 20),
        strips_(heap_.allocate<float>(2 * blocks() * copyCells())),
        signals_(heap_.allocate<uint64_t>(2 * blocks())) {}

  /// `tile` has a halo row at each end.
  void load(const float* tile) {
    for (int block = 0; block < blocks(); ++block) {
      weft::gpuMemcpy(strips_ + 2 * block * copyCells(), tile + block * kStripRows * width_, copyCells());
    }
    WEFT_CUDA_THROW(cudaMemset(signals_, 0, 2 * blocks() * sizeof(uint64_t)));
    WEFT_CUDA_THROW(cudaDeviceSynchronize());
    heap_.barrier();
  }

  void start(cudaStream_t stream) {
    relaxStrips<<<blocks(), 512, 0, stream>>>(heap_.deviceHandle(), strips_, signals_, width_, steps_);
  }

  /// Without halos, after an even number of steps.
  std::vector<float> result() {
    heap_.barrier();
    std::vector<float> tile(width_ * width_);
    for (int block = 0; block < blocks(); ++block) {
      weft::gpuMemcpy(&tile[block * kStripRows * width_], strips_ + 2 * block * copyCells() + width_,
                      kStripRows * width_);
    }
    return tile;
  }

 private:
  int blocks() const { return width_ / kStripRows; }
  int copyCells() const { return (kStripRows + 2) * width_; }

  int width_;
  int steps_;
  weft::SymmetricHeap heap_;
  float* strips_;
  uint64_t* signals_;
};
