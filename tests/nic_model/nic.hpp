// The state that a process's NICs share, and the engine thread that works on it.
#pragma once

#include <cerrno>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "bug.hpp"
#include "control.hpp"
#include "fabric.hpp"
#include "objects.hpp"
#include "responder.hpp"
#include "settings.hpp"

namespace nic_model {

constexpr int64_t kNever = INT64_MAX;

struct Nic {
  const Settings settings = readSettings();
  Fabric fabric;
  Responder responder;
  std::vector<Device> devices;
  std::vector<Context*> contexts;
  std::map<std::pair<unsigned, unsigned>, int64_t> linksDownSince;  ///< By NIC and port.

  std::mutex mutex;  ///< Guards the model. Take it with Lock.
  std::atomic<unsigned> waitingCallers = 0;
  bool engineStarted = false, engineAsleep = false, paused = false, holdsReplies = false;
  int64_t now = 0;         ///< In nanoseconds, as of the start of the engine's round.
  int64_t alarm = kNever;  ///< When the next round is due, if nothing else happens.

  std::vector<Qp*> qps;
  std::vector<Qp*> qpsBySerial = std::vector<Qp*>(1 << kSerialBits);
  uint32_t lastQpId = 0;
  std::unordered_map<uint32_t, Region*> regionsByLkey;
  uint32_t lastLkey = 0;
  size_t lockedBytes = 0;

  NicModelCounters counters{};
  std::atomic<uint64_t> largestPoll = 0;  ///< Apart, because an empty poll takes no lock.
  std::optional<uint64_t> requestsUntilFailure;
  ibv_wc_status failure = IBV_WC_SUCCESS;
  uint64_t randomState = settings.seed;
  Nic* beforeFork = nullptr;  ///< Kept only so that it is no leak.

  Qp*& slotOf(uint32_t qpn) { return qpsBySerial[qpn % qpsBySerial.size()]; }
  uint64_t random();
  int64_t randomDelay();

  /// Whether `time` has come. If not, the engine runs again by then.
  bool reached(int64_t time) {
    if (time > now) alarm = std::min(alarm, time);
    return time <= now;
  }

  void startEngine();
};

int64_t clockNow();

/// Made on first use, and again in a forked child. Never destroyed.
Nic& nic();
inline const Settings& settings() { return nic().settings; }

/// Whether a context was opened before a fork. Destroying its objects must then do nothing.
bool isInherited(ibv_context* context);

/// The NIC's lock, for a thread of the program.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  ~Lock();

  /// Tells the engine of new work, once the lock is free for it.
  void wakeEngine() { wake_ = true; }

 private:
  Nic& nic_;
  bool wake_ = false;
};

/// How a verb that returns a pointer fails.
inline std::nullptr_t failWith(int error) {
  errno = error;
  return nullptr;
}

}  // namespace nic_model
