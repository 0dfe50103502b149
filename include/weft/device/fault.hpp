#pragma once

// The fault records and status words that device code shares with the host.

#include <weft/device/backoff.hpp>
#include <weft/device/word.hpp>

namespace weft::detail {

enum class Awaited : uint32_t {
  Nothing,
  Signal,
  Packet,
  Call,
  Proxy,
  Nic,
  Context,
  Transfer,
  Barrier,
  Value,
  Lock,
  Calm,
  HeapCall
};

enum class FaultCause : uint32_t {
  Stopped,  ///< The host knew of a fault first.
  TimedOut,
  PeerLeft,
  OutOfRange,         ///< `expected` is the offset, and `seen` the size.
  MisalignedPackets,  ///< `expected` is the offset, and `seen` the size of a packet.
  MisalignedWord,     ///< `expected` is the offset.
  UnusableMemory,     ///< `expected` is its id, and `seen` the number of ids.
  WrongPeer,          ///< `expected` is its index in a pool.
  NoPacketBuffer,
  ReservedBit,          ///< `expected` and `seen` are a trigger's words.
  DifferentCalls,       ///< `expected` is this rank's call, and `seen` the peer's.
  DifferentParameters,  ///< The same, each with a root, a kernel's number and a parameter.
  ConcurrentCalls,      ///< Two kernels of one team ran at once.
  NoSuchRank,           ///< `expected` is the rank, and `seen` their number.
  NoSuchOperation,      ///< `expected` is its number.
  NotSymmetric,         ///< In these three `expected` is the address, and `seen` the size.
  MisalignedValue,
  NotLocked,
  GetOnOwnProxy,
  TriggerWithoutProxy,
  // In the next eight, `expected` is the signature of a `HeapCall`.
  NoSuchTeam,
  NoSuchRoot,          ///< `seen` is the root.
  NoSuchReduction,     ///< `seen` is the operation.
  OutputNotSymmetric,  ///< `seen` is its address.
  BuffersOverlap,
  ConcurrentHeapCalls,
  DifferentHeapCalls,  ///< `seen` is the peer's.
  DifferentOutputs,    ///< `seen` is how much further the peer's lies.
  DifferentCounts,     ///< `expected` are the bytes that this rank sends, and `seen` those that the peer wants.
  NoSuchExpert,        ///< `expected` is the index. `seen` has the token in its high half, and the experts in its low.
  NotDispatched,       ///< `expected` is the index, and `seen` the token.
  TooManyRows,         ///< `expected` is the room for them, and `seen` their number.
  DifferentShapes,     ///< The low halves are the values. `expected` has an `ExpertField`, and `seen` the peer.
  DifferentEps,        ///< Of an RMSNorm. Both are the bits of a `float`.
};

/// What the ranks of a dispatch or a combine must agree on.
enum class ExpertField : uint32_t {
  Growth,  ///< 0, or a limit that `ExpertBuffer::agreeToGrow` raises, with its number in `ExpertOptions` in the top
           ///< bits.

  Hidden,
  Type,
  Quantization,
  ScaleBytes,
  Choices,
  Experts,
  Layout,
  Dispatch,
  Weights,
  Call
};

struct PeerStatus;

/// The first fault that a device met, in host memory.
struct FaultRecord {
  uint64_t complete;  ///< Released by the device after the fields below; acquired by the host before it reads them.
  const PeerStatus* peer;
  FaultCause cause;
  Awaited awaited;
  uint64_t expected;
  uint64_t seen;
};

// After a fault nothing more is signalled. A CPU thread checks for one first. On a GPU that load would miss the
// cache and add a sixth to a round trip, so instead the thread that fails poisons every counter that the GPU signals.

/// The poison value, which leaves a counter negative for good.
inline constexpr uint64_t kPoisonedCount = uint64_t{1} << 63U;

WEFT_DEVICE_INLINE void poisonCounter(uint64_t* counter) {
  using Word = std::conditional_t<WEFT_ON_GPU, WordOf<uint64_t>, uint64_t>;
  updateWord<AtomicOp::Or>(reinterpret_cast<Word*>(counter), Word{kPoisonedCount});
}

/// One of those counters, in host memory. Both fields are addresses, or 0.
struct PoisonEntry {
  uint64_t counter;
  uint64_t next;
};

struct DevicePoisonList {
  uint64_t first;
  uint64_t walked;  ///< Tells the host that the counters must stay mapped.
};

/// A long wait's report, written when the host asks and when a fault ends it. Several threads may write at once.
struct WaitReport {
  static constexpr uint64_t kLastWords = ~uint64_t{0};

  uint64_t query;  ///< The number of the one that it answers. Released after the fields below.
  uint64_t nanoseconds;
  uint64_t awaited;
  uint64_t expected;
  uint64_t seen;
};

/// What the host knows of one peer, in host memory. A device reads it only once a wait has grown long.
struct PeerStatus {
  static constexpr uint64_t kLeft = 1;     ///< The peer left in good order.
  static constexpr uint64_t kStopped = 2;  ///< There is a fault, here or on another rank.
  /// The higher bits are 0, or the number of the host's latest query, to which each long wait reports its peer.
  static constexpr uint64_t kQueryUnit = 4;

  uint64_t hostFlags;
  uint64_t timeoutNanoseconds;  ///< It may change during a wait.
  FaultRecord* record;
  DevicePoisonList* poisonList;  ///< Null for the CPU.
  /// The waits that name a call have the second, so that no mix of two reports makes up a call.
  mutable WaitReport reports[2];
  void (*notifyHost)(void* domain);  ///< A CPU thread calls it once it has written the record.
  void* domain;
};

/// Ties a device handle to its peer's status and to the first fault of its communicator.
struct Watch {
  const PeerStatus* peer;
  uint64_t* faulted;  ///< In the device's own memory, so that it is cheap to read.

  /// Every operation that fails sets the word, so this is true at least in each thread that comes after a failure.
  WEFT_DEVICE_INLINE bool hasFault() const { return loadInBlock(faulted) != 0; }
};

/// Whether a signal must be left out.
WEFT_DEVICE_INLINE bool isSilenced(Watch watch) { return !WEFT_ON_GPU && watch.hasFault(); }

/// Each thread that fails walks the list, until one has got to its end and set `faulted`.
WEFT_DEVICE_INLINE void poisonCounters([[maybe_unused]] Watch watch) {
#if WEFT_ON_GPU
  DevicePoisonList* list = watch.peer->poisonList;
  storeRelease(&list->walked, 1);
  fence();  // Pairs with `PoisonList::isWalked`.
  for (uint64_t next = loadAcquire(&list->first); next != 0 && loadRelaxed(watch.faulted) == 0;) {
    const auto* poisonEntry = reinterpret_cast<const PoisonEntry*>(next);
    if (auto* counter = reinterpret_cast<uint64_t*>(loadRelaxed(&poisonEntry->counter))) poisonCounter(counter);
    next = loadAcquire(&poisonEntry->next);
  }
  fence();  // Before the signals that this thread, or one that reads `faulted`, makes from now on.
#endif
}

/// Gives the host a moment to log a fault and then set `bit`. Once the kernel has ended, so may the process.
WEFT_DEVICE_INLINE void awaitLog(const uint64_t* word, uint64_t bit) {
  constexpr int64_t kLimitNanoseconds = 100'000'000;
  const int64_t end = nowNanoseconds() + kLimitNanoseconds;
  while ((loadRelaxed(word) & bit) == 0 && nowNanoseconds() < end) {
  }
}

WEFT_DEVICE_COLD void recordFault(Watch watch, FaultCause cause, Awaited awaited, uint64_t expected, uint64_t seen) {
  if (!watch.hasFault()) poisonCounters(watch);
  if (exchangeInDevice(watch.faulted, 1) != 0) return;
  FaultRecord* record = watch.peer->record;
  record->peer = watch.peer;
  record->cause = cause;
  record->awaited = awaited;
  record->expected = expected;
  record->seen = seen;
  storeRelease(&record->complete, 1);
#if WEFT_ON_GPU
  awaitLog(&watch.peer->hostFlags, PeerStatus::kStopped);
#else
  watch.peer->notifyHost(watch.peer->domain);
#endif
}

/// Copies a fault that the host has recorded to the device, and says whether there is any.
WEFT_DEVICE_COLD bool readHostFlags(Watch watch) {
  if (watch.hasFault()) return true;
  if ((loadRelaxed(&watch.peer->hostFlags) & PeerStatus::kStopped) == 0) return false;
  recordFault(watch, FaultCause::Stopped, Awaited::Nothing, 0, 0);
  return true;
}

}  // namespace weft::detail
