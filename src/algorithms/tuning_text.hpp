#pragma once

// The text of a tuning table, as docs/tuning.md describes it. `path` only names it in errors.

#include <weft/internal/tuning.hpp>

namespace weft::detail {

/// The fewest rows that make the text's choices, ordered by device, ranks and size. Throws for the first bad line.
std::vector<TuningRow> parseTuning(std::string_view contents, std::string_view path);
/// See `tuningWith`. All other lines stay as they are, but for their ends.
std::string replaceTuningRows(std::string_view contents, std::string_view path, const std::vector<TuningRow>& rows,
                              std::string_view note);

}  // namespace weft::detail
