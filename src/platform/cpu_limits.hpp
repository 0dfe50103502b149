#pragma once

// How much of its machine's processors a process may use.

#include <array>
#include <bitset>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace weft::detail {

/// A cgroup's limit on the processor time of all the processes in it and below it.
struct CpuQuota {
  uint64_t group = 0;  ///< The same in all containers of a machine. 0 for no quota.
  double cores = 0;
};

/// Those of this process's cgroup and of the ones above it, in versions 1 and 2. The tightest comes first. `root` has
/// the folders `proc` and `sys`.
std::vector<CpuQuota> readCpuQuotas(const std::filesystem::path& root = "/");

/// Plain bytes, which ranks exchange.
struct CpuLimits {
  uint64_t machine = 0;
  /// The calling thread's affinity mask, which the threads that it starts inherit.
  std::bitset<1024> allowed;
  std::array<CpuQuota, 4> quotas{};

  static CpuLimits read();
};

/// The cores that fall to `own`, which is one of `all`, if each core and each quota is shared evenly by those that have
/// it.
double shareOfCores(const CpuLimits& own, std::span<const CpuLimits> all);

}  // namespace weft::detail
