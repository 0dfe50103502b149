#pragma once

// Conveniences over the program's own CUDA runtime. Unlike Weft's other headers, these need the toolkit.

#include <weft/cuda/check.hpp>
#include <weft/cuda/guards.hpp>
#include <weft/cuda/memory.hpp>
#include <weft/cuda/streams.hpp>
