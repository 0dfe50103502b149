#include "diagnostics/status/port.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"

namespace weft::detail {

TeamHeading headingOf(const Membership& membership, bool onGpu) {
  TeamHeading heading{{}, static_cast<int32_t>(membership.addresses().size()), onGpu ? 1 : 0};
  // The teams of one split share a secret.
  const Key name = authenticate(membership.keyFor("name"), asText(membership.addresses().front().handlerId));
  std::copy_n(name.begin(), heading.name.size(), heading.name.begin());
  return heading;
}

void StatusPort::add(EventLoop& loop, const Membership& membership, bool onGpu) {
  loop_ = &loop;
  teams_[&membership] = headingOf(membership, onGpu);
  try {
    if (!listener_) listener_ = Listener::open(loop, statusAddress(ownProcess()), statusOptions(), *this);
  } catch (const SysError& error) {
    log(LogLevel::Warning, text("weft status cannot see this process: {}", error.what()));
  }
}

void StatusPort::remove(const Membership& membership) {
  teams_.erase(&membership);
  if (!teams_.empty()) return;
  if (listener_) std::exchange(listener_, nullptr)->close();
  for (const auto& [link, client] : std::exchange(clients_, {})) link->leave();
}

void StatusPort::onFrame(Link& link, Frame frame) {
  Client& client = clients_[&link];
  client.link = link.shared_from_this();
  Reader request(frame.payload, "request for status");
  request.require(!client.survey && frame.as<StatusFrame>() <= StatusFrame::Survey);
  if (frame.as<StatusFrame>() == StatusFrame::List) {
    Writer list;
    for (const auto& [membership, heading] : teams_) list.put(heading);
    return link.send(StatusFrame::List, list.take());
  }

  const auto name = request.get<decltype(TeamHeading::name)>();
  const auto team = std::ranges::find(teams_, name, [](const auto& each) { return each.second.name; });
  request.require(team != teams_.end());
  client.survey = std::make_unique<Survey>(*loop_, *team->first, link);
}

}  // namespace weft::detail
