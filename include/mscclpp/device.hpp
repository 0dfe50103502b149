#pragma once

#include <mscclpp/version.hpp>

#if defined(__CUDACC__)
#define MSCCLPP_DEVICE_CUDA
#elif defined(__HIPCC__)
#define MSCCLPP_DEVICE_HIP
#endif

// These tell which compiler reads the file, not which of its passes.
#if defined(MSCCLPP_DEVICE_CUDA) || defined(MSCCLPP_DEVICE_HIP)
#define MSCCLPP_DEVICE_COMPILE
#define MSCCLPP_INLINE __forceinline__
#define MSCCLPP_DEVICE_INLINE __device__ MSCCLPP_INLINE
#define MSCCLPP_HOST_DEVICE_INLINE __host__ MSCCLPP_DEVICE_INLINE
#else
#define MSCCLPP_HOST_COMPILE
#define MSCCLPP_INLINE inline
#define MSCCLPP_DEVICE_INLINE MSCCLPP_INLINE
#define MSCCLPP_HOST_DEVICE_INLINE MSCCLPP_INLINE
#endif
