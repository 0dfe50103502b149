#pragma once

// Small zeroed blocks for counters and records, each with cache lines of its own.

#include <memory>
#include <weft/device_type.hpp>

namespace weft::detail {

inline constexpr size_t kCellBytes = 256;

/// A cell in the memory of a resolved device, which peers can map. No place is handed out twice, because a peer's
/// late signal could still arrive there; a slab is freed with its last cell.
std::shared_ptr<void> allocateDeviceCell(Device device);

/// Host memory that `device` can reach, aligned like a cell, or like a page if it is whole pages. For a GPU it is
/// pinned, and kept for the next block of its size, because unpinning waits for all kernels.
std::shared_ptr<void> allocateHostBlock(Device device, size_t bytes);

inline std::shared_ptr<void> allocateHostCell(Device device) { return allocateHostBlock(device, kCellBytes); }

/// A cell in the memory of a resolved device, for it alone.
inline std::shared_ptr<void> allocatePrivateCell(Device device) {
  return device.type == DeviceType::GPU ? allocateDeviceCell(device) : allocateHostCell(device);
}

/// The same for any size. It lies apart from the cells, so that no peer can reach it.
std::shared_ptr<void> allocatePrivateBlock(Device device, size_t bytes);

}  // namespace weft::detail
