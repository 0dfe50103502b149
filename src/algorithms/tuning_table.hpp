#pragma once

// A saved tuning table, in the format of docs/tuning.md, and which of its rows a team takes.

#include <weft/internal/tuning.hpp>

namespace weft::detail {

/// The fewest rows that make the text's choices, ordered by device, ranks and size. Throws for the first bad line.
/// `path` only names the table in errors.
std::vector<TuningRow> parseTuning(std::string_view contents, std::string_view path);
/// See `tuningWith`. All other lines stay as they are, but for their ends.
std::string replaceTuningRows(std::string_view contents, std::string_view path, const std::vector<TuningRow>& rows,
                              std::string_view note);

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
