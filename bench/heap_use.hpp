// Counts what all threads take with `new`, apart from the NIC model.

#pragma once

#include <cstdint>

struct HeapUse {
  uint64_t allocations;  ///< So far.
  uint64_t liveBytes;
};

HeapUse heapUse();
