#pragma once

#include <mscclpp/version.hpp>
#include <weft/cuda/runtime.hpp>
