#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "frontends/nccl/config.hpp"
#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/staging.hpp"

namespace weft::nccl {

/// What an `ncclComm_t` points to: a team, the state of its start and end, and the handles that were given out for it.
/// Any thread may ask for its state, or close it.
class Communicator {
 public:
  enum class Phase { Starting, Running, Suspended, Revoked, Finalized };
  enum class Closing { AfterCalls, AtOnce };

  /// Of a pre-multiplied sum.
  struct Factor {
    DataType type;
    Scalar scalar;
  };

  struct Registration {
    void* pointer;
    bool isWindow;
    TeamBuffer buffer;
  };

  /// A new one, which `find` knows until it is closed.
  static std::shared_ptr<Communicator> open(Device device, Choices choices);
  static std::shared_ptr<Communicator> find(Comm handle);
  /// The same, but throws unless it has started and nothing is in progress.
  static std::shared_ptr<Communicator> findReady(Comm handle);

  Communicator(Device device, Choices choices) : device_(device), choices_(std::move(choices)) {}

  const Device& device() const { return device_; }
  const Choices& choices() const { return choices_; }
  TeamOptions teamOptions() const {
    return {.device = device_,
            .maxBlocks = choices_.maxBlocks,
            .holdsStreamOnFault = true,
            .waitsForLateRanks = waitsForLateRanks(),
            .name = choices_.name};
  }
  int rank() const { return rank_; }
  int size() const { return size_; }
  /// The same on all its ranks.
  uint64_t hash() const { return hash_; }
  Phase phase() const { return phase_; }
  void enter(Phase phase) { phase_ = phase; }
  void requireRunning() const;
  void requireOpen() const;
  bool isClosed() const { return closed_; }
  bool isAborted() const { return isAborted_; }

  /// Ends the start. If the communicator was closed meanwhile, the team is dropped.
  void adopt(Team team);
  /// Ends its calls, and returns once they have. It can still be split, shrunk and closed.
  void revoke();
  void close(Closing closing);

  /// Calls `work(team)`, during which the team stays.
  template <class Work>
  void use(Work work) {
    const User user(users_);
    requireOpen();
    work(team_);
  }
  /// The same for work that starts calls. It is counted before it looks, so `revoke` either ends it or is seen.
  template <class Work>
  void transfer(Work work) {
    use([&](Team& team) {
      requireRunning();
      work(team);
    });
  }
  void start(std::span<const Call> calls) {
    transfer([&](Team& team) { startBatch(team, stagingPool_, calls); });
  }
  void freeStagingMemory() { stagingPool_.reset(); }

  /// Between these two the state is "in progress". A failure stays.
  void beginBackgroundWork() { ++backgroundWork_; }
  void endBackgroundWork(const std::exception_ptr& failure);
  /// Success or "in progress". Throws a failure.
  Result state() const;

  Op addFactor(const Factor& factor);
  Factor factorOf(Op op) const;
  void removeFactor(Op op);

  /// Returns its handle.
  void* addRegistration(Registration registration);
  void setBuffer(const void* window, TeamBuffer buffer);
  void* pointerOf(const void* window);
  void removeRegistration(const void* handle, bool isWindow);

 private:
  class User {
   public:
    explicit User(std::atomic<int>& users) : users_(users) { ++users_; }
    ~User() { --users_; }
    User(const User&) = delete;
    User& operator=(const User&) = delete;

   private:
    std::atomic<int>& users_;
  };

  Team copyTeam() const;
  bool isOnlyUser(Team& team, bool abortsOthers) const;
  std::list<Registration>::iterator locate(const void* handle, bool isWindow);

  const uint32_t generation_ = detail::forkGeneration();
  const Device device_;
  const Choices choices_;
  /// Leaving `Starting` publishes the team, the rank, the size and the hash.
  std::atomic<Phase> phase_ = Phase::Starting;
  std::atomic<int> backgroundWork_ = 0;
  /// `use` counts itself and then reads `closed_`; `close` does the reverse, so one of them sees the other.
  std::atomic<int> users_ = 0;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> isAborted_ = false;  ///< It orders nothing.
  int rank_ = 0;
  int size_ = 0;
  uint64_t hash_ = 0;

  mutable std::mutex mutex_;
  std::shared_ptr<void> stagingPool_;
  Team team_;
  std::exception_ptr failure_;
  std::map<Op, Factor> factors_;
  std::list<Registration> registrations_;
};

}  // namespace weft::nccl
