// Stand-ins for kernels, which take the handles that Python gives.

#include <weft/memory_channel_device.hpp>
#include <weft/port_channel_device.hpp>

extern "C" {

bool swapByMemory(const weft::MemoryChannelDeviceHandle* given, size_t handleBytes, size_t bytes) {
  if (handleBytes != sizeof *given) return false;
  weft::MemoryChannelDeviceHandle channel = *given;
  channel.put(0, bytes, 0, 1);
  channel.signal();
  return channel.wait();
}

bool swapByPort(const weft::PortChannelDeviceHandle* given, size_t handleBytes, size_t bytes) {
  if (handleBytes != sizeof *given) return false;
  weft::PortChannelDeviceHandle channel = *given;
  channel.putWithSignalAndFlush(0, bytes);
  return channel.wait();
}
}
