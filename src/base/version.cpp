#include <weft/version.hpp>

#include "base/text.hpp"

std::string weft::version() { return detail::text("{}.{}.{}", WEFT_MAJOR, WEFT_MINOR, WEFT_PATCH); }
