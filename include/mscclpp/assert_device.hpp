#pragma once

#include <cassert>
#include <mscclpp/device.hpp>

// A failed assertion destroys the CUDA context, so only a program built with -DDEBUG_BUILD checks them.
#if defined(DEBUG_BUILD)
#define MSCCLPP_ASSERT_DEVICE(condition, text) assert((condition) && (text))
#else
#define MSCCLPP_ASSERT_DEVICE(condition, text) static_cast<void>(false && (condition) && (text))
#endif
