#pragma once

#include "base/recycling.hpp"
#include "core/state.hpp"

namespace weft::detail {

/// The place of a connection in a job. One made on a bare `Context` has no ranks, and a fault domain of its own.
struct ConnectionRole {
  std::shared_ptr<FaultDomain> domain;
  std::string peerName;
  int remoteRank = -1;
  int tag = -1;
  bool isOnlyForPipes = false;  ///< Then it sets up nothing that pipes do not need.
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

  Duration timeout() const { return peer.domain().timeout(); }
  /// Throws the first fault, after which no operation uses the caller's memory.
  void check();
  /// Throws if `operation` names the wrong memories or goes outside them.
  void validate(const Operation& operation) const;
  /// The same for a memory alone, which `role` names.
  void validateRemote(const char* role, const Memory& memory) const;
  void validateLocal(const char* role, const Memory& memory) const;
  /// Sets up what such an operation needs, so that a failure comes now and no kernel waits for it.
  void prepare(const Operation& operation);

  /// For a thread that must not wait, and that holds the operation's memories until it is complete.
  std::optional<Ticket> tryStart(const Operation& operation);
  Carrier& carrier() const { return *carrier_; }
  /// Waits, within the time limit, for what port channels have posted to the NIC themselves.
  void finishDevicePosts() noexcept;

  /// Begins a call of a caller's thread: checks, and waits for what devices have asked for, so as not to overtake it.
  void enter(Duration limit = kForever);
  void follow(const std::weak_ptr<const DeviceRequests>& requests);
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
  using Devices = std::vector<std::weak_ptr<const DeviceRequests>>;

  template <class Ready>
  bool attempt(Ready ready);
  template <class Ready>
  void waitFor(Ready ready, const Deadline& deadline, const char* hint = "");
  void followDevicePosts(Duration limit);

  std::atomic<bool> bypassed_ = false;

  std::mutex devicesMutex_;
  std::shared_ptr<const Devices> devices_ =
      std::make_shared<const Devices>();  ///< Replaced whole, so calls need no copy.

  std::mutex writesMutex_;
  RecyclingQueue<Ticket> writesInFlight_;  ///< Only counted where there is a limit.

  std::unique_ptr<Carrier> carrier_;
  DevicePosting* const devicePosting_;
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
