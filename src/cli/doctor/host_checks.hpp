#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <weft/internal/diagnosis.hpp>

#include "cli/doctor/report.hpp"

namespace weft::cli::checkup {

/// What the kernel lets this process have. Empty means unlimited.
struct Limits {
  using Cores = std::bitset<4096>;

  static Limits read();

  std::optional<uint64_t> openFiles;    ///< The hard limit, to which the library raises the soft one.
  std::optional<uint64_t> lockedBytes;  ///< Unlimited too with `CAP_IPC_LOCK`.
  std::optional<int> ptraceScope;       ///< Empty without Yama.
  Cores allowedCores;
  int hostCores = 0;
  std::optional<double> coreQuota;       ///< Of its control group.
  std::map<int, std::string> numaCores;  ///< By node.
};

// The checks that a rank makes alone: settings, GPUs, NICs and limits.

struct Host {
  /// Adds what is wrong for a job of `ranks` to `record`.
  void check(int ranks, Record& record) const;
  /// Its `name` and `addresses` aside, hosts that are alike give the same.
  Json toJson() const;

  detail::SettingsReview settings;
  detail::Inventory inventory;
  Limits limits;
};

}  // namespace weft::cli::checkup
