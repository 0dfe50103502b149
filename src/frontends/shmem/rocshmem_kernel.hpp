#pragma once

// What the calls of rocSHMEM's host need of a GPU's runtime. They throw its errors, and none breaks a graph capture.

#include <functional>
#include <rocshmem/host_heap.hpp>

namespace weft::detail::rocshmem {

/// Several blocks share a put or a get. Unless `result` is null, it receives that of the call.
void launchCall(int gpu, StreamObject* stream, uint32_t blocks, const JobView& job, const HostCall& call,
                uint64_t* result);
bool isIdle(int gpu, StreamObject* stream);
/// Where a kernel finds that memory; null if it is pageable.
void* addressOnGpu(int gpu, const void* memory);
/// It is never freed, since that waits for all kernels.
char* allocatePinned(int gpu, size_t bytes);
void withGpu(int gpu, const std::function<void()>& work);
/// The one that is selected.
void synchronizeGpu();

}  // namespace weft::detail::rocshmem
