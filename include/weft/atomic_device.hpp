#pragma once

#include <weft/device/atomic_access.hpp>
