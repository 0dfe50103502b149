#include "bootstrap/rendezvous.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "net/listener.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

/// After a failure, ranks that are still starting get this long to connect and receive it.
constexpr Duration kLatecomerWait = 2s;

class Rendezvous final : public Link::Owner, public std::enable_shared_from_this<Rendezvous> {
 public:
  static std::vector<Address> open(const std::shared_ptr<EventLoop>& loop, const std::vector<Address>& addresses,
                                   const LinkOptions& options, Duration warningDelay) {
    const auto rendezvous = std::make_shared<Rendezvous>(loop, options, warningDelay);
    std::vector<Address> bound = rendezvous->listen(addresses, options);
    byJobKey()[options.key] = rendezvous.get();
    // The loop holds it, so that a leak checker can still reach one that is open at the program's exit.
    rendezvous->holding_ = loop->after(kForever, [rendezvous] {});
    return bound;
  }

  /// Runs `action` on the service thread, with the rendezvous that has this key, if it still listens.
  static void with(const Key& jobKey, const std::function<void(Rendezvous&)>& action) {
    EventLoop::shared()->call([&] {
      if (const auto found = byJobKey().find(jobKey); found != byJobKey().end()) action(*found->second);
    });
  }

  Rendezvous(std::shared_ptr<EventLoop> loop, const LinkOptions& options, Duration warningDelay)
      : loop_(std::move(loop)), jobKey_(options.key), grace_(options.silenceLimit / 3), warningDelay_(warningDelay) {}

  bool hasRanks() const { return arrivals_ > 0; }

  std::vector<Address> extend(const std::vector<Address>& addresses, const LinkOptions& options,
                              const Admission& admission) {
    admissions_[options.key] = admission;
    return listen(addresses, options);
  }

  void fail(const Fault& fault) { close(RendezvousFrame::Failure, Writer().putFault(fault).take()); }

  void closeIfEmpty() {
    if (!hasRanks()) close(RendezvousFrame::Failure, {});
  }

  void onFrame(Link& link, Frame frame) override {
    Reader reader(frame.payload, "rendezvous request");
    if (frame.as<RendezvousFrame>() == RendezvousFrame::AskForKey) return handOutKey(link, reader);
    const auto held = joining_.extract(&link);
    if (frame.as<RendezvousFrame>() == RendezvousFrame::Failure) {
      const Fault fault = reader.getFault();
      link.leave();  // That tells the sender that no contacts will come.
      clients_.erase(&link);
      return cancel(fault);
    }
    if (frame.as<RendezvousFrame>() == RendezvousFrame::Coming) {
      coming_[&link] = {link.shared_from_this(), reader.get<int32_t>()};
      return;
    }
    const auto client = clients_.find(&link);
    if (client == clients_.end()) {
      reader.require(frame.as<RendezvousFrame>() == RendezvousFrame::Join);
      return admit(link, reader);
    }
    reader.require(frame.as<RendezvousFrame>() == RendezvousFrame::Outward && outwardsMissing_ > 0);
    contacts_.at(client->second.rank).outward = Address::read(reader);
    if (--outwardsMissing_ == 0) sendAllContacts();
  }

  void onEnd(Link& link, const LinkEnd& end) override {
    joining_.erase(&link);
    auto client = clients_.extract(&link);
    if (auto coming = coming_.extract(&link); coming && end.kind == LinkEnd::Kind::Lost) client = std::move(coming);
    if (!client) return;
    const int rank = client.mapped().rank;
    std::string message = text("rank {} {} before all ranks had met", rank, end.reason);
    if (const auto known = contacts_.find(rank); known != contacts_.end()) {
      const ProcessIdentity& identity = known->second.identity;
      const std::string inJob = identity.jobRank >= 0 ? text(", number {} of the job", identity.jobRank) : "";
      message += text(" (process {} on {}{})", identity.process, identity.host, inJob);
    }
    cancel({ErrorCode::RemoteError, message, rank, true});
  }

 private:
  struct Client {
    std::shared_ptr<Link> link;
    int rank;
  };

  static std::map<Key, Rendezvous*>& byJobKey() {
    thread_local std::map<Key, Rendezvous*> listening;
    return listening;
  }

  /// Listens at all of the addresses, or throws and listens at none.
  std::vector<Address> listen(const std::vector<Address>& addresses, const LinkOptions& options) {
    const size_t before = listeners_.size();
    std::vector<Address> bound;
    try {
      for (const Address& address : addresses) {
        Listener& listener = *listeners_.emplace_back(Listener::open(*loop_, address, options, *this));
        listener.reportFailedProofs([this, key = options.key] { onWrongKey(key); });
        bound.push_back(listener.address());
      }
    } catch (...) {
      for (; listeners_.size() > before; listeners_.pop_back()) listeners_.back()->close();
      throw;
    }
    return bound;
  }

  void handOutKey(Link& link, Reader& reader) {
    const auto admission = admissions_.find(link.key());
    reader.require(admission != admissions_.end() && !clients_.contains(&link) && !joining_.contains(&link));
    const auto job = reader.get<Token>();
    if (job != admission->second.job && (job != Token{} || !admission->second.takesOwnIds)) return link.leave();
    const auto nonce = makeRandom<Token>();
    link.send(RendezvousFrame::JobKey, Writer().put(nonce).put(maskJobKey(jobKey_, link.key(), nonce)).take());
    joining_[&link] = link.shared_from_this();
  }

  /// A job with `WEFT_SECRET` goes on waiting, so that no stranger can end it.
  void onWrongKey(const Key& linkKey) {
    const auto admission = admissions_.find(linkKey);
    if (admission == admissions_.end() || wrongKeyEndsJob_.has_value()) return;
    wrongKeyEndsJob_ = !admission->second.isSecretGiven;
    wrongKeyAdvice_ = admission->second.advice;
    log(LogLevel::Warning, "a process with another key has tried to join this job. " + wrongKeyAdvice_);
    failUnlessRanksArrive();
  }

  /// The client with the wrong key is taken for a rank, once no others have come for a while.
  void failUnlessRanksArrive() {
    loop_->cancel(wrongKey_);
    if (!wrongKeyEndsJob_.value_or(false) || !hasRanks()) return;
    wrongKey_ = loop_->after(grace_, [this] { fail(failure_.value_or(missingRanksFault())); });
  }

  void admit(Link& link, Reader& reader) {
    const auto rank = reader.get<int32_t>();
    const auto count = reader.get<int32_t>();
    const Duration timeLimit = bounded(Duration(reader.get<int64_t>()));
    const Contact contact = Contact::read(reader);
    reader.require(rank >= 0 && rank < count && count <= kMaxBootstrapRanks);

    if (arrivals_++ == 0) {
      count_ = count;
      firstRank_ = rank;
      if (timeLimit > kForever / 2) warning_ = loop_->after(warningDelay_, [this] { warnOfMissingRanks(); });
    }
    failUnlessRanksArrive();
    largestCount_ = std::max(largestCount_, count);
    clients_[&link] = {link.shared_from_this(), rank};
    if (timeLimit_.second == 0 || Clock::now() + timeLimit < timeLimit_.first) {
      loop_->cancel(timeLimit_);
      timeLimit_ = loop_->after(timeLimit, [this] { fail(failure_.value_or(missingRanksFault())); });
    }

    if (count != count_) {
      failOnceAllHaveCome(
          {ErrorCode::InvalidUsage, text("the ranks disagree on their count: rank {} says {}, and rank {} says {}",
                                         firstRank_, count_, rank, count)});
    } else if (!contacts_.emplace(rank, contact).second) {
      failOnceAllHaveCome({ErrorCode::InvalidUsage, text("two processes claim to be rank {}", rank)});
    } else if (failure_) {
      failOnceAllHaveCome(*failure_);
    } else if (arrivals_ == count_) {
      complete();
    }
  }

  void complete() {
    stopListening();
    const uint64_t host = contacts_.at(0).host;
    if (std::ranges::all_of(contacts_, [&](const auto& entry) { return entry.second.host == host; })) {
      return sendAllContacts();
    }
    outwardsMissing_ = count_;
    for (const auto& [link, client] : clients_) link->send(RendezvousFrame::SpansHosts);
  }

  void cancel(const Fault& fault) {
    if (outwardsMissing_ > 0) return fail(fault);
    failOnceAllHaveCome(fault);
  }

  /// The job cannot start. The failure is held back for ranks that have yet to connect, so that all get it.
  void failOnceAllHaveCome(const Fault& fault) {
    if (!failure_) failure_ = fault;
    loop_->cancel(latecomers_);
    latecomers_ = loop_->after(arrivals_ >= largestCount_ ? 100ms : kLatecomerWait,
                               [this, verdict = *failure_] { fail(verdict); });
  }

  /// Empty if all have arrived.
  std::string nameMissing() const {
    constexpr int kNamed = 8;
    std::string names;
    int missing = 0;
    for (int rank = 0; rank < count_; ++rank) {
      if (!contacts_.contains(rank) && ++missing <= kNamed) names += text("{}rank {}", missing > 1 ? ", " : "", rank);
    }
    if (missing > kNamed) names += text(" and {} more", missing - kNamed);
    return names;
  }

  void warnOfMissingRanks() const {
    log(LogLevel::Warning, text("{} did not arrive within {} s, of {} ranks; the others go on waiting", nameMissing(),
                                toSeconds(warningDelay_), count_));
  }

  Fault missingRanksFault() const {
    const std::string names = nameMissing();
    if (names.empty()) return {ErrorCode::Timeout, "the ranks arrived, but did not exchange their addresses in time"};
    if (wrongKeyEndsJob_.has_value()) {
      return {*wrongKeyEndsJob_ ? ErrorCode::InvalidUsage : ErrorCode::Timeout,
              text("{} did not arrive, of {} ranks, but a process with another key did. {}", names, count_,
                   wrongKeyAdvice_)};
    }
    return {ErrorCode::Timeout, text("{} did not arrive in time, of {} ranks; check that all were started, with the "
                                     "same id, or the same address and WEFT_SECRET",
                                     names, count_)};
  }

  void sendAllContacts() {
    Writer allContacts;
    for (const auto& [rank, contact] : contacts_) contact.write(allContacts);
    close(RendezvousFrame::AllContacts, allContacts.take());
  }

  void close(RendezvousFrame type, const Bytes& payload) {
    stopListening();  // First, so that a rank that goes on to its next job cannot reach this one's rendezvous.
    loop_->cancel(timeLimit_);
    loop_->cancel(latecomers_);
    for (const auto& [link, client] : std::exchange(clients_, {})) {
      link->send(type, payload);
      link->afterSent([keep = shared_from_this()](bool) {});  // Keeps the service thread until then.
      link->leave();
    }
    loop_->post([keep = shared_from_this()] {});
    loop_->cancel(holding_);
  }

  void stopListening() {
    for (const auto& listener : std::exchange(listeners_, {})) listener->close();
    for (const auto& [link, held] : std::exchange(joining_, {})) link->leave();
    for (const auto& [link, client] : std::exchange(coming_, {})) link->leave();
    loop_->cancel(warning_);
    loop_->cancel(wrongKey_);
    const auto entry = byJobKey().find(jobKey_);
    if (entry != byJobKey().end() && entry->second == this) byJobKey().erase(entry);
  }

  std::shared_ptr<EventLoop> loop_;
  const Key jobKey_;
  /// How long the job waits for further ranks after a client has shown a wrong key.
  const Duration grace_;
  const Duration warningDelay_;          ///< For ranks that wait without a limit.
  std::map<Key, Admission> admissions_;  ///< By the key of their links.
  /// Clients that have been given the job's key, and have yet to join.
  std::unordered_map<Link*, std::shared_ptr<Link>> joining_;
  std::optional<bool> wrongKeyEndsJob_;  ///< Set once a client has shown a wrong key.
  std::string wrongKeyAdvice_;
  EventLoop::TimerId wrongKey_;
  std::vector<std::shared_ptr<Listener>> listeners_;
  std::unordered_map<Link*, Client> clients_;
  std::unordered_map<Link*, Client> coming_;  ///< Ranks that will join on another link.
  std::map<int, Contact> contacts_;
  int arrivals_ = 0;
  int count_ = 0;
  int largestCount_ = 1;
  int firstRank_ = 0;
  int outwardsMissing_ = 0;
  std::optional<Fault> failure_;
  EventLoop::TimerId holding_;
  EventLoop::TimerId timeLimit_;
  EventLoop::TimerId warning_;
  EventLoop::TimerId latecomers_;
};

}  // namespace

LinkOptions rendezvousOptions(const Key& key, const std::optional<Admission>& admission) {
  constexpr uint32_t kMaxContactBytes = 160;
  return {key, settings::kHeartbeatTimeout.seconds(), kMaxBootstrapRanks * kMaxContactBytes,
          admission && admission->needsOwnUser};
}

Key maskJobKey(Key jobKey, const Key& linkKey, const Token& nonce) {
  const Key mask = authenticate(linkKey, "job key " + toHex(nonce));
  for (size_t at = 0; at < jobKey.size(); ++at) jobKey[at] ^= mask[at];
  return jobKey;
}

std::vector<Address> openRendezvous(const std::vector<Address>& addresses, const Key& key) {
  const std::shared_ptr<EventLoop> loop = EventLoop::shared();
  const LinkOptions options = rendezvousOptions(key);
  const Duration warningDelay = timeUntilWarning();
  std::vector<Address> bound;
  loop->call([&] { bound = Rendezvous::open(loop, addresses, options, warningDelay); });
  return bound;
}

RendezvousState stateOfRendezvous(const Key& jobKey) {
  RendezvousState state = RendezvousState::Closed;
  Rendezvous::with(jobKey, [&](const Rendezvous& rendezvous) {
    state = rendezvous.hasRanks() ? RendezvousState::HasRanks : RendezvousState::Empty;
  });
  return state;
}

std::vector<Address> extendRendezvous(const Key& jobKey, const std::vector<Address>& addresses, const Key& linkKey,
                                      const Admission& admission) {
  const LinkOptions options = rendezvousOptions(linkKey, admission);
  std::vector<Address> bound;
  Rendezvous::with(jobKey, [&](Rendezvous& rendezvous) { bound = rendezvous.extend(addresses, options, admission); });
  return bound;
}

void failRendezvous(const Key& jobKey, const Fault& fault) {
  Rendezvous::with(jobKey, [&](Rendezvous& rendezvous) { rendezvous.fail(fault); });
}

void closeRendezvousIfEmpty(const Key& jobKey) { Rendezvous::with(jobKey, &Rendezvous::closeIfEmpty); }

}  // namespace weft::detail
