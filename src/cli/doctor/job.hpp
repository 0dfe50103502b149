#pragma once

#include "cli/doctor/company.hpp"
#include "cli/doctor/host.hpp"

namespace weft::cli::checkup {

/// Collective. What the ranks can tell only together: how they share their hosts, and whether their transports work.
/// `isUsersJob` if a launcher has placed them, so that a poor placement is worth a word.
void examineJob(const Company& company, const Host& host, std::chrono::milliseconds limit, bool isUsersJob,
                Record& record);

}  // namespace weft::cli::checkup
