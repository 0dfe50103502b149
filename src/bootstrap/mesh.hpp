#pragma once

#include <list>
#include <weft/bootstrap.hpp>

#include "bootstrap/join.hpp"
#include "bootstrap/root_cause_search.hpp"
#include "net/listener.hpp"

namespace weft::detail {

/// The peers whose messages a rank waits for. Any thread may use it.
class WaitList {
 public:
  /// Lists a wait for as long as the result is held.
  std::shared_ptr<void> add(int peer);
  /// With how long each has lasted.
  std::vector<std::pair<int, Duration>> read();

 private:
  std::mutex mutex_;
  std::list<std::pair<int, Clock::time_point>> waits_;
};

/// Tagged messages between the ranks of a job, over links that open when first needed. A rank that learns of a fault
/// passes it on along every link, so all survivors name the same cause.
class Mesh final : private Link::Owner, private RootCauseSearch::Rank {
 public:
  /// Users' tags are `int`s; the rest are Weft's.
  using Tag = int64_t;

  /// Goes on with a search that has ended at this rank, for as long as its result is held, and gives the verdict.
  using SearchFurther = std::function<std::shared_ptr<void>(EventLoop&, const TimeoutReport&, const RankNames&,
                                                            int rank, std::function<void(const Fault&)>)>;

  Mesh(const Key& key, ProcessIdentity identity, SearchFurther searchFurther = {});
  ~Mesh() override;

  /// Before `setRanks`: takes links from other hosts too, at an address with port 0.
  void listenOutward(const Address& address) { contact_.outward = listen(address); }
  const Contact& contact() const { return contact_; }
  /// Call it once, before any method below. Peers that have done so already may have sent messages.
  void setRanks(int rank, std::vector<Contact> contacts, std::string team = {});

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(contacts_.size()); }
  const RankNames& names() const { return names_; }
  int ranksOnThisHost() const { return ranksOnThisHost_; }
  /// The time limit from now, which is `WEFT_TIMEOUT` until it is set.
  Deadline deadline() const { return Deadline(timeout_); }
  void setTimeout(Duration limit) { timeout_ = limit; }

  /// If a peer is missing here, reports the fault of `origin` instead, since that may have stopped the peer. May be
  /// null.
  void deferTo(const Mesh* origin) { origin_ = origin; }

  const std::shared_ptr<WaitList>& waitList() const { return waitList_; }

  std::optional<Fault> fault() const;
  /// Throws the first fault, if there is one.
  void check() const;
  /// Makes `fault` the first one on all ranks, unless there is one already.
  void cancel(const Fault& fault);
  /// The same, and throws the first.
  [[noreturn]] void fail(const Fault& fault);
  /// Ends this rank's waits with a fault that reaches its peers in another way. It does not wait.
  void interrupt(const Fault& fault);
  /// From now on the destructor waits only briefly for peers to take their messages, as after a fault.
  void closeQuickly() { closesQuickly_ = true; }

  /// Returns once the kernel has the message, which is at most 2 GiB.
  void send(ByteView message, int peer, Tag tag, const Deadline& deadline);
  /// Returns the message's size. One that does not fit in `room` stays queued.
  size_t receive(std::span<char> room, int peer, Tag tag, const Deadline& deadline);
  /// Returns the sender. It has no time limit.
  int receiveFromAny(Bytes& message, Tag tag);
  bool hasLeft(int peer);

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;
  std::vector<int> awaitedFor(Duration least) override;
  void passOn(int peer, const TimeoutReport& timeoutReport, Receipt receipt) override;
  void conclude(const TimeoutReport& timeoutReport, int rank, std::string_view remark) override;
  RootCauseSearch& searchRootCause(const TimeoutReport& timeoutReport);
  Address listen(const Address& address);
  Link& linkTo(int peer);
  void broadcastFault(const Fault& found);
  void noteLoss(int peer, const std::string& how);
  void deliver(int peer, Bytes tagged);
  [[noreturn]] void giveUpOn(int peer, const std::string& doing, const Deadline& deadline);

  const SearchFurther searchFurther_;
  const Duration timeoutSetting_;
  std::atomic<Duration> timeout_;
  const LinkOptions options_;
  Contact contact_;
  int ranksOnThisHost_ = 0;
  const Mesh* origin_ = nullptr;
  const std::shared_ptr<WaitList> waitList_ = std::make_shared<WaitList>();
  std::atomic<bool> closesQuickly_ = false;  ///< It orders nothing.
  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();

  // Only on the service thread.
  struct PeerLink {
    std::shared_ptr<Link> link;
    int peer;
  };
  int rank_ = 0;
  std::vector<Contact> contacts_;
  RankNames names_;  ///< These three are constant after `setRanks`.
  std::optional<Fault> earlyLoss_;
  std::optional<RootCauseSearch> search_;
  std::shared_ptr<void> furtherSearch_;
  std::vector<std::shared_ptr<Listener>> listeners_;
  std::unordered_map<Link*, PeerLink> links_;
  /// Two ranks may dial each other at once. Each sticks to the link it knew first, which keeps its messages in order.
  std::unordered_map<int, std::shared_ptr<Link>> sendingLinks_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, Tag>, std::deque<Bytes>> mailbox_;
  std::map<int, std::string> gone_;
  std::optional<Fault> fault_;
};

/// Only the numbers in it, unless it is one of Weft's.
RankNames namesOf(const Bootstrap& bootstrap);

/// Joins a rendezvous, and returns this rank's mesh. A death is noticed only once they have sent each other something.
std::unique_ptr<Mesh> joinMesh(const RendezvousInfo& rendezvousInfo, int rank, int size, const Deadline& deadline);

}  // namespace weft::detail
