#pragma once

// The headers of this folder give Weft's classes the names of MSCCL++ 0.9. Each of them includes this one.

#if defined(WEFT_MSCCLPP_FIRST_GENERATION)
#error "<mscclpp.hpp> (0.1) and <mscclpp/...> (0.9) give the same names to different things; use them in separate files"
#endif
#define WEFT_MSCCLPP_CURRENT_GENERATION

#include <string>

#define MSCCLPP_MAJOR 0
#define MSCCLPP_MINOR 9
#define MSCCLPP_PATCH 0
#define MSCCLPP_VERSION (MSCCLPP_MAJOR * 10000 + MSCCLPP_MINOR * 100 + MSCCLPP_PATCH)

namespace mscclpp {

/// The release whose interface this is. `weft::version()` gives the library's own.
inline std::string version() {
  return std::to_string(MSCCLPP_MAJOR) + "." + std::to_string(MSCCLPP_MINOR) + "." + std::to_string(MSCCLPP_PATCH);
}

}  // namespace mscclpp
