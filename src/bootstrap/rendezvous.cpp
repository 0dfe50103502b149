#include "bootstrap/rendezvous.hpp"

#include <algorithm>

#include "base/settings.hpp"
#include "net/listener.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

/// After a clash, ranks that are still starting get this long to arrive and hear of it.
constexpr Duration kLatecomerWait = 2s;

class Rendezvous final : public Link::Owner, public std::enable_shared_from_this<Rendezvous> {
 public:
  static std::vector<Address> open(const std::shared_ptr<EventLoop>& loop, const std::vector<Address>& addresses,
                                   const LinkOptions& options) {
    const auto rendezvous = std::make_shared<Rendezvous>(loop);
    std::vector<Address> bound;
    try {
      for (const Address& address : addresses) {
        rendezvous->listeners_.push_back(Listener::open(*loop, address, options, *rendezvous));
        bound.push_back(rendezvous->listeners_.back()->address());
      }
    } catch (...) {
      rendezvous->stopListening();
      throw;
    }
    // The loop holds it, so that a leak checker can still reach one that is open at the program's exit.
    rendezvous->holding_ = loop->after(kForever, [rendezvous] {});
    return bound;
  }

  explicit Rendezvous(std::shared_ptr<EventLoop> loop) : loop_(std::move(loop)) {}

  void onFrame(Link& link, Frame frame) override {
    Reader reader(frame.payload, "rendezvous request");
    if (frame.as<RendezvousFrame>() == RendezvousFrame::Failure) {
      const Fault fault = reader.getFault();
      link.leave();  // That tells the sender that no roster will come.
      guests_.erase(&link);
      return callOff(fault);
    }
    const auto guest = guests_.find(&link);
    if (guest == guests_.end()) {
      reader.require(frame.as<RendezvousFrame>() == RendezvousFrame::Join);
      return admit(link, reader);
    }
    reader.require(frame.as<RendezvousFrame>() == RendezvousFrame::Outward && outwardsMissing_ > 0);
    contacts_.at(guest->second.rank).outward = Address::read(reader);
    if (--outwardsMissing_ == 0) sendRoster();
  }

  void onEnd(Link& link, const LinkEnd& end) override {
    const auto guest = guests_.extract(&link);
    if (!guest) return;
    const int rank = guest.mapped().rank;
    callOff({ErrorCode::RemoteError, text("rank {} {} before all ranks had met", rank, end.reason), rank});
  }

 private:
  struct Guest {
    std::shared_ptr<Link> link;
    int rank;
  };

  void admit(Link& link, Reader& reader) {
    const auto rank = reader.get<int32_t>();
    const auto count = reader.get<int32_t>();
    const Duration patience = bounded(Duration(reader.get<int64_t>()));
    const Contact contact = Contact::read(reader);
    reader.require(rank >= 0 && rank < count && count <= kMaxBootstrapRanks);

    if (arrivals_++ == 0) {
      count_ = count;
      firstRank_ = rank;
    }
    largestCount_ = std::max(largestCount_, count);
    guests_[&link] = {link.shared_from_this(), rank};
    if (patience_.second == 0 || Clock::now() + patience < patience_.first) {
      loop_->cancel(patience_);
      patience_ = loop_->after(patience, [this] { fail(verdict_.value_or(absence())); });
    }

    if (count != count_) {
      doom({ErrorCode::InvalidUsage, text("the ranks disagree on their count: rank {} says {}, and rank {} says {}",
                                          firstRank_, count_, rank, count)});
    } else if (!contacts_.emplace(rank, contact).second) {
      doom({ErrorCode::InvalidUsage, text("two processes claim to be rank {}", rank)});
    } else if (verdict_) {
      doom(*verdict_);
    } else if (arrivals_ == count_) {
      complete();
    }
  }

  void complete() {
    stopListening();
    const uint64_t host = contacts_.at(0).host;
    if (std::ranges::all_of(contacts_, [&](const auto& entry) { return entry.second.host == host; })) {
      return sendRoster();
    }
    outwardsMissing_ = count_;
    for (const auto& [link, guest] : guests_) link->send(RendezvousFrame::SpansHosts);
  }

  void callOff(const Fault& fault) { outwardsMissing_ > 0 ? fail(fault) : doom(fault); }

  /// The job cannot start. The news waits for the ranks that are still to come, so that all of them get it.
  void doom(const Fault& fault) {
    if (!verdict_) verdict_ = fault;
    loop_->cancel(latecomers_);
    latecomers_ = loop_->after(arrivals_ >= largestCount_ ? 100ms : kLatecomerWait,
                               [this, verdict = *verdict_] { fail(verdict); });
  }

  Fault absence() const {
    constexpr int kNamed = 8;
    std::string names;
    int missing = 0;
    for (int rank = 0; rank < count_; ++rank) {
      if (!contacts_.contains(rank) && ++missing <= kNamed) names += text("{}rank {}", missing > 1 ? ", " : "", rank);
    }
    if (missing == 0) return {ErrorCode::Timeout, "the ranks arrived, but did not exchange their addresses in time"};
    if (missing > kNamed) names += text(" and {} more", missing - kNamed);
    return {ErrorCode::Timeout, text("{} did not arrive in time, of {} ranks; check that all were started, with the "
                                     "same id, or the same address and WEFT_SECRET",
                                     names, count_)};
  }

  void sendRoster() {
    Writer roster;
    for (const auto& [rank, contact] : contacts_) contact.write(roster);
    close(RendezvousFrame::Roster, roster.take());
  }

  void fail(const Fault& fault) { close(RendezvousFrame::Failure, Writer().putFault(fault).take()); }

  void close(RendezvousFrame type, const Bytes& news) {
    stopListening();  // First, so that a rank that goes on to its next job cannot reach this one's rendezvous.
    loop_->cancel(patience_);
    loop_->cancel(latecomers_);
    for (const auto& [link, guest] : std::exchange(guests_, {})) {
      link->send(type, news);
      link->afterSent([keep = shared_from_this()](bool) {});  // The service thread must outlive the news.
      link->leave();
    }
    loop_->post([keep = shared_from_this()] {});
    loop_->cancel(holding_);
  }

  void stopListening() {
    for (const auto& listener : std::exchange(listeners_, {})) listener->close();
  }

  std::shared_ptr<EventLoop> loop_;
  std::vector<std::shared_ptr<Listener>> listeners_;
  std::unordered_map<Link*, Guest> guests_;
  std::map<int, Contact> contacts_;
  int arrivals_ = 0;
  int count_ = 0;
  int largestCount_ = 1;
  int firstRank_ = 0;
  int outwardsMissing_ = 0;
  std::optional<Fault> verdict_;
  EventLoop::TimerId holding_;
  EventLoop::TimerId patience_;
  EventLoop::TimerId latecomers_;
};

}  // namespace

LinkOptions rendezvousOptions(const Key& key) {
  constexpr uint32_t kMaxContactBytes = 64;
  return {key, settings::kHeartbeatTimeout.seconds(), kMaxBootstrapRanks * kMaxContactBytes};
}

std::vector<Address> openRendezvous(const std::vector<Address>& addresses, const Key& key) {
  const std::shared_ptr<EventLoop> loop = EventLoop::shared();
  const LinkOptions options = rendezvousOptions(key);
  std::vector<Address> bound;
  loop->call([&] { bound = Rendezvous::open(loop, addresses, options); });
  return bound;
}

}  // namespace weft::detail
