#include "bootstrap/mesh.hpp"

#include <algorithm>
#include <climits>
#include <future>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "bootstrap/own_identity.hpp"
#include "bootstrap/recent_faults.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

enum class MeshFrame : uint16_t {
  Hello,    ///< The dialling rank's number.
  Message,  ///< A tag, then the message.
  Fault,
  TimeoutReport,
};

/// A receiver that has waited this long opens a link to the sender, just to learn if it is gone.
constexpr Duration kDelayBeforeDialling = 100ms;
/// The report of a rank's exit can overtake its last message, which may travel on another link or through other ranks.
constexpr Duration kLastMessageWait = 25ms;

/// A `Link::Done` and the way to wait for it.
struct SendResult {
  std::shared_ptr<std::promise<bool>> promise = std::make_shared<std::promise<bool>>();
  std::future<bool> future = promise->get_future();

  Link::Done done() const {
    return [kept = promise](bool reached) { kept->set_value(reached); };
  }
  bool isKnownWithin(Duration limit) const { return future.wait_for(limit) == std::future_status::ready; }
  bool reached(const Deadline& deadline) { return isKnownWithin(deadline.left()) && future.get(); }
};

}  // namespace

std::shared_ptr<void> WaitList::add(int peer) {
  const std::scoped_lock lock(mutex_);
  return {nullptr, [this, entry = waits_.emplace(waits_.end(), peer, Clock::now())](void*) {
            const std::scoped_lock again(mutex_);
            waits_.erase(entry);
          }};
}

std::vector<std::pair<int, Duration>> WaitList::read() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<int, Duration>> all;
  all.reserve(waits_.size());
  for (const auto& [peer, since] : waits_) all.emplace_back(peer, Clock::now() - since);
  return all;
}

std::unique_ptr<Mesh> joinMesh(const RendezvousInfo& rendezvousInfo, int rank, int size, const Deadline& deadline) {
  std::unique_ptr<Mesh> mesh;
  const auto listen = [&](const Key& key) {
    mesh = std::make_unique<Mesh>(key, ownIdentity());
    return mesh->contact();
  };
  const auto listenOutward = [&](const Address& address) {
    mesh->listenOutward(address);
    return mesh->contact().outward;
  };
  std::vector<Contact> contacts = join(rendezvousInfo, {rank, size, listen, listenOutward}, deadline);
  mesh->setRanks(rank, std::move(contacts));
  return mesh;
}

RankNames namesOf(const Bootstrap& bootstrap) {
  const auto* own = dynamic_cast<const TcpBootstrap*>(&bootstrap);
  return own != nullptr && meshOf(*own) != nullptr ? meshOf(*own)->names() : RankNames();
}

Mesh::Mesh(const Key& key, ProcessIdentity identity, SearchFurther searchFurther)
    : searchFurther_(std::move(searchFurther)),
      timeoutSetting_(settings::kTimeout.seconds()),
      timeout_(timeoutSetting_),
      options_{key, settings::kHeartbeatTimeout.seconds(), uint32_t{INT_MAX} + sizeof(Tag)},
      contact_{hostHash(), makeRandom<Token>(), {}, std::move(identity)} {
  listen(Address::local(contact_.localName));
}

Mesh::~Mesh() {
  // Once a peer has had its messages, it may take the end of any link to this rank for the end of all.
  std::vector<SendResult> deliveries;
  loop_->tearDown([&] {
    for (const auto& [peer, link] : sendingLinks_) {
      if (link->isOpen()) link->afterDelivered(deliveries.emplace_back().done());
    }
  });
  const Deadline deadline(closesQuickly_ || fault() ? 50ms : options_.silenceLimit);
  for (SendResult& delivery : deliveries) delivery.reached(deadline);

  loop_->tearDown([this] {
    search_.reset();
    furtherSearch_.reset();
    for (const auto& listener : std::exchange(listeners_, {})) listener->close();
    for (const auto& [link, entry] : std::exchange(links_, {})) link->leave();
    sendingLinks_.clear();
  });
}

Address Mesh::listen(const Address& address) {
  Address bound;
  loop_->call([&] { bound = listeners_.emplace_back(Listener::open(*loop_, address, options_, *this))->address(); });
  return bound;
}

void Mesh::setRanks(int rank, std::vector<Contact> contacts, std::string team) {
  std::vector<ProcessIdentity> identities;
  std::ranges::transform(contacts, std::back_inserter(identities), &Contact::identity);
  reviewIdentity(identities);
  RankNames names(std::move(team), std::move(identities));
  ranksOnThisHost_ = static_cast<int>(std::ranges::count(contacts, contact_.host, &Contact::host));
  loop_->call([&] {
    rank_ = rank;
    contacts_ = std::move(contacts);
    names_ = std::move(names);
    // A peer may have come and gone before this rank knew who it is.
    if (const std::optional<Fault> early = std::exchange(earlyLoss_, std::nullopt))
      noteLoss(early->culprit, early->message);
  });
}

std::optional<Fault> Mesh::fault() const {
  const std::scoped_lock lock(mutex_);
  return fault_;
}

void Mesh::check() const {
  if (const std::optional<Fault> first = fault()) first->raise();
}

void Mesh::cancel(const Fault& fault) {
  loop_->call([&] { broadcastFault(fault); });
}

void Mesh::fail(const Fault& fault) {
  cancel(fault);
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
  SendResult sending;
  loop_->call([&] {
    Link& link = linkTo(peer);
    link.send(MeshFrame::Message, std::move(tagged));
    link.afterSent(sending.done());
  });
  // A peer that is frozen takes nothing, and must not hold up an abort.
  while (!sending.isKnownWithin(std::min<Duration>(InterruptCheck::kPeriod, deadline.left()))) {
    InterruptCheck::poll();
    if (deadline.passed() || fault() || InterruptCheck::isInterrupted()) break;
  }
  if (!sending.reached(Deadline(0s))) giveUpOn(peer, "to send it a message", deadline);
}

size_t Mesh::receive(std::span<char> room, int peer, Tag tag, const Deadline& deadline) {
  const std::pair key(peer, tag);
  const auto arrived = [&] { return mailbox_.contains(key); };
  const auto decided = [&] { return arrived() || fault_ || gone_.contains(peer) || InterruptCheck::isInterrupted(); };

  const std::shared_ptr<void> listed = waitList_->add(peer);
  std::unique_lock lock(mutex_);
  if (!Deadline(std::min(kDelayBeforeDialling, deadline.left())).wait(lock, changed_, decided)) {
    lock.unlock();
    if (peer != rank_) loop_->call([&] { linkTo(peer); });
    lock.lock();
    deadline.wait(lock, changed_, decided);
  }
  if (!Deadline(kLastMessageWait).wait(lock, changed_, arrived)) {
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

int Mesh::receiveFromAny(Bytes& message, Tag tag) {
  const auto find = [&] {
    return std::ranges::find(mailbox_, tag, [](const auto& each) { return each.first.second; });
  };
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return fault_ || find() != mailbox_.end(); });
  if (fault_) fault_->raise();
  const auto found = find();
  const int peer = found->first.first;
  message.assign(found->second.front().begin() + sizeof(Tag), found->second.front().end());
  found->second.pop_front();
  if (found->second.empty()) mailbox_.erase(found);
  return peer;
}

bool Mesh::hasLeft(int peer) {
  if (peer != rank_) loop_->call([&] { linkTo(peer); });
  const std::scoped_lock lock(mutex_);
  return gone_.contains(peer);
}

void Mesh::conclude(const TimeoutReport& timeoutReport, int rank, std::string_view remark) {
  const auto announce = [this, limit = timeoutReport.limit](const Fault& verdict) {
    broadcastFault(attributeFault(names_, verdict, verdict.culprit, limit));
  };
  if (!remark.empty() || rank != rank_ || !searchFurther_) return announce(timeoutReport.blame(names_, rank, remark));
  furtherSearch_ = searchFurther_(*loop_, timeoutReport, names_, rank, announce);
}

void Mesh::giveUpOn(int peer, const std::string& doing, const Deadline& deadline) {
  if (const std::optional<Fault> earlier = origin_ != nullptr ? origin_->fault() : std::nullopt) fail(*earlier);
  std::unique_lock lock(mutex_);
  if (fault_) fault_->raise();
  if (const auto gone = gone_.find(peer); gone != gone_.end()) {
    const Fault fault{ErrorCode::RemoteError,
                      text("{} {}, while {} waits {}", names_.of(peer), gone->second, names_.of(rank_), doing), peer};
    lock.unlock();
    fail(fault);
  }
  lock.unlock();
  if (const std::optional<Fault> interrupted = interruption(names_.numberOf(rank_))) fail(*interrupted);
  const TimeoutReport timeoutReport{
      names_.identityOf(peer).jobRank, deadline.limit(),
      text("{} gave up after waiting {} s {} ({})", names_.of(rank_), toSeconds(deadline.limit()), doing,
           nameOfLimit(deadline.limit() == timeoutSetting_))};
  loop_->call([&] { searchRootCause(timeoutReport).ask(peer); });
  lock.lock();
  Deadline(RootCauseSearch::kLimit).wait(lock, changed_, [this] { return fault_.has_value(); });
  lock.unlock();
  fail(timeoutReport.blame(names_, peer, RootCauseSearch::kUndecided));
}

RootCauseSearch& Mesh::searchRootCause(const TimeoutReport& timeoutReport) {
  RootCauseSearch::Rank& self = *this;
  return search_ ? *search_ : search_.emplace(*loop_, self, rank_, timeoutReport, Duration::zero());
}

std::vector<int> Mesh::awaitedFor(Duration least) {
  std::vector<int> peers;
  for (const auto& [peer, duration] : waitList_->read()) {
    if (duration >= least) peers.push_back(peer);
  }
  return peers;
}

void Mesh::passOn(int peer, const TimeoutReport& timeoutReport, Receipt receipt) {
  Link& link = linkTo(peer);
  link.send(MeshFrame::TimeoutReport, timeoutReport.serialize());
  link.afterDelivered([receipt = std::move(receipt)](bool) { receipt(true); });  // `onEnd` reports a lost link.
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
    reader.require(frame.as<MeshFrame>() == MeshFrame::Hello && peer >= 0 && peer < kMaxBootstrapRanks);
    links_[&link] = {link.shared_from_this(), peer};
    sendingLinks_.emplace(peer, link.shared_from_this());
    const std::scoped_lock lock(mutex_);
    if (fault_) link.send(MeshFrame::Fault, Writer().putFault(*fault_).take());
  } else if (frame.as<MeshFrame>() == MeshFrame::Fault) {
    broadcastFault(reader.getFault());
  } else if (frame.as<MeshFrame>() == MeshFrame::TimeoutReport) {
    searchRootCause(TimeoutReport::read(reader));
  } else {
    reader.require(frame.as<MeshFrame>() == MeshFrame::Message && frame.payload.size() >= sizeof(Tag));
    deliver(known->second.peer, std::move(frame.payload));
  }
}

void Mesh::onEnd(Link& link, const LinkEnd& end) {
  const auto entry = links_.extract(&link);
  if (!entry) return;
  const int peer = entry.mapped().peer;
  if (end.kind == LinkEnd::Kind::Lost) return noteLoss(peer, end.reason);
  const std::scoped_lock lock(mutex_);
  const bool mayBeAlive = end.kind == LinkEnd::Kind::Unreachable && !end.isRefused;
  gone_.emplace(peer, end.kind == LinkEnd::Kind::Left || mayBeAlive ? end.reason : "has left or died");
  changed_.notify_all();
}

void Mesh::noteLoss(int peer, const std::string& how) {
  if (!contacts_.empty()) return broadcastFault({ErrorCode::RemoteError, text("{} {}", names_.of(peer), how), peer});
  if (!earlyLoss_) earlyLoss_ = {ErrorCode::RemoteError, how, peer};
}

void Mesh::deliver(int peer, Bytes tagged) {
  const auto tag = Reader(tagged, "bootstrap message").get<Tag>();
  const std::scoped_lock lock(mutex_);
  mailbox_[{peer, tag}].push_back(std::move(tagged));
  changed_.notify_all();
}

void Mesh::broadcastFault(const Fault& found) {
  const Fault fault = attributeFault(names_, found, found.culprit);
  {
    const std::scoped_lock lock(mutex_);
    if (fault_) return;
    fault_ = fault;
    changed_.notify_all();
  }
  if (!contacts_.empty()) logFault(names_.of(rank_) + (names_.team().empty() ? "'s bootstrap" : ""), fault);
  if (fault.rootCause != 0) spreadRecentFault(*loop_, fault);
  const Bytes payload = Writer().putFault(fault).take();
  for (const auto& [link, entry] : links_) link->send(MeshFrame::Fault, payload);
}

}  // namespace weft::detail
