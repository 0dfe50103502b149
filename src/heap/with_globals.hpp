#pragma once

// What libweft_shmem needs besides the public calls.

#include <span>
#include <weft/symmetric_heap.hpp>

namespace weft::detail {

/// The program's own global and static variables. Call it before making any other object of Weft's: while the process
/// has only one thread, it moves them into memory that peers can map.
WEFT_API std::span<char> exposeGlobals();
/// A CPU team's heap on which those are symmetric too.
WEFT_API SymmetricHeap makeHeapWithGlobals(const Team& team, size_t bytes, const HeapOptions& options,
                                           std::span<char> globals);

}  // namespace weft::detail
