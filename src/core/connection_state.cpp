#include "core/connection_state.hpp"

#include "base/log.hpp"
#include "core/transport_choice.hpp"

namespace weft::detail {

namespace {

EndpointServer& serverOf(const Endpoint& local) {
  if (!inside(local).server) throwInvalid("the local endpoint must come from createEndpoint, not from deserialize");
  return *inside(local).server;
}

void checkRange(const char* role, const Memory& memory, uint64_t offset, uint64_t size) {
  if (fits(offset, size, memory.size())) return;
  throwInvalid("the {} range of {} bytes at offset {} goes outside its memory of {} bytes", role, size, offset,
               memory.size());
}

void checkRegistered(const char* role, const Memory& memory, Transport transport) {
  // Memory is registered with a NIC when that needs it, so any one will do.
  const TransportFlags fitting = isRdma(transport) ? AllIBTransports : transport;
  if ((memory.transports() & (fitting | Transport::Auto)).any()) return;
  throwInvalid("the {} memory is not registered for {}", role, printed(transport));
}

}  // namespace

ConnectionState::ConnectionState(std::shared_ptr<Context> context, const Endpoint& local, const Endpoint& remote,
                                 const ConnectionRole& role)
    : context(std::move(context)),
      local(local),
      remote(remote),
      transport(chooseTransport(local, remote, role.peerName)),
      remoteRank(role.remoteRank),
      tag(role.tag),
      peer(role.domain, local.device(), role.peerName, role.remoteRank, serverOf(local), inside(local).address.id,
           inside(remote).address, local.hostHash() == remote.hostHash()),
      carrier_(makeCarrier(transport, local, remote, peer, role.isOnlyForPipes)),
      devicePosting_(carrier_->devicePosting()) {}

ConnectionState::~ConnectionState() { finishUpTo(carrier_->latest()); }

void ConnectionState::finishUpTo(Ticket ticket) noexcept {
  try {
    check();
    await(ticket, Deadline(timeout()));
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());
  }
}

void ConnectionState::check() {
  if (!peer.domain().hasFault()) return;
  carrier_->stop();
  peer.domain().check();
}

void ConnectionState::validate(const Operation& operation) const {
  const bool reads = operation.verb == Verb::Read;
  const char* remoteRole = reads ? "source" : "destination";
  const char* localRole = reads ? "destination" : "source";
  const Memory& theirs = *operation.remote;
  validateRemote(remoteRole, theirs);
  if (!isTransfer(operation.verb)) {
    checkRange(remoteRole, theirs, operation.offset, sizeof(uint64_t));
    if ((addressOf(theirs.ownersAddress()) + operation.offset) % sizeof(uint64_t) == 0) return;
    throwInvalid("the word at offset {} is not aligned to 8 bytes", operation.offset);
  }

  const Memory& ours = *operation.local;
  validateLocal(localRole, ours);
  for (const Segment& segment : operation.segments) {
    checkRange(remoteRole, theirs, operation.remoteOffset(segment), segment.size);
    checkRange(localRole, ours, operation.localOffset(segment), segment.size);
  }
}

void ConnectionState::validateRemote(const char* role, const Memory& memory) const {
  if (memory.ownerProcess() != remote.pidHash()) throwInvalid("the {} memory does not belong to {}", role, peer.name());
  checkRegistered(role, memory, transport);
}

void ConnectionState::validateLocal(const char* role, const Memory& memory) const {
  if (memory.ownerProcess() != local.pidHash()) throwInvalid("the {} memory belongs to another process", role);
  checkRegistered(role, memory, transport);
  if (memory.data() == nullptr && memory.size() > 0) {
    throwInvalid("the {} memory cannot be mapped: {}", role, memory.whyUnmapped());
  }
}

void ConnectionState::finishDevicePosts() noexcept {
  if (devicePosting_ == nullptr) return;
  devicePosting_->finishPortPosts();
  try {
    if (peer.howGone() == nullptr) followDevicePosts(timeout());
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());
  }
  finishUpTo(carrier_->latest());
}

std::optional<Ticket> ConnectionState::tryStart(const Operation& operation) {
  const int limit = local.maxWriteQueueSize();
  if (limit < 0 || operation.verb != Verb::Write) return carrier_->tryStart(operation);
  const std::scoped_lock lock(writesMutex_);
  if (writesInFlight_.size() == static_cast<size_t>(limit)) {
    if (!carrier_->reached(writesInFlight_.front())) return std::nullopt;
    writesInFlight_.pop_front();
  }
  const std::optional<Ticket> ticket = carrier_->tryStart(operation);
  if (ticket) writesInFlight_.push_back(*ticket);
  return ticket;
}

/// A failure of the GPU or the system may leave an operation half done, so it is a fault: no signal may follow.
template <class Ready>
bool ConnectionState::attempt(Ready ready) {
  try {
    if (ready()) return true;
  } catch (const Error&) {
    throw;
  } catch (const BaseError& error) {
    peer.domain().raise({ErrorCode::SystemError, text("an operation of {} on the memory of {} failed: {}",
                                                      peer.domain().options().ownName, peer.name(), messageOf(error))});
  }
  check();
  return false;
}

template <class Ready>
void ConnectionState::waitFor(Ready ready, const Deadline& deadline, const char* hint) {
  if (deadline.poll([&] { return attempt(ready); })) return;
  FaultDomain& domain = peer.domain();
  domain.raise({ErrorCode::Timeout, text("{}'s operations on the memory of {} did not finish within {} s{}",
                                         domain.options().ownName, peer.name(), toSeconds(deadline.limit()), hint)});
  check();
}

void ConnectionState::prepare(const Operation& operation) {
  waitFor([&] { return carrier_->isPreparedFor(operation); }, Deadline(timeout()));
}

void ConnectionState::enter(Duration limit) {
  FaultDomain& domain = peer.domain();
  if (domainsInUse != nullptr && domainsInUse->insert(domain.weak_from_this()).second) {
    std::erase_if(*domainsInUse, [](const auto& each) { return each.expired(); });
  }
  check();
  std::unique_lock lock(devicesMutex_);
  const std::shared_ptr<const Devices> devices = devices_;
  lock.unlock();
  for (const auto& each : *devices) {
    const std::shared_ptr<const DeviceRequests> requests = each.lock();
    if (!requests) continue;
    // Always with a limit, since their proxy may have been stopped.
    waitFor([&, made = requests->made()] { return requests->completed() >= made; },
            Deadline(std::min(limit, timeout())),
            ". They come after requests of a port channel; was its proxy started?");
  }
  if (devicePosting_ != nullptr) followDevicePosts(std::min(limit, timeout()));
}

void ConnectionState::followDevicePosts(Duration limit) {
  waitFor([&, posts = devicePosting_->portPosts()] { return devicePosting_->isBehindPortPosts(posts); },
          Deadline(limit));
}

void ConnectionState::follow(const std::weak_ptr<const DeviceRequests>& requests) {
  const std::scoped_lock lock(devicesMutex_);
  Devices devices{requests};
  const auto isOther = [&](const auto& each) {
    return !each.expired() && (each.owner_before(requests) || requests.owner_before(each));
  };
  std::ranges::copy_if(*devices_, std::back_inserter(devices), isOther);
  devices_ = std::make_shared<const Devices>(std::move(devices));
}

Ticket ConnectionState::start(const Operation& operation) {
  std::optional<Ticket> ticket;
  waitFor([&] { return (ticket = tryStart(operation)).has_value(); }, Deadline(timeout()));
  carrier_->dispatch();
  if (operation.local != nullptr) operation.local->noteUse(weak_from_this(), *ticket);
  if (bypassed_) await(*ticket, Deadline(timeout()));
  return *ticket;
}

bool ConnectionState::isComplete(Ticket ticket) {
  return attempt([&] { return carrier_->reached(ticket); });
}

void ConnectionState::await(Ticket ticket, const Deadline& deadline) {
  waitFor([&] { return carrier_->reached(ticket); }, deadline);
}

void ConnectionState::allowBypass() {
  if (!bypassed_.exchange(true)) await(carrier_->latest(), Deadline(timeout()));
}

}  // namespace weft::detail
