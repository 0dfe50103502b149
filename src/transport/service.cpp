#include "transport/service.hpp"

#include <sys/mman.h>

#include <weft/device/atomic.hpp>

#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "platform/share.hpp"

namespace weft::detail {

namespace {

/// A peer's mistake must not crash this process. Kernels before 5.14 cannot tell, and say no.
bool isUnwritable(char* start, size_t bytes) {
  const uintptr_t skipped = addressOf(start) % sysconf(_SC_PAGESIZE);
  return madvise(start - skipped, bytes + skipped, MADV_POPULATE_WRITE) != 0 &&
         madvise(nullptr, 0, MADV_POPULATE_WRITE) == 0;
}

bool sendPieces(Link& link, Reader& request) {
  std::vector<Piece> pieces = Share::copyPieces(request.get<Token>());
  for (Piece& piece : pieces) link.send(ServiceFrame::Piece, Writer().put(piece.bytes).take(), std::move(piece.file));
  return !pieces.empty();
}

}  // namespace

std::shared_ptr<Service> Service::shared() {
  return perProcess<SharedWhileUsed<Service>>().get([] { return std::make_shared<Service>(); });
}

LinkOptions Service::linkOptions(const Key& key) {
  return {key, settings::kHeartbeatTimeout.seconds(), kMaxWriteBytes + sizeof(Token) + sizeof(uint64_t)};
}

Service::Service() {
  const LinkOptions options = linkOptions(address_.key);
  loop_->call([&] { listener_ = Listener::open(*loop_, Address::local(address_.name), options, *this); });
}

Service::~Service() {
  loop_->tearDown([this] {
    std::exchange(listener_, nullptr)->close();
    for (const auto& [link, client] : std::exchange(clients_, {})) link->leave();
  });
}

Token Service::openRegion(std::span<char> memory, bool pageable) {
  const auto region = makeRandom<Token>();
  const std::scoped_lock lock(regionsMutex_);
  regions_[region] = {memory, pageable};
  return region;
}

void Service::closeRegion(const Token& region) {
  const std::scoped_lock lock(regionsMutex_);
  regions_.erase(region);
}

bool Service::hasRegion(const Token& region) {
  const std::scoped_lock lock(regionsMutex_);
  return regions_.contains(region);
}

Token Service::openEndpoint() {
  const auto endpoint = makeRandom<Token>();
  loop_->call([&] { endpoints_[endpoint]; });
  return endpoint;
}

void Service::closeEndpoint(const Token& endpoint) {
  loop_->tearDown([&] {
    endpoints_.erase(endpoint);
    std::erase_if(clients_, [&](const auto& entry) {
      const bool watching = entry.second.endpoint == endpoint;
      if (watching) entry.first->leave();
      return watching;
    });
  });
}

void Service::notify(const Token& endpoint, const Token& watcher, const Fault& fault) {
  loop_->post([this, endpoint, watcher, fault] {
    const auto notices = endpoints_.find(endpoint);
    if (notices == endpoints_.end()) return;
    notices->second.emplace(watcher, fault);
    for (const auto& [link, client] : clients_) {
      if (client.endpoint == endpoint && client.watcher == watcher) {
        link->send(ServiceFrame::Notice, Writer().putFault(fault).take());
      }
    }
  });
}

void Service::onFrame(Link& link, Frame frame) {
  Client& client = clients_[&link];
  client.link = link.shared_from_this();
  Reader request(frame.payload, "request");
  const auto type = frame.as<ServiceFrame>();
  if (type == ServiceFrame::Watch) return watch(client, request);
  request.require(type == ServiceFrame::Fetch || type == ServiceFrame::Write || type == ServiceFrame::Store);
  const bool done = type == ServiceFrame::Fetch ? sendPieces(link, request) : write(type, request);
  link.send(done ? ServiceFrame::Done : ServiceFrame::Refused);
}

void Service::onEnd(Link& link, const LinkEnd& /*end*/) { clients_.erase(&link); }

void Service::watch(Client& client, Reader& request) {
  client.endpoint = request.get<Token>();
  client.watcher = request.get<Token>();
  const std::shared_ptr<Link> link = client.link;
  const auto notices = endpoints_.find(client.endpoint);
  if (notices == endpoints_.end()) {
    clients_.erase(link.get());
    link->leave();
  } else if (const auto notice = notices->second.find(client.watcher); notice != notices->second.end()) {
    link->send(ServiceFrame::Notice, Writer().putFault(notice->second).take());
  }
}

bool Service::write(ServiceFrame type, Reader& request) {
  const auto id = request.get<Token>();
  const auto offset = request.get<uint64_t>();
  const ByteView bytes = request.rest();

  const std::scoped_lock lock(regionsMutex_);
  const auto region = regions_.find(id);
  if (region == regions_.end() || !fits(offset, bytes.size(), region->second.memory.size())) return false;
  char* target = region->second.memory.data() + offset;
  if (region->second.pageable && isUnwritable(target, bytes.size())) return false;
  if (type == ServiceFrame::Write) {
    std::ranges::copy(bytes, target);
  } else {
    request.require(bytes.size() == sizeof(uint64_t) && addressOf(target) % sizeof(uint64_t) == 0);
    storeRelease(reinterpret_cast<uint64_t*>(target), request.get<uint64_t>());  // Pairs with the owner's acquire.
  }
  return true;
}

}  // namespace weft::detail
