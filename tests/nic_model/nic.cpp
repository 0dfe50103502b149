#include "nic.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

#include <csignal>
#include <ctime>
#include <utility>

#include "direct_queue.hpp"
#include "requester.hpp"

namespace nic_model {
namespace {

constexpr int64_t kMicrosecond = 1000;
constexpr int64_t kYieldTime = 100 * kMicrosecond;
constexpr int64_t kDoorbellNap = 80 * kMicrosecond;

std::atomic<Nic*> currentNic;
Nic* nicOfParent;
std::mutex creationMutex;

void watchForks() {
  pthread_atfork(
      [] {
        creationMutex.lock();
        Fabric::beforeFork();
      },
      [] {
        Fabric::afterForkInParent();
        creationMutex.unlock();
      },
      [] {
        Fabric::afterForkInChild();
        if (Nic* inherited = currentNic.exchange(nullptr)) nicOfParent = inherited;
        creationMutex.unlock();
      });
}

__attribute__((noinline)) Nic& createNic() {
  const std::lock_guard lock(creationMutex);
  if (!currentNic) {
    if (!nicOfParent) watchForks();
    auto* created = new Nic;
    created->beforeFork = nicOfParent;
    currentNic = created;
  }
  return *currentNic;
}

/// Takes every request as far as it can go. Returns whether anything happened.
bool runRound(Nic& model, size_t round) {
  bool worked = model.fabric.receive();
  // Queue pairs take turns to go first, or one could keep a shared link full.
  for (size_t i = 0; i < model.qps.size() && !model.paused; ++i) {
    Qp& qp = *model.qps[(i + round) % model.qps.size()];
    if (qp.direct) worked |= answerDoorbell(qp);
    if (qp.sent < qp.posted) worked |= sendRequests(qp);
  }
  finishGpuCopies();
  for (const auto& link : model.fabric.links())
    if (link->serves) worked |= model.responder.serve(*link);
  worked |= model.responder.advance();
  worked |= model.fabric.send();
  for (const auto& link : model.fabric.links()) {
    if (link->asks && !model.holdsReplies) worked |= takeReplies(*link);
    if (link->closed && link->asks) loseRequestsTo(link->node);
    if (link->closed && link->serves) model.responder.forget(*link);
  }
  finishGpuCopies();
  model.fabric.removeClosedLinks();
  for (Qp* qp : model.qps)
    if (qp->retired < qp->posted) worked |= retireRequests(*qp);
  return worked;
}

/// How long the engine may sleep, or -1 for as long as it likes.
int64_t sleepTime(const Nic& model) {
  const bool pollsDoorbells = std::ranges::any_of(model.qps, [](const Qp* qp) { return qp->direct != nullptr; });
  const int64_t end = std::min(model.alarm, pollsDoorbells ? model.now + kDoorbellNap : kNever);
  return end == kNever ? -1 : end - model.now;
}

void* runEngine(void* argument) {
  Nic& model = *static_cast<Nic*>(argument);
  prctl(PR_SET_NAME, "nic-model");
  prctl(PR_SET_TIMERSLACK, kMicrosecond);
  int64_t lastWork = 0, crowdedUntil = 0;
  for (size_t round = 0;; ++round) {
    std::unique_lock lock(model.mutex);
    const int64_t now = model.now = clockNow();
    model.alarm = kNever;
    const bool worked = runRound(model, round);
    const bool sleeps = model.engineAsleep = !worked && (now > lastWork + kYieldTime || now < crowdedUntil);
    const int64_t limit = sleeps ? sleepTime(model) : 0;
    model.fabric.prepareToWait();
    lock.unlock();

    if (worked) {
      lastWork = clockNow();
      // The mutex is not fair, and a busy engine would always win it back.
      if (model.waitingCallers > 0) sched_yield();
    } else if (!sleeps) {
      sched_yield();
      // A thread that never yields keeps the core for a whole slice. Waking from sleep would take the core back.
      const int64_t back = clockNow();
      if (back > now + 1000 * kMicrosecond) crowdedUntil = back + 20'000 * kMicrosecond;
    }
    model.fabric.wait(limit);
  }
}

}  // namespace

int64_t clockNow() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

uint64_t Nic::random() {
  randomState = randomState * 6364136223846793005U + 1442695040888963407U;
  return randomState >> 32;  // The low bits have short periods.
}

int64_t Nic::randomDelay() {
  const uint64_t kind = random() % 64;
  if (kind < 24) return 0;
  // A rare long one lets a waiting thread run, even if it shares the engine's core.
  return random() % ((kind == 63 ? 400 : 20) * kMicrosecond);
}

void Nic::startEngine() {
  if (std::exchange(engineStarted, true)) return;
  sigset_t all, previous;  // The program's signals are not for the NIC.
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, runEngine, this) != 0) bug("cannot start the engine's thread");
  pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

Nic& nic() {
  Nic* existing = currentNic.load(std::memory_order_acquire);  // Pairs with the store in createNic.
  return existing ? *existing : createNic();
}

bool isInherited(ibv_context* context) { return contextOf(context).owner != currentNic; }

Lock::Lock() : nic_(nic()) {
  // An idle round is over sooner than a thread can go to sleep.
  for (int attempt = 0; attempt < 200; ++attempt)
    if (nic_.mutex.try_lock()) return;
  ++nic_.waitingCallers;
  nic_.mutex.lock();
  --nic_.waitingCallers;
}

Lock::~Lock() {
  const bool interrupts = wake_ && std::exchange(nic_.engineAsleep, false);
  nic_.mutex.unlock();
  if (interrupts) nic_.fabric.interrupt();
}

// NOLINTBEGIN(readability-identifier-naming): C names
NIC_MODEL_EXPORT void nic_model_counters(NicModelCounters* counters) {
  const Lock lock;
  *counters = nic().counters;
  counters->largestPoll = nic().largestPoll;
  for (const Qp* qp : nic().qps) {
    counters->qpsInFlight += qp->retired < qp->sent;
    for (uint64_t sequence = qp->retired; sequence < qp->sent; ++sequence)
      counters->bytesInFlight += qp->request(sequence).length;
  }
}

NIC_MODEL_EXPORT void nic_model_fail(uint64_t afterRequests, int ibvWcStatus) {
  const Lock lock;
  nic().requestsUntilFailure = afterRequests;
  nic().failure = static_cast<ibv_wc_status>(ibvWcStatus);
}

NIC_MODEL_EXPORT void nic_model_pause(int paused) {
  Lock lock;
  nic().paused = paused;
  lock.wakeEngine();
}

NIC_MODEL_EXPORT void nic_model_hold_replies(int held) {
  Lock lock;
  nic().holdsReplies = held;
  lock.wakeEngine();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace nic_model
