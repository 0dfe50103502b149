#pragma once

#include <stdexcept>
#include <string>
#include <weft/export.hpp>

namespace weft {

enum class ErrorCode { SystemError, InternalError, RemoteError, InvalidUsage, Timeout, Aborted, ExecutorError };

/// The enumerator's name.
WEFT_API std::string errorToString(ErrorCode code);

/// The base of every exception that Weft throws.
class WEFT_API BaseError : public std::runtime_error {
 public:
  BaseError(const std::string& message, int code);
  /// For a subclass that sets `message_` itself.
  explicit BaseError(int code);
  BaseError(const BaseError& other) noexcept;
  BaseError& operator=(const BaseError&) = default;

  int getErrorCode() const { return errorCode_; }
  const char* what() const noexcept override;

 protected:
  std::string message_;  ///< Unless it is empty, `what` returns it instead of the text of `std::runtime_error`.
  int errorCode_;
};

/// A failure that Weft itself found.
class WEFT_API Error : public BaseError {
 public:
  Error(const std::string& message, ErrorCode code);
  ErrorCode getErrorCode() const { return static_cast<ErrorCode>(BaseError::getErrorCode()); }
};

/// A failed system call. The code is its `errno`.
class WEFT_API SysError : public BaseError {
 public:
  SysError(const std::string& message, int code);
};

/// A failed call of the CUDA runtime. The code is a `cudaError_t`.
class WEFT_API CudaError : public BaseError {
 public:
  CudaError(const std::string& message, int code);
};

/// A failed call of the CUDA driver. The code is a `CUresult`.
class WEFT_API CuError : public BaseError {
 public:
  CuError(const std::string& message, int code);
};

/// A failed verbs call. The code is its `errno`.
class WEFT_API IbError : public BaseError {
 public:
  IbError(const std::string& message, int code);
};

}  // namespace weft
