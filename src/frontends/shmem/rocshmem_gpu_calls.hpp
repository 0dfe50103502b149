#pragma once

// The calls of rocSHMEM's host on a heap that is on a GPU. Each is a small kernel.

#include <functional>
#include <rocshmem/host_heap.hpp>
#include <weft/team.hpp>

namespace weft::detail::rocshmem {

/// Makes what the first few threads need, before the program's kernels run.
void prepareGpuCalls(const Team& team, const JobView& job);
/// Waits for the call, but for none of the program's streams. Any number of threads may be in it.
uint64_t callOnGpu(const Team& team, const JobView& job, const HostCall& call);
void callInGpuStream(const Team& team, const JobView& job, HostCall call, Stream stream);
/// Waits for all streams, whose calls and kernels may still use the heap.
void finishGpuWork(const Team& team);
/// The calling thread may have selected another GPU.
void withGpuOf(const Team& team, const std::function<void()>& work);

}  // namespace weft::detail::rocshmem
