#pragma once

#include <cstdint>
#include <string>
#include <vector>
#include <weft/internal/tuning.hpp>

#include "cli/bench/call.hpp"

namespace weft::cli {

/// The command's status when it cannot do what it was asked, and has started nothing.
inline constexpr int kUsageStatus = 2;

struct BenchOptions {
  std::vector<Collective> collectives;
  int ranks = 0;       ///< 0 takes the launcher's, or 2.
  std::string device;  ///< "cpu" or "gpu"; empty takes the GPU if there is one.
  std::string sizes = "1K:64M";
  uint64_t factor = 2;
  std::string against;  ///< "nccl", "mpi" or empty.
  std::string ncclLibrary = "libnccl.so.2";
  std::string interface = "team";  ///< Or "nccl": the one through which Weft is called.
  bool overTcp = false;
  bool registered = false;
  std::string share;  ///< "mps" or "threads" where ranks outnumber GPUs, else empty.
  bool json = false;
  std::optional<std::string> plot;  ///< The file to draw in.
  bool isRank = false;              ///< This process was started by the benchmark.

  bool onGpu() const { return device == "gpu"; }
  bool throughNccl() const { return interface == "nccl"; }
  size_t elementBytes() const { return onGpu() ? 2 : 4; }
  const char* typeName() const { return onGpu() ? "Float16" : "Float32"; }
  const char* bufferKind() const { return registered ? "registered" : "plain"; }
  /// From `sizes` and `factor`. Throws if they make no sense.
  std::vector<uint64_t> byteCounts() const;
  /// Those that give each rank at least one element. A barrier has only 0.
  std::vector<uint64_t> byteCountsOf(Collective collective) const;
  /// The count of a call whose larger buffer has at most `bytes`.
  size_t countOf(Collective collective, uint64_t bytes) const;
};

/// Those that the words name, each once; "all" names every one.
std::vector<Collective> collectivesNamed(const std::vector<std::string>& words);
using detail::sizeText;

/// `weft bench COLLECTIVE...`. `arguments` are the command's own, for the ranks that it starts.
int benchCollectives(const BenchOptions& options, const std::vector<std::string>& arguments);

}  // namespace weft::cli
