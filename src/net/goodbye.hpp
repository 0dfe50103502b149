#pragma once

#include <weft/export.hpp>

namespace weft::detail {

/// A program may exit without destroying its objects. This tells its peers that it has not crashed, and ends all links.
WEFT_API void sayGoodbyeAtExit();

}  // namespace weft::detail
