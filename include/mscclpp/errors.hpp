#pragma once

#include <mscclpp/version.hpp>
#include <weft/errors.hpp>

namespace mscclpp {

using weft::BaseError;
using weft::CudaError;
using weft::CuError;
using weft::Error;
using weft::ErrorCode;
using weft::errorToString;
using weft::IbError;
using weft::SysError;

}  // namespace mscclpp
