#include "base/errors.hpp"

#include <sys/resource.h>

#include <array>
#include <system_error>

namespace weft {

std::string errorToString(ErrorCode code) {
  constexpr std::array kNames{"SystemError", "InternalError", "RemoteError",  "InvalidUsage",
                              "Timeout",     "Aborted",       "ExecutorError"};
  const auto index = static_cast<size_t>(code);
  return index < kNames.size() ? kNames[index] : "UnknownError";
}

uint64_t detail::softLimit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

std::string detail::describeErrno(int code) {
  std::string words = std::generic_category().message(code);
  if (code == EMFILE) words += text(" (the limit, ulimit -n, is {})", softLimit(RLIMIT_NOFILE));
  if (code == ENFILE) words += " (the limit is the host's fs.file-max)";
  if (code == ETOOMANYREFS)
    words += text(" (ulimit -n, which is {}, also limits descriptors in transit)", softLimit(RLIMIT_NOFILE));
  if (code == EFBIG && softLimit(RLIMIT_FSIZE) != RLIM_INFINITY) {
    words += text(" (the limit, ulimit -f, is {} bytes)", softLimit(RLIMIT_FSIZE));
  }
  if (code == ENOMEM && softLimit(RLIMIT_AS) != RLIM_INFINITY) {
    words += text(" (ulimit -v is {} bytes)", softLimit(RLIMIT_AS));
  }
  return words;
}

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
