#pragma once

#include <weft/export.hpp>

namespace weft {

/// The NUMA node that a GPU is attached to, or -1 if the host does not say, as in many virtual machines.
WEFT_API int getDeviceNumaNode(int deviceId);

/// Moves the calling thread to the node's cores, and takes its new memory from that node where the host permits it.
/// Threads that it starts later inherit both. -1 changes nothing.
WEFT_API void numaBind(int node);

}  // namespace weft
