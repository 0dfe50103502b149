#pragma once

#include <mscclpp/device.hpp>

// The vendor's narrow floating-point types.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
