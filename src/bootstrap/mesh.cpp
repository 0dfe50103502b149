#include "bootstrap/mesh.hpp"

#include <algorithm>
#include <climits>
#include <future>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

enum class MeshFrame : uint16_t {
  Hello,    ///< The dialling rank's number.
  Message,  ///< A tag, then the message.
  Fault,
};

/// A receiver that has waited this long opens a link to the sender, just to learn if it is gone.
constexpr Duration kPatience = 100ms;
/// News of a rank's end can overtake its last message, which may travel on another link or through other ranks.
constexpr Duration kOvertaking = 25ms;

/// A `Link::Done` and the way to wait for it.
struct Outcome {
  std::shared_ptr<std::promise<bool>> promise = std::make_shared<std::promise<bool>>();
  std::future<bool> future = promise->get_future();

  Link::Done done() const {
    return [kept = promise](bool reached) { kept->set_value(reached); };
  }
  bool reached(const Deadline& deadline) {
    return future.wait_for(deadline.left()) == std::future_status::ready && future.get();
  }
};

}  // namespace

Mesh::Mesh(int rank, int size) : rank_(rank), size_(size), timeout_(settings::kTimeout.seconds()) {}

Mesh::~Mesh() {
  // Once a peer has had its messages, it may take the end of any link to this rank for the end of all.
  std::vector<Outcome> deliveries;
  loop_->tearDown([&] {
    for (const auto& [peer, link] : sendingLinks_) {
      if (link->isOpen()) link->afterDelivered(deliveries.emplace_back().done());
    }
  });
  std::unique_lock lock(mutex_);
  const Deadline deadline(fault_ ? 200ms : options_.silenceLimit);
  lock.unlock();
  for (Outcome& delivery : deliveries) delivery.reached(deadline);

  loop_->tearDown([this] {
    for (const auto& listener : std::exchange(listeners_, {})) listener->close();
    for (const auto& [link, entry] : std::exchange(links_, {})) link->leave();
    sendingLinks_.clear();
  });
}

void Mesh::meet(const Meeting& meeting, const Deadline& deadline) {
  options_ = {meeting.key, settings::kHeartbeatTimeout.seconds(), uint32_t{INT_MAX} + sizeof(Tag)};
  const auto listen = [this](const Address& address) {
    Address bound;
    loop_->call([&] { bound = listeners_.emplace_back(Listener::open(*loop_, address, options_, *this))->address(); });
    return bound;
  };
  const Contact own{hostHash(), makeRandom<Token>(), {}};
  listen(Address::local(own.localName));
  std::vector<Contact> contacts = join(meeting, {rank_, size_, own, listen}, deadline);
  loop_->call([&] { contacts_ = std::move(contacts); });
}

int Mesh::ranksOnThisHost() const {
  return static_cast<int>(std::ranges::count(contacts_, contacts_[rank_].host, &Contact::host));
}

void Mesh::check() const {
  const std::scoped_lock lock(mutex_);
  if (fault_) fault_->raise();
}

void Mesh::fail(const Fault& fault) {
  loop_->call([&] { spread(fault); });
  check();
  fault.raise();
}

void Mesh::interrupt(const Fault& fault) {
  const std::scoped_lock lock(mutex_);
  if (!fault_) fault_ = fault;
  changed_.notify_all();
}

void Mesh::send(ByteView message, int peer, Tag tag, const Deadline& deadline) {
  Bytes tagged = Writer().put(tag).putRaw(message).take();
  if (peer == rank_) return deliver(peer, std::move(tagged));
  Outcome sending;
  loop_->call([&] {
    Link& link = linkTo(peer);
    link.send(MeshFrame::Message, std::move(tagged));
    link.afterSent(sending.done());
  });
  if (!sending.reached(deadline)) giveUpOn(peer, "to send it a message", deadline);
}

size_t Mesh::receive(std::span<char> room, int peer, Tag tag, const Deadline& deadline) {
  const std::pair key(peer, tag);
  const auto arrived = [&] { return mailbox_.contains(key); };
  const auto decided = [&] { return arrived() || fault_ || gone_.contains(peer); };

  std::unique_lock lock(mutex_);
  if (!Deadline(std::min(kPatience, deadline.left())).wait(lock, changed_, decided)) {
    lock.unlock();
    if (peer != rank_) loop_->call([&] { linkTo(peer); });
    lock.lock();
    deadline.wait(lock, changed_, decided);
  }
  if (!Deadline(kOvertaking).wait(lock, changed_, arrived)) {
    lock.unlock();
    giveUpOn(peer, tag == static_cast<int>(tag) ? text("for its message with tag {}", tag) : "in a collective call",
             deadline);
  }

  std::deque<Bytes>& queue = mailbox_.at(key);
  const size_t size = queue.front().size() - sizeof(Tag);
  if (size > room.size()) return size;
  const Bytes tagged = std::move(queue.front());
  queue.pop_front();
  if (queue.empty()) mailbox_.erase(key);
  lock.unlock();
  std::ranges::copy(ByteView(tagged).subspan(sizeof(Tag)), room.begin());
  return size;
}

void Mesh::giveUpOn(int peer, const std::string& doing, const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  const auto gone = gone_.find(peer);
  const Fault fault =
      gone != gone_.end()
          ? Fault{ErrorCode::RemoteError, text("rank {} {}, while rank {} waits {}", peer, gone->second, rank_, doing)}
          : Fault{ErrorCode::Timeout, text("rank {} is late: rank {} gave up after waiting {} s {} (WEFT_TIMEOUT)",
                                           peer, rank_, toSeconds(deadline.limit()), doing)};
  lock.unlock();
  fail(fault);
}

Link& Mesh::linkTo(int peer) {
  if (const auto known = sendingLinks_.find(peer); known != sendingLinks_.end()) return *known->second;
  const Contact& contact = contacts_[peer];
  const Address address = contact.host == contacts_[rank_].host ? Address::local(contact.localName) : contact.outward;
  const std::shared_ptr<Link> link = Link::dial(*loop_, address, options_, *this);
  link->send(MeshFrame::Hello, Writer().put<int32_t>(rank_).take());
  links_[link.get()] = {link, peer};
  return *(sendingLinks_[peer] = link);
}

void Mesh::onFrame(Link& link, Frame frame) {
  Reader reader(frame.payload, "bootstrap message");
  const auto known = links_.find(&link);
  if (known == links_.end()) {
    const auto peer = reader.get<int32_t>();
    reader.require(frame.as<MeshFrame>() == MeshFrame::Hello && peer >= 0 && peer < size_);
    links_[&link] = {link.shared_from_this(), peer};
    sendingLinks_.emplace(peer, link.shared_from_this());
    const std::scoped_lock lock(mutex_);
    if (fault_) link.send(MeshFrame::Fault, Writer().putFault(*fault_).take());
  } else if (frame.as<MeshFrame>() == MeshFrame::Fault) {
    spread(reader.getFault());
  } else {
    reader.require(frame.as<MeshFrame>() == MeshFrame::Message && frame.payload.size() >= sizeof(Tag));
    deliver(known->second.peer, std::move(frame.payload));
  }
}

void Mesh::onEnd(Link& link, const LinkEnd& end) {
  const auto entry = links_.extract(&link);
  if (!entry) return;
  const int peer = entry.mapped().peer;
  if (end.kind == LinkEnd::Kind::Lost) return spread({ErrorCode::RemoteError, text("rank {} {}", peer, end.reason)});
  const std::scoped_lock lock(mutex_);
  gone_.emplace(peer, end.kind == LinkEnd::Kind::Left ? end.reason : "has left or died");
  changed_.notify_all();
}

void Mesh::deliver(int peer, Bytes tagged) {
  const auto tag = Reader(tagged, "bootstrap message").get<Tag>();
  const std::scoped_lock lock(mutex_);
  mailbox_[{peer, tag}].push_back(std::move(tagged));
  changed_.notify_all();
}

void Mesh::spread(const Fault& fault) {
  {
    const std::scoped_lock lock(mutex_);
    if (fault_) return;
    fault_ = fault;
    changed_.notify_all();
  }
  log(LogLevel::Error, text("rank {}'s bootstrap: {}", rank_, fault.message));
  const Bytes news = Writer().putFault(fault).take();
  for (const auto& [link, entry] : links_) link->send(MeshFrame::Fault, news);
}

}  // namespace weft::detail
