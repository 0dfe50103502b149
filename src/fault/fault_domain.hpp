#pragma once

#include <atomic>
#include <future>
#include <list>
#include <optional>
#include <weft/device/fault.hpp>
#include <weft/device_type.hpp>

#include "bootstrap/root_cause_search.hpp"
#include "control/service.hpp"
#include "fault/fault_text.hpp"
#include "fault/poison_list.hpp"

namespace weft::detail {

class BareWaits;
class DomainSearch;

/// The way to a peer's service, if the peer is a rank.
struct Route {
  int rank = -1;
  Address address;
  Key key{};
  EndpointPair endpoints{};  ///< As that service sees them.
};

/// Connections that share their first fault, whether the host, a device or a peer found it. The fault is logged, ends
/// the devices' waits, and is passed on to every peer. A time-out ends the waits at once, but its text is open until a
/// `RootCauseSearch` has found the rank behind it.
class FaultDomain : public std::enable_shared_from_this<FaultDomain> {
  struct DeviceState;

 public:
  using Options = DomainOptions;

  /// A long wait for another rank.
  struct Wait {
    Route peer;
    Duration duration;
    Awaited awaited;
    uint64_t expected;
    uint64_t seen;
  };

  /// One peer, as seen from one device.
  class Member {
   public:
    /// `notifyPeer` passes a fault on to the peer, and must not wait.
    Member(std::shared_ptr<FaultDomain> domain, Device device, std::string name,
           std::function<void(const Fault&)> notifyPeer, const Route& route = {});
    ~Member();
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;

    FaultDomain& domain() const { return *domain_; }
    const std::string& name() const { return peerName_.name; }
    int rank() const { return route_.rank; }
    Watch watch() const { return {status_.get(), deviceState_->faulted.get()}; }
    /// No fault yet, but a wait that needs the peer will become one. `how` completes a sentence about the peer.
    void markLeft(std::string how);
    /// Lets the device signal on a counter of the peer, for as long as the result is held. Throws after a fault.
    std::shared_ptr<void> addToPoisonList(uint64_t* counter, std::shared_ptr<const void> mapping) const;

   private:
    friend FaultDomain;

    std::shared_ptr<FaultDomain> domain_;
    PeerName peerName_;  ///< How it left is under the domain's mutex.
    const Route route_;
    std::function<void(const Fault&)> notifyPeer_;
    std::shared_ptr<PeerStatus> status_;
    const DeviceState* deviceState_;
    std::list<Member*>::iterator entry_;
  };

  explicit FaultDomain(Options options);
  ~FaultDomain();
  FaultDomain(const FaultDomain&) = delete;
  FaultDomain& operator=(const FaultDomain&) = delete;

  const Options& options() const { return options_; }
  const RankNames& names() const { return options_.names; }
  Duration timeout() const { return timeout_; }
  /// How long a rank waits for one that is alive: the same, or for ever.
  Duration timeoutForRanks() const { return options_.waitsForLateRanks ? kForever : timeout(); }
  /// It applies to the devices' waits that are under way too.
  void setTimeout(Duration limit);

  /// Does nothing if there is a fault already, also one that a device has only just recorded.
  void raise(const Fault& fault);
  void abort(std::string_view what);
  /// The same for another rank's fault, which also decides a time-out that is still open.
  void adopt(const Fault& fault);
  /// For a lost peer, on the service thread. It may have done its part and ended without a goodbye, as Python's
  /// workers do, so the others get a moment to finish theirs.
  void raiseSoon(const Fault& fault);
  /// Raises `fault`, and throws the first one.
  [[noreturn]] void fail(const Fault& fault);
  /// The same for a wait of the host's that stands in for a device's.
  [[noreturn]] void fail(const FaultRecord& record);
  /// Takes no lock unless there is a fault.
  bool hasFault();
  /// Whether there is a time-out whose text is still open.
  bool awaitsVerdict() { return hasFault() && !isFinal_; }
  /// After a time-out, these two wait for its root cause.
  std::optional<Fault> fault();
  void check();
  /// Does not wait, so a time-out's text may not be final.
  std::optional<Fault> peekFault();
  /// Waits for the record of a device whose wait has just failed, so that `check` throws.
  void awaitRecord();
  /// The word that `Watch::faulted` points to.
  std::shared_ptr<uint64_t> faultedOn(Device device) { return stateOn(device).faulted; }

  // Only on the service thread.

  /// Asks the devices' spinning waits to report themselves, for as long as the result is held. It is the query's
  /// number.
  std::shared_ptr<const uint64_t> askWaits();
  /// The waits that have answered that query or a later one, or that the fault has ended.
  std::vector<Wait> waitsSince(uint64_t query);
  /// For a `CrossTeamSearch`: keeps the devices reporting for a while, and returns their waits so far, with the host's.
  std::vector<Wait> sampleWaits();
  /// Makes it a fault if a wait that has answered is for no other rank, and has lasted longer than the time limit.
  void failOverdueWaits(uint64_t query);
  /// Takes part in the search for the rank behind a time-out: another rank's, or this one's in a wait for `lateRank`.
  void searchRootCause(const TimeoutReport& timeoutReport, const Route* lateRank = nullptr);

 private:
  /// One device's fault record and flags.
  struct DeviceState {
    Device device;
    std::shared_ptr<FaultRecord> record;
    std::shared_ptr<uint64_t> faulted;
    std::unique_ptr<PoisonList> poisonList;  ///< Null for the CPU.
    const DeviceState* next;
  };

  const DeviceState& stateOn(Device device);
  void monitor();
  void take(const FaultRecord& record);
  /// Calls `visit(member, wait)` for each wait that has answered that query or a later one.
  template <class Visit>
  void forEachWait(uint64_t query, Visit visit);
  bool isForRank(Awaited awaited, const Member& member) const;
  std::string describeStall() const;
  /// With the present time limit.
  Options currentOptions() const;
  /// These two need `mutex_`. The first ends this rank's waits; the second also makes the fault final, and sends it to
  /// the peers.
  void stop(const Fault& fault);
  void publish(Fault fault);

  const Options options_;
  std::atomic<Duration> timeout_ = options_.timeout;
  const BareWaits& bareWaits_;
  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();

  // Only on the service thread.
  EventLoop::TimerId monitoring_;
  EventLoop::TimerId raising_;
  EventLoop::TimerId deciding_;
  EventLoop::TimerId sampling_;
  std::shared_ptr<const uint64_t> sampleQuery_;
  std::unique_ptr<DomainSearch> search_;
  uint64_t queries_ = 0;
  int askers_ = 0;

  std::mutex deviceStatesMutex_;  ///< Held while allocating, so the service thread never takes it.
  std::list<DeviceState> deviceStates_;
  std::atomic<const DeviceState*> newestDeviceState_ =
      nullptr;  ///< Publishes a device's state to threads that hold no lock.

  std::mutex mutex_;
  std::list<Member*> members_;
  std::optional<Fault> fault_;
  std::condition_variable decided_;
  std::shared_future<void> peersNotified_;  ///< The service thread has sent the final fault on.
  std::atomic<bool> raised_ = false;        ///< These two are set under the mutex, and save a reader from taking it.
  std::atomic<bool> isFinal_ = false;
};

}  // namespace weft::detail
