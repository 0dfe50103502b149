#pragma once

// Turns CUDA's results into exceptions.

#include <string>
#include <weft/cuda/runtime.hpp>
#include <weft/errors.hpp>

namespace weft::detail {

#if !WEFT_FOR_AMD
/// A function of the driver, or null without one. It comes through the runtime, so that programs need no -lcuda.
template <class Function>
Function* findDriverFunction(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kOldestDriver = 12000;
  const cudaError_t result = cudaGetDriverEntryPointByVersion(name, &function, kOldestDriver, cudaEnableDefault);
#else
  const cudaError_t result = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
  return result == cudaSuccess ? reinterpret_cast<Function*>(function) : nullptr;
}
#endif

inline std::string describeFailedCall(const char* call, const char* file, int line, const char* reason) {
  const std::string text = std::string(call) + " failed at " + file + ":" + std::to_string(line);
  return reason != nullptr ? text + ": " + reason : text;
}

inline void checkRuntimeCall(cudaError_t result, const char* call, const char* file, int line) {
  if (result != cudaSuccess) throw CudaError(describeFailedCall(call, file, line, cudaGetErrorString(result)), result);
}

inline void checkDriverCall(CUresult result, const char* call, const char* file, int line) {
  if (result == CUDA_SUCCESS) return;
#if WEFT_FOR_AMD
  const char* reason = hipGetErrorString(result);
#else
  const char* reason = nullptr;
  if (auto* explain = findDriverFunction<decltype(cuGetErrorString)>("cuGetErrorString")) explain(result, &reason);
#endif
  throw CuError(describeFailedCall(call, file, line, reason), result);
}

}  // namespace weft::detail

/// Throws a `CudaError` that quotes the runtime call, if it fails.
#define WEFT_CUDA_THROW(...) ::weft::detail::checkRuntimeCall((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
/// The same with a `CuError`, for a call of the driver.
#define WEFT_CU_THROW(...) ::weft::detail::checkDriverCall((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
