#pragma once

// How the library calls HIP's runtime, which it shares with the program.

#include <hip/hip_runtime_api.h>

#include <exception>

namespace weft::detail::hip {

/// For a call that may fail. The program's next `hipGetLastError` does not hear of that.
bool succeeded(hipError_t result);
/// Throws unless `result` is a success. `action` completes "could not ...".
void check(hipError_t result, const char* action);

/// Makes `device` current for a while.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int previous_ = 0;
  bool switched_ = false;
};

/// The same, and lets this thread make calls that would otherwise break a graph capture in any thread.
class SideScope {
 public:
  explicit SideScope(int device);
  ~SideScope();
  SideScope(const SideScope&) = delete;
  SideScope& operator=(const SideScope&) = delete;

 private:
  DeviceScope device_;
  hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
};

/// Makes a destructor's call on `device`. Failures are dropped, since the runtime may be shutting down.
template <class Release>
void releaseOn(int device, Release release) noexcept {
  try {
    const SideScope scope(device);
    succeeded(release());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace weft::detail::hip
