#pragma once

#include <cstdint>
#include <vector>
#include <weft/device_type.hpp>
#include <weft/handle.hpp>
#include <weft/ib_config.hpp>
#include <weft/transport.hpp>

namespace weft {

namespace detail {
struct EndpointState;
}

struct EndpointConfig {
  using Ib = detail::IbConfig;

  EndpointConfig(Transport transport = Transport::Unknown, Device device = DeviceType::GPU, int maxWriteQueueSize = -1,
                 Ib ib = {})
      : transport(transport), device(device), maxWriteQueueSize(maxWriteQueueSize), ib(ib) {}

  Transport transport;
  Device device;
  int maxWriteQueueSize;  ///< Writes in flight before the sender waits; -1 leaves it to the transport.
  Ib ib;
};

/// One end of a connection. Its serialized form holds a key, so show it to peers only.
class WEFT_API Endpoint : public detail::Handle<const detail::EndpointState> {
 public:
  using Handle::Handle;

  /// As given, with the device resolved.
  const EndpointConfig& config() const;
  Transport transport() const;
  const Device& device() const;
  uint64_t hostHash() const;
  uint64_t pidHash() const;
  int maxWriteQueueSize() const;

  std::vector<char> serialize() const;
  static Endpoint deserialize(const std::vector<char>& data);
};

}  // namespace weft
