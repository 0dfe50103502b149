#pragma once

#include <weft/transport.hpp>

#include "base/per_process.hpp"
#include "memory/memory.hpp"
#include "transport/peer.hpp"

namespace weft::detail {

enum class Verb : uint16_t { Write, Read, Store, FetchAdd, CompareSwap };

inline bool isTransfer(Verb verb) { return verb == Verb::Write || verb == Verb::Read; }
inline bool isAtomic(Verb verb) { return verb == Verb::FetchAdd || verb == Verb::CompareSwap; }

/// Something to do with a peer's memory. Its ranges have been checked. What it points to need only last for the call
/// that starts it, except for the bytes of the two memories.
struct Operation {
  Verb verb;
  const Memory* remote;

  // A transfer.
  const Memory* local = nullptr;
  std::span<const Segment> segments{};  ///< None is empty, and there is at least one.
  ByteView payload{};                   ///< A copy of all that a write sends, if the caller has one.
  bool kernelWaits = false;             ///< Then no copy kernel is used, since it might not fit beside that one.

  // An aligned word.
  uint64_t offset = 0;
  uint64_t value = 0;
  uint64_t expected = 0;               ///< Of a compare-and-swap; for a signal, the value last sent.
  std::shared_ptr<uint64_t> result{};  ///< What the word held before an atomic.
  WordForm form{};                     ///< Of an atomic. A NIC has only the default, so others need `HostNoAtomic`.
  bool isSignal = false;               ///< A store to a semaphore. It is dropped if the peer has left.

  uint32_t flow = 0;  ///< From `Carrier::tryOpenFlow`. Operations of different flows are in no order with each other.

  uint64_t remoteOffset(const Segment& segment) const {
    return verb == Verb::Write ? segment.dstOffset : segment.srcOffset;
  }
  uint64_t localOffset(const Segment& segment) const {
    return verb == Verb::Write ? segment.srcOffset : segment.dstOffset;
  }

  uint64_t bytes() const;
  /// Into how many parts, up to `ways`, a transfer may be cut that travel in any order.
  size_t waysToSpread(uint64_t bytesWorthAWay, size_t ways) const;
  /// Calls `visit(remoteOffset, localOffset, size)` for up to `limit` bytes of a transfer, from `skipped` bytes into
  /// it.
  template <class Visit>
  void forEachPart(uint64_t skipped, uint64_t limit, Visit visit) const {
    for (auto segment = segments.begin(); segment != segments.end() && limit > 0; ++segment) {
      const uint64_t start = std::min(skipped, segment->size);
      const uint64_t size = std::min(segment->size - start, limit);
      skipped -= start;
      limit -= size;
      if (size > 0) visit(remoteOffset(*segment) + start, localOffset(*segment) + start, size);
    }
  }
};

/// Requests that a device makes of a proxy, by a count that only rises. Any thread may read it.
class DeviceRequests {
 public:
  virtual ~DeviceRequests() = default;
  /// At least up to the last that happens before the call.
  virtual uint64_t made() const = 0;
  virtual uint64_t completed() const = 0;
};

/// How a step that never waits has ended. Of two, the later one here decides what happens next.
enum class Flow {
  Asleep,   ///< There is nothing to do until an event, such as a socket that becomes readable.
  Waiting,  ///< For something that must be polled, such as a GPU.
  Moved,
  Closed,
};

class DevicePosting;
class PipeHandshake;

/// What a transport does for one connection. Any thread may call it, and no call waits for the peer. Operations take
/// effect in the peer's memory in the order in which they start. What goes wrong later is a fault of the peer's domain.
class Carrier {
 public:
  virtual ~Carrier() = default;

  /// Goes on with the set-up that such an operation needs, and says whether that is done.
  virtual bool isPreparedFor(const Operation& /*operation*/) { return true; }
  /// Nothing if there is no room for now. The operation may stay queued until `dispatch`.
  virtual std::optional<Ticket> tryStart(const Operation& operation) = 0;
  virtual void dispatch() = 0;
  /// The ticket of the last operation to have started.
  virtual Ticket latest() = 0;
  /// Whether all operations up to `ticket` are complete, at both ends.
  virtual bool reached(Ticket ticket) = 0;
  /// Whether requests that devices have made of it directly are still under way.
  virtual bool isBusyForDevices() { return false; }
  /// After a fault: lets go of the memory of unfinished operations, so that their owner can free it.
  virtual void stop() = 0;
  /// Starts a handshake, beside the operations. The peer does the same under that `number`, which is below
  /// `EndpointServer::kMaxSockets`, and exactly one of the two `dials`.
  virtual std::unique_ptr<PipeHandshake> startHandshake(uint32_t number, bool dials, ByteView message) = 0;

  // Capabilities.

  /// Whether writes and signals reach the peer's memory with no work by its threads, and no call of the GPU runtime.
  virtual bool hasRdma() const { return false; }
  /// Whether the signals of both ends are atomics of their NICs.
  virtual bool signalsWithAtomics() const { return false; }
  /// Whether pipes should have their slots in GPU memory, since the NICs are near the GPU.
  virtual bool suitsGpuDirect() const { return false; }
  /// Whether they reach this memory without staging. It registers it with them, which may call the GPU runtime.
  virtual bool reachesDirectly(const Memory& /*local*/) { return false; }
  /// Goes on with the set-up of a flow for one of several independent streams of writes and signals, whose memories are
  /// those of the writes `samples`. Nothing until that is done. Streams share flows, and flow 0 is always open.
  virtual std::optional<uint32_t> tryOpenFlow(uint32_t /*stream*/, std::span<const Operation> /*samples*/) { return 0; }
  /// Null unless devices post to the NIC themselves.
  virtual DevicePosting* devicePosting() { return nullptr; }
};

/// While it lives, an exiting process gives the carrier's operations the domain's time limit to finish.
class FinishAtExit {
 public:
  FinishAtExit(Carrier& carrier, FaultDomain& domain) : carrier_(carrier), domain_(domain) {}
  static void atExit(const std::set<FinishAtExit*>& all);

 private:
  Carrier& carrier_;
  FaultDomain& domain_;
  const ExitListEntry<FinishAtExit> exitListEntry_{this};
};

}  // namespace weft::detail
