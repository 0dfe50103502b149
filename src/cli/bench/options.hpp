#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::cli {

/// The command's status when it cannot do what it was asked, and has started nothing.
inline constexpr int kUsageStatus = 2;

struct BenchOptions {
  int ranks = 2;
  std::string device;  ///< "cpu" or "gpu"; empty takes the GPU if there is one.
  std::string sizes = "1K:64M";
  uint64_t factor = 2;
  std::string against;  ///< "nccl", "mpi" or empty.
  std::string ncclLibrary = "libnccl.so.2";
  bool registered = false;
  std::string share;  ///< "mps" or "threads" where ranks outnumber GPUs, else empty.
  bool json = false;
  bool isRank = false;  ///< This process was started by the benchmark.

  bool onGpu() const { return device == "gpu"; }
  /// From `sizes` and `factor`. Throws if they make no sense.
  std::vector<uint64_t> byteCounts() const;
};

/// As `--sizes` takes it, such as "16K".
std::string sizeText(uint64_t bytes);

/// `weft bench all-reduce`. `arguments` are the command's own, for the ranks that it starts.
int benchAllReduce(BenchOptions options, const std::vector<std::string>& arguments);

}  // namespace weft::cli
