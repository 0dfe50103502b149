#pragma once

#include <cerrno>
#include <weft/errors.hpp>

#include "base/text.hpp"

namespace weft::detail {

// The two interfaces share their types, so the process chooses the form of `what()` and of printed values.

/// <mscclpp/errors.hpp> calls it when the program starts.
WEFT_API void useMscclppTexts(bool use) noexcept;
bool usesMscclppTexts() noexcept;
std::string mscclppText(const std::string& message, const char* kind, const std::string& reason);
/// `what()` in Weft's own form, for a text that becomes part of another error.
const char* messageOf(const std::exception& error);

/// An error as a value, which can be stored and sent to other ranks.
struct Fault {
  ErrorCode code;
  std::string message;
  int culprit = -1;  ///< The rank of the team that was lost or late, if it is about one.
  /// Whether the message has the team's name and the culprit's process; see `RankNames::attribute`.
  bool isAttributed = false;
  uint64_t rootCause = 0;  ///< The `ProcessIdentity::key` of the process at fault, which may be in another team.

  static Fault of(const Error& error) { return {error.getErrorCode(), messageOf(error), -1, true}; }
  [[noreturn]] void raise() const { throw Error(message, code); }
};

template <class... Arguments>
[[noreturn]] void throwError(ErrorCode code, fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw Error(formatArguments(pattern, fmt::make_format_args(arguments...)), code);
}

template <class... Arguments>
[[noreturn]] void throwInvalid(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw Error(formatArguments(pattern, fmt::make_format_args(arguments...)), ErrorCode::InvalidUsage);
}

/// Passes on a system call's result, or throws if it is negative. `action` completes "could not ...".
template <class Result>
Result checkSystem(Result result, const char* action) {
  if (result < 0) {
    const int code = errno;
    throw SysError(std::string("could not ") + action, code);
  }
  return result;
}

/// The soft limit on an `RLIMIT_` resource.
uint64_t softLimit(int resource);
/// `strerror`, with the limit that was reached, if any.
std::string describeErrno(int code);

inline void checkRank(int rank, int count) {
  if (rank < 0 || rank >= count) throwInvalid("rank {} is out of range: there are {} ranks", rank, count);
}

}  // namespace weft::detail
