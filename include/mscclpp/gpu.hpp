#pragma once

#include <mscclpp/version.hpp>

// The vendor's driver and runtime.
#include <cuda.h>
#include <cuda_runtime.h>
