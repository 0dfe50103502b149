#include "transport/ib/verbs/nic_events.hpp"

#include <fcntl.h>

#include "base/log.hpp"

namespace weft::detail::ib {

NicEvents::NicEvents(ibv_context& context, std::string nicName) : context_(context), nicName_(std::move(nicName)) {
  checkSystem(fcntl(context.async_fd, F_SETFL, O_NONBLOCK), "set up a NIC's events");
}

void NicEvents::read() {
  const std::scoped_lock lock(mutex_);
  for (ibv_async_event event{}; verbs().ibv_get_async_event(&context_, &event) == 0;) {
    verbs().ibv_ack_async_event(&event);  // At once, since destroying a queue waits for that.
    note(event);
  }
}

void NicEvents::note(const ibv_async_event& event) {
  const int port = event.element.port_num;
  const auto say = [&](LogLevel level, const char* what) { log(level, text("{} port {} {}", nicName_, port, what)); };
  switch (event.event_type) {
    case IBV_EVENT_PORT_ERR:
      links_[port] = {true, Clock::now()};
      say(LogLevel::Warning,
          "has gone down. Requests wait for it as long as WEFT_IB_TIMEOUT and WEFT_IB_RETRIES allow");
      break;
    case IBV_EVENT_PORT_ACTIVE:
      links_[port] = {false, Clock::now()};
      say(LogLevel::Warning, "is up again");
      break;
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
      say(LogLevel::Info, "has new addresses or partition keys. Connections that use former ones will fail");
      break;
    case IBV_EVENT_DEVICE_FATAL:
      hasFailed_ = true;
      log(LogLevel::Warning, text("{} has had a fatal error. The kernel's log (dmesg) may say more", nicName_));
      break;
    default:  // A queue's failure also shows in its completions.
      log(LogLevel::Debug,
          text("{} has raised the asynchronous event {}", nicName_, static_cast<int>(event.event_type)));
  }
}

std::string NicEvents::troubleOf(int port) {
  read();
  const std::scoped_lock lock(mutex_);
  if (hasFailed_) return "the NIC has had a fatal error";
  const auto found = links_.find(port);
  if (found == links_.end()) return "";
  if (found->second.isDown) return "the port is down, so check its cable and its switch";
  const auto since = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - found->second.changedAt);
  return text("the port was down until {} s ago", since.count());
}

}  // namespace weft::detail::ib
