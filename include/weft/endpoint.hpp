#pragma once

#include <cstdint>
#include <vector>
#include <weft/device_type.hpp>
#include <weft/handle.hpp>
#include <weft/transport.hpp>

namespace weft {

namespace detail {
struct EndpointState;
}

struct EndpointConfig {
  /// Settings of an InfiniBand queue pair. Other transports carry them along and ignore them.
  struct Ib {
    enum class Mode { Default, Host, HostNoAtomic, Device };

    static constexpr int DefaultPort = -1;
    static constexpr int DefaultGidIndex = -1;
    static constexpr int DefaultMaxCqSize = 1024;
    static constexpr int DefaultMaxCqPollNum = 1;
    static constexpr int DefaultMaxSendWr = 8192;
    static constexpr int DefaultMaxRecvWr = 16;
    static constexpr int DefaultMaxWrPerSend = 64;

    Ib(int deviceIndex = -1, int port = DefaultPort, int gidIndex = DefaultGidIndex, int maxCqSize = DefaultMaxCqSize,
       int maxCqPollNum = DefaultMaxCqPollNum, int maxSendWr = DefaultMaxSendWr, int maxRecvWr = DefaultMaxRecvWr,
       int maxWrPerSend = DefaultMaxWrPerSend, Mode mode = Mode::Default)
        : deviceIndex(deviceIndex),
          port(port),
          gidIndex(gidIndex),
          maxCqSize(maxCqSize),
          maxCqPollNum(maxCqPollNum),
          maxSendWr(maxSendWr),
          maxRecvWr(maxRecvWr),
          maxWrPerSend(maxWrPerSend),
          mode(mode) {}

    int deviceIndex;   ///< The NIC; -1 takes it from `Transport::IBn`.
    int port;          ///< -1 takes the first active port.
    int gidIndex;      ///< -1 leaves the choice to Weft.
    int maxCqSize;     ///< Depth of the send completion queue.
    int maxCqPollNum;  ///< Completions taken per poll.
    int maxSendWr;     ///< Outstanding send requests.
    int maxRecvWr;     ///< Posted receives, for `HostNoAtomic`.
    int maxWrPerSend;  ///< Requests chained in one post.
    Mode mode;
  };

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
