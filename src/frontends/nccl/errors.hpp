#pragma once

// Inside the library a failure is an exception. At its edge it becomes a `Result`, and the text of `ncclGetLastError`.

#include <exception>
#include <sstream>
#include <stdexcept>
#include <type_traits>
#include <weft/team.hpp>

#include "frontends/nccl/abi.hpp"

namespace weft::nccl {

/// A failure that has one of NCCL's codes from the start.
struct Refusal : std::runtime_error {
  Refusal(Result result, const std::string& message) : std::runtime_error(message), result(result) {}
  Result result;
};

template <class... Parts>
[[noreturn]] __attribute__((cold)) void refuse(Result result, Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Refusal(result, message.str());
}

template <class... Parts>
[[noreturn]] void refuseArgument(Parts... parts) {
  refuse(Result::InvalidArgument, parts...);
}

template <class T>
T* notNull(T* pointer, const char* role) {
  if (pointer == nullptr) refuseArgument(role, " is a null pointer");
  return pointer;
}

/// Weft has one code for a bad argument and for ranks that disagree. Only the second is a fault of the team.
template <class Action>
auto blamingArguments(const Team& team, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.getErrorCode() != ErrorCode::InvalidUsage) throw;
    team.check();
    refuseArgument(error.what());
  }
}

/// Throws unless the structure was set up by NCCL's macro `initializer`, and has at least `bytes`.
void checkHeader(const Header& header, size_t bytes, const char* initializer, unsigned magic = kMagic);

/// Makes `failure` the last error, and returns its code.
Result report(const char* function, const std::exception_ptr& failure) noexcept;

/// Runs the body of an exported function, which returns a `Result` or nothing.
template <class Body>
Result guarded(const char* function, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Result::Success;
    } else {
      return body();
    }
  } catch (...) {
    return report(function, std::current_exception());
  }
}

}  // namespace weft::nccl
