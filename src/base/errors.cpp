#include "base/errors.hpp"

#include <sys/resource.h>

#include <array>
#include <atomic>
#include <system_error>

namespace weft {

namespace {

constinit std::atomic<bool> mscclppTexts = false;

}  // namespace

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

void detail::useMscclppTexts(bool use) noexcept { mscclppTexts = use; }

bool detail::usesMscclppTexts() noexcept { return mscclppTexts; }

std::string detail::mscclppText(const std::string& message, const char* kind, const std::string& reason) {
  return text("{} ({} failure: {})", message, kind, reason);
}

const char* detail::messageOf(const std::exception& error) {
  const auto* own = dynamic_cast<const BaseError*>(&error);
  const char* plain = own != nullptr ? own->std::runtime_error::what() : "";
  return *plain != '\0' ? plain : error.what();
}

BaseError::BaseError(const std::string& message, int code)
    : std::runtime_error(message), message_(mscclppTexts ? message : ""), errorCode_(code) {}

BaseError::BaseError(int code) : BaseError("", code) {}

BaseError::BaseError(const BaseError& other) noexcept = default;

const char* BaseError::what() const noexcept {
  return message_.empty() ? std::runtime_error::what() : message_.c_str();
}

Error::Error(const std::string& message, ErrorCode code) : BaseError(message, static_cast<int>(code)) {
  if (mscclppTexts) message_ = detail::mscclppText(message, "mscclpp", errorToString(code));
}

SysError::SysError(const std::string& message, int code)
    : BaseError(message + ": " + detail::describeErrno(code), code) {
  if (mscclppTexts) message_ = detail::mscclppText(message, "System", std::generic_category().message(code));
}

IbError::IbError(const std::string& message, int code) : BaseError(message + ": " + detail::describeErrno(code), code) {
  if (mscclppTexts) message_ = detail::mscclppText(message, "Ib", std::generic_category().message(code));
}

}  // namespace weft
