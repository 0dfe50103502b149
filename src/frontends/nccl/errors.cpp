#include "frontends/nccl/errors.hpp"

#include <cstdio>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "frontends/nccl/api.hpp"
#include "frontends/nccl/config.hpp"

namespace weft::nccl {

namespace {

// These have no destructors, because programs call the library from their own static ones.
using ErrorText = std::array<char, 2048>;
thread_local ErrorText errorOfThread;
thread_local ErrorText borrowedError;
ErrorText errorOfProcess;

std::mutex& errorMutex() { return detail::forkSafeMutex<ErrorText>(); }

Result resultOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::SystemError:
      return Result::SystemError;
    case ErrorCode::InvalidUsage:
      return Result::InvalidUsage;
    case ErrorCode::RemoteError:
    case ErrorCode::Aborted:
    case ErrorCode::Timeout:  // Clients built for 2.28 do not know `Result::Timeout`, and a late peer is its cause.
      return Result::RemoteError;
    case ErrorCode::InternalError:
    case ErrorCode::ExecutorError:
      break;
  }
  return Result::InternalError;
}

template <class... Kinds>
bool isOneOf(const std::exception& error) {
  return ((dynamic_cast<const Kinds*>(&error) != nullptr) || ...);
}

Result resultOf(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return refusal->result;
  if (const auto* own = dynamic_cast<const Error*>(&error)) return resultOf(own->getErrorCode());
  if (isOneOf<CudaError, CuError>(error)) return Result::CudaError;
  if (isOneOf<SysError, IbError, std::system_error, std::bad_alloc>(error)) return Result::SystemError;
  return Result::InternalError;
}

void remember(const char* function, const char* reason) {
  static_cast<void>(std::snprintf(errorOfThread.data(), errorOfThread.size(), "%s: %s", function, reason));
  std::unique_lock lock(errorMutex());
  // A watchdog asks for the same fault many times a second.
  const bool isNew = std::exchange(errorOfProcess, errorOfThread) != errorOfThread;
  lock.unlock();
  if (isNew && printsErrors()) detail::printError(errorOfThread.data());
}

}  // namespace

void checkHeader(const Header& header, size_t bytes, const char* initializer, unsigned magic) {
  if (header.magic != magic || header.size < bytes) refuseArgument("a structure was not set up with ", initializer);
}

Result report(const char* function, const std::exception_ptr& failure) noexcept {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    remember(function, error.what());
    return resultOf(error);
  } catch (...) {
    remember(function, "an exception of unknown type");
    return Result::InternalError;
  }
}

const char* ncclGetErrorString(Result result) {
  switch (result) {
    case Result::Success:
      return "no error";
    case Result::CudaError:
      return "unhandled cuda error (ncclGetLastError says why)";
    case Result::SystemError:
      return "unhandled system error (ncclGetLastError says why)";
    case Result::InternalError:
      return "internal error in Weft (ncclGetLastError says why)";
    case Result::InvalidArgument:
      return "invalid argument (ncclGetLastError says why)";
    case Result::InvalidUsage:
      return "invalid usage, or not supported by Weft (ncclGetLastError says why)";
    case Result::RemoteError:
      return "remote error: a rank has died, aborted or is late (ncclGetLastError says which)";
    case Result::InProgress:
      return "operation in progress";
    case Result::Timeout:
      return "timeout";
  }
  return "unknown result code";
}

const char* ncclGetLastError(Comm /*comm*/) {
  if (errorOfThread.front() != '\0') return errorOfThread.data();
  const std::scoped_lock lock(errorMutex());
  borrowedError = errorOfProcess;
  return borrowedError.data();
}

}  // namespace weft::nccl
