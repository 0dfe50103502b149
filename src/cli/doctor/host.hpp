#pragma once

// What a rank can tell by itself.

#include <weft/internal/diagnosis.hpp>

#include "cli/doctor/limits.hpp"
#include "cli/doctor/record.hpp"

namespace weft::cli::checkup {

struct Host {
  /// Adds what is wrong for a job of `ranks` to `record`.
  void judge(int ranks, Record& record) const;
  /// Its `name` and `addresses` aside, hosts that are alike give the same.
  Json toJson() const;

  detail::SettingsReview settings;
  detail::Inventory inventory;
  Limits limits;
};

}  // namespace weft::cli::checkup
