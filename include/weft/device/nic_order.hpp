#pragma once

// One lane's request to a NIC, and how requests are ordered.
//
// A NIC guarantees little order. With adaptive routing, writes land in any order, even where they overlap, and so do
// the bytes of reads. Reads and atomics take effect late unless something fenced waits for them. A read or an atomic
// pushes earlier writes across the bus, but only those to the same place: the host's memory, or one GPU's. So each end
// has a sink, a cell on its device. Reading the peer's settles writes to that place, and sending from our own settles
// the reads that have come to ours. Only a completion, or a fence behind a read, keeps a transfer behind a write.

#include <weft/device/fault.hpp>
#include <weft/device/nic_entry.hpp>

namespace weft::detail {

/// Registered memory, as one NIC knows it.
struct NicWindow {
  uint64_t address;  ///< 0 if that NIC cannot use it, or its owner has dropped it.
  uint64_t bytes;
  const char* readable;  ///< Null unless it is local, and the device can read it.
  uint32_t key;
  int32_t place;  ///< -1 is the host, and the rest are GPUs.
};

/// Its entries follow each other in the order of its steps. `sinkPlace` is that of the peer's sink.
struct NicOrder {
  static constexpr uint32_t kMain = 1;
  static constexpr uint32_t kReadBack = 2;  ///< Settles a write to another place than the sink's.
  static constexpr uint32_t kSettleWrites = 4;
  static constexpr uint32_t kBarrier = 8;  ///< Nothing later starts before earlier reads and atomics are done.
  static constexpr uint32_t kSignal = 16;
  static constexpr uint32_t kMostSteps = 5;
  static constexpr uint32_t kRefused = 32;  ///< It becomes a fault, and nothing is posted.

  WEFT_DEVICE_INLINE explicit NicOrder(uint32_t firstSteps = 0) : steps(firstSteps) {}

  WEFT_DEVICE_INLINE void addTransfer(NicOpcode opcode, const NicWindow& remote, uint64_t remoteOffset,
                                      const NicWindow& local, uint64_t localOffset, uint64_t size, int32_t sinkPlace) {
    if (!holds(remote, remoteOffset, size) || !holds(local, localOffset, size) || size == 0) return;
    const bool writes = opcode == NicOpcode::Write;
    steps |= kMain | (writes && remote.place != sinkPlace ? kReadBack | kBarrier : 0);
    bytes = size;
    const char* readable = writes && local.readable != nullptr ? local.readable + localOffset : nullptr;
    main = {opcode, 0, remote.address + remoteOffset, local.address + localOffset, remote.key, local.key, readable,
            0,      0};
  }

  /// The word's former value goes to `result`, an address under `resultKey`.
  WEFT_DEVICE_INLINE void addAtomic(NicOpcode opcode, const NicWindow& remote, uint64_t offset, uint64_t value,
                                    uint64_t expected, uint64_t result, uint32_t resultKey) {
    if (!holdsWord(remote, offset)) return;
    steps |= kMain;
    bytes = sizeof(uint64_t);
    main = {opcode, 0, remote.address + offset, result, remote.key, resultKey, nullptr, value, expected};
  }

  /// An addition that comes after all earlier writes. A semaphore that its owner has dropped misses none.
  WEFT_DEVICE_INLINE void addSignal(const NicWindow& remote, uint64_t offset, uint64_t value, int32_t sinkPlace) {
    if (!holdsWord(remote, offset) || remote.address == 0) return;
    steps |= kSignal | (remote.place != sinkPlace ? kSettleWrites | kBarrier : 0);
    signal = remote.address + offset;
    signalKey = remote.key;
    addend = value;
  }

  /// Always false. `FaultCause` says what the numbers mean.
  WEFT_DEVICE_INLINE bool refuse(FaultCause cause, uint64_t expected, uint64_t seen) {
    if ((steps & kRefused) == 0) refusal = {cause, expected, seen};
    steps |= kRefused;
    return false;
  }

  uint32_t steps;
  uint32_t signalKey = 0;
  uint64_t signal = 0;
  uint64_t addend = 0;
  uint64_t bytes = 0;    ///< What is left of `main`, which may have to be split.
  uint64_t follows = 0;  ///< Unless it is 0, it is posted once the entries before this position are complete.
  NicEntry main{};
  struct {
    FaultCause cause;
    uint64_t expected;
    uint64_t seen;
  } refusal{};

 private:
  WEFT_DEVICE_INLINE bool holds(const NicWindow& window, uint64_t offset, uint64_t size) {
    return fits(offset, size, window.bytes) || refuse(FaultCause::OutOfRange, offset, size);
  }

  WEFT_DEVICE_INLINE bool holdsWord(const NicWindow& window, uint64_t offset) {
    if ((window.address + offset) % sizeof(uint64_t) != 0) return refuse(FaultCause::MisalignedWord, offset, 0);
    return holds(window, offset, sizeof(uint64_t));
  }
};

}  // namespace weft::detail
