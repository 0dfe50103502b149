#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <weft/device/fault.hpp>
#include <weft/device_type.hpp>

#include "base/errors.hpp"
#include "net/event_loop.hpp"
#include "transport/outlets.hpp"

namespace weft::detail {

/// Connections that share their first fault, whether the host, a device or a peer found it. The fault is logged, ends
/// the devices' waits, and is passed on to every peer.
class FaultDomain : public std::enable_shared_from_this<FaultDomain> {
  struct Board;

 public:
  struct Options {
    std::string ownName;
    Duration timeout;
    /// Puts the word that stands for a collective call into text.
    std::function<std::string(uint64_t)> describeCall;
  };

  /// One peer, as seen from one device.
  class Member {
   public:
    /// `tell` passes a fault on to the peer, and must not wait.
    Member(std::shared_ptr<FaultDomain> domain, Device device, std::string name,
           std::function<void(const Fault&)> tell);
    ~Member();
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;

    FaultDomain& domain() const { return *domain_; }
    const std::string& name() const { return name_; }
    Watch watch() const { return {status_.get(), board_->faulted.get()}; }
    /// No fault yet, but a wait that needs the peer will become one. `how` completes a sentence about the peer.
    void markLeft(std::string how);
    /// Lets the device signal on a counter of the peer, for as long as the result is held. Throws after a fault.
    std::shared_ptr<void> addOutlet(uint64_t* counter, std::shared_ptr<const void> mapping) const;

   private:
    friend FaultDomain;

    std::shared_ptr<FaultDomain> domain_;
    std::string name_;
    std::string howLeft_;  ///< Under the domain's mutex.
    std::function<void(const Fault&)> tell_;
    std::shared_ptr<PeerStatus> status_;
    const Board* board_;
  };

  explicit FaultDomain(Options options);
  ~FaultDomain();
  FaultDomain(const FaultDomain&) = delete;
  FaultDomain& operator=(const FaultDomain&) = delete;

  const Options& options() const { return options_; }

  /// Does nothing if there is a fault already, also one that a device has only just recorded.
  void raise(const Fault& fault);
  /// For a lost peer, on the service thread. It may have done its part and ended without a goodbye, as Python's
  /// workers do, so the others get a moment to finish theirs.
  void raiseSoon(const Fault& fault);
  /// Raises `fault`, and throws the first one.
  [[noreturn]] void fail(const Fault& fault);
  /// Takes no lock unless there is a fault.
  bool hasFault();
  void check();
  /// Makes sure that `check` throws the fault that a device has just met.
  void awaitRecord();
  Fault explain(const FaultRecord& record);
  /// The word that `Watch::faulted` points to.
  std::shared_ptr<uint64_t> faultedOn(Device device) { return boardOf(device).faulted; }

 private:
  /// Where one device keeps its side of things.
  struct Board {
    Device device;
    std::shared_ptr<FaultRecord> record;
    std::shared_ptr<uint64_t> faulted;
    std::unique_ptr<Outlets> outlets;  ///< Null for the CPU.
    const Board* next;
  };

  const Board& boardOf(Device device);
  void monitor();
  void keep(const Fault& fault);

  const Options options_;
  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  EventLoop::TimerId monitoring_;
  EventLoop::TimerId raising_;

  std::mutex boardsMutex_;  ///< Held while allocating, so the service thread never takes it.
  std::list<Board> boards_;
  std::atomic<const Board*> newestBoard_ = nullptr;  ///< Publishes a board to threads that hold no lock.

  std::mutex mutex_;
  std::list<Member*> members_;
  std::optional<Fault> fault_;
  std::atomic<bool> raised_ = false;  ///< Publishes `fault_`, which never changes afterwards.
};

}  // namespace weft::detail
