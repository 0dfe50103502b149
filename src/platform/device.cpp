#include "platform/device.hpp"

#include <ostream>

#include "base/errors.hpp"

namespace weft {

std::ostream& operator<<(std::ostream& out, DeviceType type) {
  if (type == DeviceType::CPU) return out << "CPU";
  return out << (type == DeviceType::GPU ? "GPU" : "Unknown");
}

std::ostream& operator<<(std::ostream& out, const Device& device) {
  out << device.type;
  return device.id < 0 ? out : out << ' ' << device.id;
}

namespace detail {

Device resolve(Device device) {
  if (device.type == DeviceType::CPU) return device;
  if (!isGpu(device)) throwInvalid("the device's type must be CPU or GPU");
  if (device.id == -1) {
    Gpu* gpu = findGpu();
    return gpu != nullptr ? Device(DeviceType::GPU, gpu->currentDevice()) : Device(DeviceType::CPU);
  }
  if (const int count = requireGpu().deviceCount(); device.id < 0 || device.id >= count) {
    throwInvalid("there is no GPU {}: this process sees {}", device.id, count);
  }
  return device;
}

PointerInfo describePointer(const void* pointer) {
  Gpu* gpu = findStartedGpu();
  return gpu != nullptr ? gpu->describe(pointer) : PointerInfo{};
}

}  // namespace detail

}  // namespace weft
