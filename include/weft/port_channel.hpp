#pragma once

#include <memory>
#include <utility>
#include <weft/port_channel_device.hpp>
#include <weft/proxy.hpp>
#include <weft/semaphore.hpp>

namespace weft {

namespace detail {
struct ProxyServiceState;
}

/// A channel whose requests name their memories by id. A `ProxyService` makes it, or the program for its own proxy.
class WEFT_API BasePortChannel {
 public:
  using DeviceHandle = BasePortChannelDeviceHandle;

  BasePortChannel() = default;
  /// Each request is one trigger for the handler of `proxy`, which carries it out. Ids are the program's own.
  BasePortChannel(SemaphoreId semaphoreId, std::shared_ptr<Host2DeviceSemaphore> semaphore,
                  std::shared_ptr<Proxy> proxy);
  BasePortChannel(SemaphoreId semaphoreId, const Semaphore& semaphore, std::shared_ptr<Proxy> proxy);
  /// For `ProxyService`.
  BasePortChannel(const DeviceHandle& handle, std::shared_ptr<Host2DeviceSemaphore> semaphore,
                  std::shared_ptr<detail::ProxyServiceState> service);

  /// Valid while its service, or a copy of this channel, lives. Requests need the service or the proxy.
  DeviceHandle deviceHandle() const;

 protected:
  SemaphoreId semaphoreId_ = 0;
  std::shared_ptr<Host2DeviceSemaphore> semaphore_;
  std::shared_ptr<Proxy> proxy_;  ///< Null if a `ProxyService` has made the channel.

 private:
  DeviceHandle handleOfService_{};
  detail::ProcessBound<detail::ProxyServiceState> service_;
};

/// A channel between two memories.
class WEFT_API PortChannel : public BasePortChannel {
 public:
  using DeviceHandle = PortChannelDeviceHandle;

  PortChannel() = default;
  PortChannel(SemaphoreId semaphoreId, std::shared_ptr<Host2DeviceSemaphore> semaphore, std::shared_ptr<Proxy> proxy,
              MemoryId dst, MemoryId src);
  PortChannel(SemaphoreId semaphoreId, const Semaphore& semaphore, std::shared_ptr<Proxy> proxy, MemoryId dst,
              MemoryId src);
  /// For `ProxyService`.
  PortChannel(BasePortChannel base, const DeviceHandle& handle) : BasePortChannel(std::move(base)), handle_(handle) {}

  DeviceHandle deviceHandle() const;

 private:
  DeviceHandle handle_{};  ///< Only for what it adds to that of the base.
};

class WEFT_API BaseProxyService {
 public:
  virtual ~BaseProxyService() = default;
  virtual void startProxy(bool blocking = false) = 0;
  virtual void stopProxy() = 0;
};

/// A thread that carries out the requests of port channels. Their handles work on the local device of their
/// connection. Ids count from 0, and things may be added at any time, from any thread.
class WEFT_API ProxyService : public BaseProxyService {
 public:
  /// Each connection gets a queue of `fifoSize` requests, from 1 to 2^20, so that a slow one holds up no other.
  ProxyService(int fifoSize = DEFAULT_FIFO_SIZE);
  /// Stops the proxy.
  ~ProxyService() override;
  ProxyService(const ProxyService&) = delete;
  ProxyService& operator=(const ProxyService&) = delete;

  SemaphoreId buildAndAddSemaphore(Communicator& communicator, const Connection& connection);
  SemaphoreId addSemaphore(const Semaphore& semaphore);
  SemaphoreId addSemaphore(std::shared_ptr<Host2DeviceSemaphore> semaphore);
  MemoryId addMemory(RegisteredMemory memory);
  /// The id that the next memory will get. Throws unless there is room for `count` more.
  MemoryId nextMemoryId(uint32_t count = 1) const;
  std::shared_ptr<Host2DeviceSemaphore> semaphore(SemaphoreId id) const;

  BasePortChannel basePortChannel(SemaphoreId id);
  /// `dst` is the peer's memory, and `src` is local.
  PortChannel portChannel(SemaphoreId id, MemoryId dst, MemoryId src);

  /// Does nothing while it runs. With `blocking`, returns once the thread does.
  void startProxy(bool blocking = false) override;
  /// Completes the requests that have been made, and waits for the thread. It can be started again. Requests that
  /// cannot complete within `WEFT_TIMEOUT` become a fault.
  void stopProxy() override;
  /// From any thread: drops the requests in flight, and makes that a fault of each connection, which ends all waits on
  /// them, here and on the peers.
  void abort();
  /// Throws the first fault of one of its connections, if there is one.
  void check() const;

 private:
  detail::ProcessBound<detail::ProxyServiceState> state_;
  detail::ProcessBound<detail::ProxyThread> thread_;
};

}  // namespace weft
