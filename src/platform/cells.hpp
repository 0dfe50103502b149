#pragma once

// Small zeroed blocks for counters and records, each with cache lines of its own.

#include <memory>
#include <weft/device_type.hpp>

namespace weft::detail {

inline constexpr size_t kCellBytes = 256;

/// A cell in the memory of a resolved device, which peers can map. No place is handed out twice, because a peer's
/// late signal could still arrive there; a slab is freed with its last cell.
std::shared_ptr<void> allocateDeviceCell(Device device);

/// A cell in host memory that `device` can reach.
std::shared_ptr<void> allocateHostCell(Device device);

}  // namespace weft::detail
