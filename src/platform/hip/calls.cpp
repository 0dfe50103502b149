#include "platform/hip/calls.hpp"

#include "base/errors.hpp"

namespace weft::detail::hip {

bool succeeded(hipError_t result) {
  if (result != hipSuccess) static_cast<void>(hipGetLastError());
  return result == hipSuccess;
}

void check(hipError_t result, const char* action) {
  if (!succeeded(result)) throw CudaError(text("could not {}: {}", action, hipGetErrorString(result)), result);
}

DeviceScope::DeviceScope(int device) {
  check(hipGetDevice(&previous_), "find the current GPU");
  switched_ = previous_ != device;
  if (switched_) check(hipSetDevice(device), "switch to a GPU");
}

DeviceScope::~DeviceScope() {
  if (switched_) succeeded(hipSetDevice(previous_));
}

SideScope::SideScope(int device) : device_(device) {
  check(hipThreadExchangeStreamCaptureMode(&mode_), "step outside graph captures");
}

SideScope::~SideScope() { succeeded(hipThreadExchangeStreamCaptureMode(&mode_)); }

}  // namespace weft::detail::hip
