#pragma once

#include "cli/doctor/record.hpp"

namespace weft::cli::checkup {

/// The document that `--json` prints, from an array of records. It merges what is alike.
Json makeReport(const Json& records, int ranks, bool isLaunched);
void printReport(const Json& report);

}  // namespace weft::cli::checkup
