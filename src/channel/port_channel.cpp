#include <weft/port_channel.hpp>

#include "channel/fifo_state.hpp"

namespace weft {

using detail::inside;

BasePortChannel::BasePortChannel(SemaphoreId semaphoreId, std::shared_ptr<Host2DeviceSemaphore> semaphore,
                                 std::shared_ptr<Proxy> proxy)
    : semaphoreId_(semaphoreId), semaphore_(std::move(semaphore)), proxy_(std::move(proxy)) {
  if (!semaphore_ || !proxy_) detail::throwInvalid("the port channel's {} is null", proxy_ ? "semaphore" : "proxy");
  detail::ConnectionState& connection = inside(semaphore_->connection());
  detail::FifoState& fifo = inside(*proxy_->fifo());
  const Device device = semaphore_->connection().localDevice();
  if (detail::isGpu(device) && device.id != fifo.device.id) {
    detail::throwInvalid("the port channel's connection is on GPU {}, but GPU {} was current when its proxy was made",
                         device.id, fifo.device.id);
  }
  connection.check();
  // Not on the proxy's thread, since the driver may wait for running kernels, which may wait for the proxy.
  const detail::Memory& counts = inside(semaphore_->semaphore().remoteMemory());
  if (!detail::crossesHosts(connection.transport)) counts.isAddressableBy(device);
  connection.prepare({.verb = detail::Verb::Store, .remote = &counts, .isSignal = true});
  fifo.addChannel(connection.peer.domain());
}

BasePortChannel::BasePortChannel(SemaphoreId semaphoreId, const Semaphore& semaphore, std::shared_ptr<Proxy> proxy)
    : BasePortChannel(semaphoreId, std::make_shared<Host2DeviceSemaphore>(semaphore), std::move(proxy)) {}

BasePortChannel::BasePortChannel(const DeviceHandle& handle, std::shared_ptr<Host2DeviceSemaphore> semaphore,
                                 std::shared_ptr<detail::ProxyServiceState> service)
    : semaphoreId_(handle.semaphoreId_),
      semaphore_(std::move(semaphore)),
      handleOfService_(handle),
      service_(std::move(service)) {}

BasePortChannel::DeviceHandle BasePortChannel::deviceHandle() const {
  if (proxy_ && semaphore_) return {semaphoreId_, semaphore_->deviceHandle(), proxy_->fifo()->deviceHandle()};
  if (!service_) detail::throwInvalid("this channel is empty");
  service_.requireOwn();
  return handleOfService_;
}

PortChannel::PortChannel(SemaphoreId semaphoreId, std::shared_ptr<Host2DeviceSemaphore> semaphore,
                         std::shared_ptr<Proxy> proxy, MemoryId dst, MemoryId src)
    : BasePortChannel(semaphoreId, std::move(semaphore), std::move(proxy)), handle_({}, dst, src) {}

PortChannel::PortChannel(SemaphoreId semaphoreId, const Semaphore& semaphore, std::shared_ptr<Proxy> proxy,
                         MemoryId dst, MemoryId src)
    : BasePortChannel(semaphoreId, semaphore, std::move(proxy)), handle_({}, dst, src) {}

PortChannel::DeviceHandle PortChannel::deviceHandle() const {
  DeviceHandle handle = handle_;
  static_cast<BasePortChannelDeviceHandle&>(handle) = BasePortChannel::deviceHandle();
  return handle;
}

}  // namespace weft
