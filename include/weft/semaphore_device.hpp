#pragma once

#include <weft/device/semaphore.hpp>
