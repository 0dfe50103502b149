#pragma once

#include <functional>
#include <weft/export.hpp>
#include <weft/vendor.hpp>

namespace weft::detail {

/// Gives a function that tells whether `stream` has finished the work that it has now. It is empty during a capture.
WEFT_API std::function<bool()> markStream(StreamObject* stream, int device);

}  // namespace weft::detail
