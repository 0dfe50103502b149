#pragma once

#include <vector>
#include <weft/algorithm.hpp>

#include "base/file.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

/// Multiprocessors of a GPU that kernels may hold while they wait for a late peer. All processes of the host draw on
/// one pool, which has half of the GPU.
class MultiprocessorReservation {
 public:
  /// Takes at least `count`, or all that are left.
  MultiprocessorReservation(const GpuProperties& gpu, uint32_t count);

  uint32_t size() const { return static_cast<uint32_t>(shares_.size()) * kInShare; }
  /// Gives back the shares that `count` do not need.
  void shrinkTo(uint32_t count);

 private:
  static constexpr uint32_t kInShare = 16;

  std::vector<File> shares_;
};

/// Sets the limits of a team whose ranks have `reserved` multiprocessors each. If `hasIndependentMessages`, many of its
/// sends and receives may wait at once.
void limitWaitingBlocks(TeamShape& shape, uint32_t reserved, bool sharesGpus, bool hasIndependentMessages);

}  // namespace weft::detail
