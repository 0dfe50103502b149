#include "ports.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "nic.hpp"

namespace nic_model {

void openEvents(Context& context) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) bug("cannot make a pipe: %s", std::strerror(errno));
  context.context.async_fd = ends[0];
  context.eventsEnd = ends[1];
  const Lock lock;
  nic().contexts.push_back(&context);
}

void closeEvents(Context& context) {
  const Lock lock;
  std::erase(nic().contexts, &context);
  close(context.context.async_fd);
  close(context.eventsEnd);
}

bool isPortUp(unsigned nicIndex, unsigned port) {
  return port > settings().portsDown && !nic().linksDownSince.contains({nicIndex, port});
}

bool awaitsLink(unsigned nicIndex, unsigned port, int64_t sendTime, int64_t retryTime) {
  const auto down = nic().linksDownSince.find({nicIndex, port});
  return down != nic().linksDownSince.end() && !nic().reached(std::max(down->second, sendTime) + retryTime);
}

// NOLINTBEGIN(readability-identifier-naming): C names
NIC_MODEL_EXPORT void nic_model_set_link(unsigned nicIndex, unsigned port, int up) {
  Lock lock;
  if (up) {
    nic().linksDownSince.erase({nicIndex, port});
  } else {
    nic().linksDownSince[{nicIndex, port}] = clockNow();
  }
  ibv_async_event event{};
  event.element.port_num = static_cast<int>(port);
  event.event_type = up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR;
  for (const Context* context : nic().contexts) {
    if (context->nicIndex == nicIndex && write(context->eventsEnd, &event, sizeof event) < 0) bug("an event was lost");
  }
  lock.wakeEngine();
}

NIC_MODEL_EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return read(context->async_fd, event, sizeof *event) == sizeof *event ? 0 : -1;
}

// Only events about a queue hold anything up until they are acknowledged, and the model has none.
NIC_MODEL_EXPORT void ibv_ack_async_event(ibv_async_event* /*event*/) {}
// NOLINTEND(readability-identifier-naming)

}  // namespace nic_model
