// Counts what is taken with `new`, apart from the NIC model.

#pragma once

#include <cstdint>

struct HeapUse {
  uint64_t allocations;  ///< By the calling thread: the service thread's timers allocate even when idle.
  uint64_t liveBytes;    ///< Of all threads.
};

HeapUse heapUse();
