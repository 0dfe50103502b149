#include "control/service.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail {

namespace {

void sendPieces(Link& link, Reader& request) {
  std::vector<Piece> pieces;
  try {
    pieces = Share::copyPieces(request.get<Token>());
  } catch (const SysError& error) {
    log(LogLevel::Warning, text("cannot share memory with a peer: {}", error.what()));
    return sendNotice(link, {ErrorCode::SystemError, messageOf(error)});
  }
  for (Piece& piece : pieces) link.send(ServiceFrame::Piece, Writer().put(piece.bytes).take(), std::move(piece.file));
  link.send(pieces.empty() ? ServiceFrame::Refused : ServiceFrame::Done);
}

}  // namespace

std::shared_ptr<Service> Service::shared() {
  return perProcess<SharedWhileUsed<Service>>().get([] { return std::make_shared<Service>(); });
}

LinkOptions Service::linkOptions(const Key& key) {
  return {key, settings::kHeartbeatTimeout.seconds(), kMaxPayloadBytes};
}

Service::Service() { listenOn(Address::local(address_.name)); }

Service::~Service() {
  loop_->tearDown([this] {
    for (const auto& [name, listener] : std::exchange(listeners_, {})) listener->close();
    for (const auto& [link, client] : std::exchange(clients_, {})) link->leave();
  });
}

Address Service::listenOn(const Address& interface) {
  const LinkOptions options = linkOptions(address_.key);
  const std::string name = interface.toString();
  Address bound;
  loop_->call([&] {
    if (!listeners_.contains(name)) listeners_.emplace(name, Listener::open(*loop_, interface, options, *this));
    bound = listeners_.at(name)->address();
  });
  return bound;
}

void Service::removeHandler(const Token& id, const Link::Owner& handler) {
  const auto found = handlers_.find(id);
  if (found != handlers_.end() && found->second == &handler) handlers_.erase(found);
}

void Service::onFrame(Link& link, Frame frame) {
  const std::shared_ptr<Link> held = clients_[&link] = link.shared_from_this();
  const auto type = frame.as<ServiceFrame>();
  if (type <= ServiceFrame::Ping) return handOver(link, kEndpointHandler, std::move(frame));

  Reader request(frame.payload, "request");
  if (type == ServiceFrame::Fetch) return sendPieces(link, request);
  request.require(type == ServiceFrame::ToHandler);
  const auto id = request.get<Token>();
  request.require(id != kEndpointHandler);
  handOver(link, id, {0, {request.rest().begin(), request.rest().end()}, {}});
}

void Service::handOver(Link& link, const Token& id, Frame frame) {
  clients_.erase(&link);
  const auto handler = handlers_.find(id);
  if (handler == handlers_.end()) return link.leave();
  link.handOver(*handler->second);
  handler->second->onFrame(link, std::move(frame));
}

void sendNotice(Link& link, const Fault& fault) { link.send(ServiceFrame::Notice, Writer().putFault(fault).take()); }

}  // namespace weft::detail
