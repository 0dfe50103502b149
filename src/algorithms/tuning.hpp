#pragma once

// A saved table, and which of its rows a team takes. tuning_text.hpp has the format.

#include <weft/internal/tuning.hpp>

namespace weft::detail {

struct Tuning {
  std::string path;  ///< Empty if there is no table.
  /// As `parseTuning` gives them.
  std::vector<TuningRow> rows;

  /// The table that `WEFT_TUNING` leads to. Throws if that is bad, or is named and missing.
  static Tuning load();

  /// The same for tables that make the same choices, however they are written.
  uint64_t fingerprint() const;
  std::vector<TuningRow> rowsFor(bool onGpu, int ranks) const;
};

}  // namespace weft::detail
