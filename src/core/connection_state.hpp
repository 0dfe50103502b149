#pragma once

#include <deque>

#include "base/per_process.hpp"
#include "core/state.hpp"
#include "transport/carrier.hpp"

namespace weft::detail {

/// The place of a connection in a job. One made on a bare `Context` has no ranks, and a fault domain of its own.
struct ConnectionRole {
  std::shared_ptr<FaultDomain> domain;
  std::string peerName;
  int remoteRank = -1;
  int tag = -1;
};

/// Requests that a device makes of a proxy, counted from the first. Any thread may look.
class DeviceRequests {
 public:
  virtual ~DeviceRequests() = default;
  /// At least up to the last that happens before the call.
  virtual uint64_t made() const = 0;
  virtual uint64_t completed() const = 0;
};

using DomainSet = std::set<std::weak_ptr<FaultDomain>, std::owner_less<>>;
/// Where it is set, a thread lists the domains of the connections that it uses.
inline thread_local DomainSet* domainsInUse = nullptr;

/// What lies between a carrier and its users, who are callers' threads and the proxy: checks, limits and waits.
class ConnectionState final : public MemoryUser, public std::enable_shared_from_this<ConnectionState> {
 public:
  ConnectionState(std::shared_ptr<Context> context, const Endpoint& local, const Endpoint& remote,
                  const ConnectionRole& role);
  /// Lets what has been started finish, within the time limit.
  ~ConnectionState() override;
  ConnectionState(const ConnectionState&) = delete;
  ConnectionState& operator=(const ConnectionState&) = delete;

  Duration timeout() const { return peer.domain().options().timeout; }
  /// Throws the first fault, after which no operation uses the caller's memory.
  void check();
  /// Throws if `operation` names the wrong memories or goes outside them.
  void validate(const Operation& operation) const;

  /// For a thread that must not wait, and that holds the operation's memories until it is complete.
  std::optional<Ticket> tryStart(const Operation& operation);
  Carrier& carrier() const { return *carrier_; }

  /// Begins a call of a caller's thread: checks, and waits for what devices have asked for, so as not to overtake it.
  void enter(Duration limit = kForever);
  void follow(std::weak_ptr<const DeviceRequests> requests);
  /// For a caller's thread. Waits for room.
  Ticket start(const Operation& operation);
  bool isComplete(Ticket ticket);
  /// Running out of time is a fault.
  void await(Ticket ticket, const Deadline& deadline);
  void finishUpTo(Ticket ticket) noexcept override;

  /// Devices are about to reach the peer's memory by themselves, and must not overtake the host's operations. So from
  /// now on `start` waits for each.
  void allowBypass();

  const std::shared_ptr<Context> context;
  const Endpoint local;
  const Endpoint remote;
  const Transport transport;
  const int remoteRank;
  const int tag;
  Peer peer;

 private:
  template <class Ready>
  bool attempt(Ready ready);
  template <class Ready>
  void waitFor(Ready ready, const Deadline& deadline, const char* hint = "");

  const pid_t process_ = ownProcess();
  std::atomic<bool> bypassed_ = false;

  std::mutex devicesMutex_;
  std::vector<std::weak_ptr<const DeviceRequests>> devices_;

  std::mutex writesMutex_;
  std::deque<Ticket> writesInFlight_;  ///< Only counted where there is a limit.

  std::unique_ptr<Carrier> carrier_;
};

struct RequestState {
  RequestState(std::shared_ptr<ConnectionState> connection, Ticket ticket, std::shared_ptr<uint64_t> result)
      : connection(std::move(connection)), ticket(ticket), result(std::move(result)) {}

  std::shared_ptr<ConnectionState> connection;
  Ticket ticket;
  std::shared_ptr<uint64_t> result;
  std::atomic<bool> complete = false;  ///< Passes on what the thread that saw it complete has acquired.
};

inline ConnectionState& inside(const Connection& handle) { return *stateOf(handle, "Connection"); }

}  // namespace weft::detail
