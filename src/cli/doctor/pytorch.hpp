#pragma once

#include "cli/doctor/record.hpp"

namespace weft::cli::checkup {

/// Tries the PyTorch backend, if `python` is installed and has both Weft's package and PyTorch.
void tryPyTorch(const std::string& python, Record& record);

}  // namespace weft::cli::checkup
