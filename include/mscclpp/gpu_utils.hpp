#pragma once

#include <mscclpp/errors.hpp>
#include <mscclpp/gpu.hpp>
#include <mscclpp/utils.hpp>
#include <weft/gpu_utils.hpp>

#define MSCCLPP_CUDATHROW WEFT_CUDA_THROW
#define MSCCLPP_CUTHROW WEFT_CU_THROW

namespace mscclpp {

using weft::AvoidCudaGraphCaptureGuard;
using weft::CudaDeviceGuard;
using weft::CudaStreamWithFlags;
using weft::GpuBuffer;
using weft::gpuMemcpy;
using weft::gpuMemcpyAsync;
using weft::gpuMemset;
using weft::GpuStream;
using weft::GpuStreamPool;
using weft::gpuStreamPool;
using weft::isCuMemMapAllocated;
using weft::isNvlsSupported;

namespace detail {
using weft::detail::gpuCallocHostShared;
using weft::detail::gpuCallocHostUnique;
using weft::detail::gpuCallocShared;
using weft::detail::gpuCallocUnique;
}  // namespace detail

}  // namespace mscclpp
