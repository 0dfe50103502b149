#pragma once

#include <weft/device/poll.hpp>
