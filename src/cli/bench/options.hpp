#pragma once

#include <cstdint>
#include <string>
#include <vector>
#include <weft/internal/tuning.hpp>

#include "cli/bench/call.hpp"

namespace weft::cli {

/// The command's status when it cannot do what it was asked, and has started nothing.
inline constexpr int kUsageStatus = 2;

/// The thread blocks that a rank's calls may use on a GPU of its own.
inline constexpr int kOwnGpuBlocks = 32;

/// Of a rank's larger buffer.
inline constexpr uint64_t kLargestSize = uint64_t{64} << 30;

struct BenchOptions {
  std::vector<Collective> collectives;
  std::vector<DataType> types;  ///< None takes the device's usual one.
  std::vector<Operation> operations{Operation::Sum};
  int ranks = 0;       ///< 0 takes the launcher's, or 2.
  std::string device;  ///< "cpu" or "gpu"; empty takes the GPU if there is one.
  std::string sizes = "1K:64M";
  uint64_t factor = 2;
  std::string against;  ///< "nccl", "mpi" or empty.
  std::string ncclLibrary = "libnccl.so.2";
  bool keepsNcclDefault = false;
  std::string interface = "team";  ///< Or "nccl": the one through which Weft is called.
  int hosts = 0;                   ///< Pretended ones; 0 leaves the real ones.
  bool overTcp = false;            ///< As many hosts as ranks.
  bool withoutPeerAccess = false;
  bool besideMatmul = false;
  std::string cublasLibrary;  ///< Empty takes the installed one.
  bool registered = false;
  std::string share;  ///< "mps" or "threads" where ranks outnumber GPUs, else empty.
  bool json = false;
  std::optional<std::string> plot;  ///< The file to draw in.
  bool isRank = false;              ///< This process was started by the benchmark.

  bool onGpu() const { return device == "gpu"; }
  bool throughNccl() const { return interface == "nccl"; }
  DataType usualType() const { return onGpu() ? DataType::Float16 : DataType::Float32; }
  std::vector<DataType> elementTypes() const { return types.empty() ? std::vector{usualType()} : types; }
  Workload usualWorkload(Collective collective) const { return {collective, usualType(), Operation::Sum}; }
  /// Each collective with each type, and with each operation if it reduces.
  std::vector<Workload> workloads() const;
  bool hasOneTypeAndOperation() const { return types.size() <= 1 && operations.size() == 1; }
  /// Its collective, and what the options have chosen beyond that.
  std::string titleOf(const Workload& workload) const;
  const char* bufferKind() const { return registered ? "registered" : "plain"; }
  /// From `sizes` and `factor`. Throws if they make no sense.
  std::vector<uint64_t> byteCounts() const;
  /// Those that give each rank at least one element. A barrier has only 0.
  std::vector<uint64_t> byteCountsOf(const Workload& workload) const;
  /// The count of a call whose larger buffer has at most `bytes`.
  size_t countOf(const Workload& workload, uint64_t bytes) const;
};

using detail::sizeText;

/// `weft bench COLLECTIVE...`. `arguments` are the command's own, for the ranks that it starts.
int benchCollectives(const BenchOptions& options, const std::vector<std::string>& arguments);

}  // namespace weft::cli
