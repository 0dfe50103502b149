#include "base/errors.hpp"

#include <array>
#include <system_error>

namespace weft {

std::string errorToString(ErrorCode code) {
  constexpr std::array kNames{"SystemError", "InternalError", "RemoteError",  "InvalidUsage",
                              "Timeout",     "Aborted",       "ExecutorError"};
  const auto index = static_cast<size_t>(code);
  return index < kNames.size() ? kNames[index] : "UnknownError";
}

std::string detail::describeErrno(int code) { return std::generic_category().message(code); }

BaseError::BaseError(const std::string& message, int code) : std::runtime_error(message), code_(code) {}

Error::Error(const std::string& message, ErrorCode code) : BaseError(message, static_cast<int>(code)) {}

SysError::SysError(const std::string& message, int code)
    : BaseError(message + ": " + detail::describeErrno(code), code) {}

CudaError::CudaError(const std::string& message, int code)
    : BaseError(detail::text("{} (CUDA runtime error {})", message, code), code) {}

CuError::CuError(const std::string& message, int code)
    : BaseError(detail::text("{} (CUDA driver error {})", message, code), code) {}

IbError::IbError(const std::string& message, int code)
    : BaseError(message + ": " + detail::describeErrno(code), code) {}

}  // namespace weft
