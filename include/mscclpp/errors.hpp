#pragma once

#include <mscclpp/version.hpp>
#include <weft/errors.hpp>

namespace weft::detail {
/// Weak, so that a program that uses only headers need not link the library.
__attribute__((weak)) WEFT_API void useMscclppTexts(bool use) noexcept;
}  // namespace weft::detail

namespace mscclpp {

namespace detail {

/// The exceptions and printed types are Weft's, whose texts take MSCCL++'s form in a process that has this header.
inline const bool kHasMscclppTexts = [] {
  if (weft::detail::useMscclppTexts == nullptr) return false;
  weft::detail::useMscclppTexts(true);
  return true;
}();

}  // namespace detail

using weft::BaseError;
using weft::CudaError;
using weft::CuError;
using weft::Error;
using weft::ErrorCode;
using weft::errorToString;
using weft::IbError;
using weft::SysError;

}  // namespace mscclpp
