#pragma once

#include <mscclpp/device.hpp>
#include <weft/vendor.hpp>

// The vendor's narrow floating-point types.
#if WEFT_FOR_AMD
#include <hip/hip_runtime.h>
// These need the runtime before them.
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif
