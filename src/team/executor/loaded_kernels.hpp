#pragma once

#include "platform/gpu.hpp"
#include "team/executor/executor.hpp"

namespace weft::detail {

/// The kernels of one team. Loading a kernel waits for those that are running, which may be waiting for this rank. So
/// the first team on a GPU loads those of every later one too, whatever its size.
class LoadedKernels {
 public:
  LoadedKernels(int device, int islandRanks, bool hasNetworkProxy);

  const Gpu::Kernel& find(const Executor::Request& request) const;
  const Gpu::Kernel& gate() const { return gate_; }

 private:
  void load(int device, int islandRanks, bool hasNetworkProxy);

  /// By type, and by whether the call is a usual one.
  using Family = std::array<std::array<Gpu::Kernel, 2>, kDataTypeCount>;
  static constexpr size_t kAlgorithms = static_cast<size_t>(Algorithm::Bulk) + 1;

  std::array<Family, kAlgorithms> allReduce_{};
  std::array<Family, kAlgorithms> reducing_{};
  std::array<Gpu::Kernel, kAlgorithms> copying_{};
  std::array<Gpu::Kernel, 2> transfers_{};
  Gpu::Kernel briefTransfers_{};
  Gpu::Kernel table_{};
  Gpu::Kernel upload_{};
  Gpu::Kernel rows_{};
  Gpu::Kernel gate_{};
};

}  // namespace weft::detail
