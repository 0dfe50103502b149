#pragma once

#include <string>
#include <weft/export.hpp>

#define WEFT_MAJOR 0
#define WEFT_MINOR 1
#define WEFT_PATCH 0

namespace weft {

/// The version of the loaded library, as "major.minor.patch".
WEFT_API std::string version();

}  // namespace weft
