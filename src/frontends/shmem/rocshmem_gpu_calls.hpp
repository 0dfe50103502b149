#pragma once

// The calls of rocSHMEM's host on a heap that is on a GPU. Each is a small kernel.

#include <rocshmem/host_heap.hpp>
#include <weft/team.hpp>

namespace weft::detail::rocshmem {

/// Makes what the first few threads need, before the program's kernels run.
void prepareGpuCalls(const Team& team, const JobView& job);
/// Waits for the call, but for none of the program's streams. Any number of threads may be in it.
uint64_t callOnGpu(const Team& team, const JobView& job, const HostCall& call);
void callInGpuStream(const Team& team, const JobView& job, HostCall call, Stream stream);

}  // namespace weft::detail::rocshmem
