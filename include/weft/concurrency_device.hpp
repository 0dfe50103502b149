#pragma once

#include <weft/device/concurrency.hpp>
