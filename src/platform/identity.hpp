#pragma once

#include <cstdint>

namespace weft::detail {

/// Equal for processes that can reach each other's Unix sockets: the same kernel and network namespace.
uint64_t hostHash();
/// Equal for the containers of one machine too, unless `WEFT_HOSTID` tells them apart.
uint64_t machineHash();
/// The same for processes that one kernel schedules, whatever `WEFT_HOSTID` says.
uint64_t kernelHash();
/// Unique to this process, on any host and in any container.
uint64_t processHash();

}  // namespace weft::detail
