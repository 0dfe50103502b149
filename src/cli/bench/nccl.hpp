#pragma once

#include "cli/bench/contender.hpp"
#include "cli/bench/library.hpp"

namespace weft::cli {

/// NCCL, or Weft's library with the same name and symbols. Neither sees the other's.
struct NcclLibrary {
  Library code;
  std::string name;
};

/// Throws if it cannot serve these options.
NcclLibrary loadRealNccl(const BenchOptions& options);
NcclLibrary loadWeftNccl();

/// On the current device.
std::unique_ptr<Contender> makeNccl(const NcclLibrary& library, const BenchOptions& options, Ranks& ranks);

}  // namespace weft::cli
