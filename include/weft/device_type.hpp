#pragma once

#include <iosfwd>
#include <weft/export.hpp>

namespace weft {

enum class DeviceType { Unknown, CPU, GPU };

/// A processor and its memory. The id -1 is the calling thread's current device; the GPU with that id stands for the
/// CPU on a host that has no GPU.
struct Device {
  constexpr Device() = default;
  constexpr Device(DeviceType type, int id = -1) : type(type), id(id) {}

  DeviceType type = DeviceType::Unknown;
  int id = -1;
};

WEFT_API std::ostream& operator<<(std::ostream& out, DeviceType type);
WEFT_API std::ostream& operator<<(std::ostream& out, const Device& device);

}  // namespace weft
