#pragma once

// The part of HIP that the rocSHMEM tests use, for nvcc and for the CPU. There a block is one thread.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, clang-diagnostic-reserved-*): HIP's names
#if defined(__HIP__)
#elif defined(__CUDACC__)

#define hipFree cudaFree
#define hipGetDeviceCount cudaGetDeviceCount
#define hipGetLastError cudaGetLastError
#define hipMalloc cudaMalloc
#define hipMemcpyDefault cudaMemcpyDefault
#define hipSetDevice cudaSetDevice
#define hipStream_t cudaStream_t
#define hipStreamCreate cudaStreamCreate
#define hipStreamDestroy cudaStreamDestroy
#define hipStreamSynchronize cudaStreamSynchronize
#define hipSuccess cudaSuccess
#define hipLaunchKernelGGL(kernel, blocks, threads, bytes, stream, ...) \
  kernel<<<blocks, threads, bytes, stream>>>(__VA_ARGS__)

/// CUDA's may return before the data has reached the GPU.
inline cudaError_t hipMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t result = cudaMemcpy(to, from, bytes, kind);
  return result == cudaSuccess ? cudaStreamSynchronize(nullptr) : result;
}

#else

// The vendor's types may have brought these in.
#undef __device__
#undef __global__
#undef __shared__
#define __device__
#define __global__
#define __shared__

struct Index {
  unsigned x;
};

inline constexpr Index threadIdx{0};
inline constexpr Index blockDim{1};
inline thread_local Index blockIdx{0};
inline constexpr int warpSize = 1;
inline void __syncthreads() {}

using hipStream_t = weft::detail::StreamObject*;
enum { hipSuccess, hipMemcpyDefault };

inline std::vector<std::thread> runningBlocks;

template <class Kernel, class... Arguments>
void hipLaunchKernelGGL(Kernel kernel, unsigned blocks, unsigned /*threads*/, size_t /*bytes*/, hipStream_t /*stream*/,
                        Arguments... arguments) {
  for (unsigned block = 0; block < blocks; ++block) {
    runningBlocks.emplace_back([=] {
      blockIdx.x = block;
      kernel(arguments...);
    });
  }
}

inline int hipStreamSynchronize(hipStream_t /*stream*/) {
  for (; !runningBlocks.empty(); runningBlocks.pop_back()) runningBlocks.back().join();
  return hipSuccess;
}

inline int hipMemcpy(void* to, const void* from, size_t bytes, int /*kind*/) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

template <class T>
int hipMalloc(T** memory, size_t bytes) {
  *memory = static_cast<T*>(std::malloc(bytes));
  return hipSuccess;
}

inline int hipFree(void* memory) {
  std::free(memory);
  return hipSuccess;
}

inline int hipGetDeviceCount(int* count) {
  *count = 1;
  return hipSuccess;
}

inline int hipGetLastError() { return hipSuccess; }
inline int hipSetDevice(int /*device*/) { return hipSuccess; }
inline int hipStreamCreate(hipStream_t* /*stream*/) { return hipSuccess; }
inline int hipStreamDestroy(hipStream_t /*stream*/) { return hipSuccess; }

#endif
// NOLINTEND(readability-identifier-naming, clang-diagnostic-reserved-*)

inline void checkLine(bool holds, int line, const char* condition) {
  if (holds) return;
  std::fprintf(stderr, "line %d: %s is false\n", line, condition);
  std::_Exit(2);
}

#define CHECK(...) checkLine(__VA_ARGS__, __LINE__, #__VA_ARGS__)
#define CHECK_HIP(...) CHECK((__VA_ARGS__) == hipSuccess)
