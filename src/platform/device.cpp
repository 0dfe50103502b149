#include "platform/device.hpp"

#include <cstring>
#include <ostream>
#include <weft/device/atomic.hpp>

#include "base/errors.hpp"
#include "platform/gpu_queue.hpp"

namespace weft {

std::ostream& operator<<(std::ostream& out, DeviceType type) {
  if (type == DeviceType::CPU) return out << "CPU";
  return out << (type == DeviceType::GPU ? "GPU" : "Unknown");
}

std::ostream& operator<<(std::ostream& out, const Device& device) {
  if (detail::usesMscclppTexts()) return out << "Device(type=" << device.type << ", id=" << device.id << ")";
  out << device.type;
  return device.id < 0 ? out : out << ' ' << device.id;
}

CudaError::CudaError(const std::string& message, int code)
    : BaseError(detail::text("{} (CUDA runtime error {})", message, code), code) {
  if (detail::usesMscclppTexts()) message_ = detail::mscclppText(message, "Cuda", detail::explainRuntimeError(code));
}

CuError::CuError(const std::string& message, int code)
    : BaseError(detail::text("{} (CUDA driver error {})", message, code), code) {
  if (detail::usesMscclppTexts()) message_ = detail::mscclppText(message, "Cu", detail::explainDriverError(code));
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

void copyWith(Device device, void* to, const void* from, size_t bytes) {
  if (!isGpu(device)) return static_cast<void>(std::memcpy(to, from, bytes));
  const std::shared_ptr<GpuQueue> queue = GpuQueue::of(device.id);
  const Copy copy{static_cast<char*>(to), static_cast<const char*>(from), bytes};
  queue->await(queue->copy({&copy, 1}, GpuQueue::Means::Plain));
}

void fillWithZeros(Device device, void* to, size_t bytes) {
  if (!isGpu(device)) return static_cast<void>(std::memset(to, 0, bytes));
  SideQueue queue(requireGpu().createQueue(device.id));
  queue->zero(to, bytes);
  queue.drain();
}

void publishToDevice(Device device, uint64_t* word, uint64_t value) {
  if (!isGpu(device)) return storeRelease(word, value);
  const std::shared_ptr<GpuQueue> queue = GpuQueue::of(device.id);
  queue->await(queue->store(word, value));
}

}  // namespace detail

}  // namespace weft
